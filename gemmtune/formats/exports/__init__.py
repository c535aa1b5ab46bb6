"""Writing backups and the files that other tools load, and importing both.

`export` makes a file's text, for the service and the command alike. `export_to_file` also picks the target
for this machine, has its GPU confirm and check the rows, and writes the file.
"""

from gemmtune.formats.exports.exporter import ExportOptions, NotExportable, UnsuitableFile, UsersFile
from gemmtune.formats.exports.exporting import FORMATS, export, export_backup, format_named
from gemmtune.formats.exports.importing import Imported, import_file
from gemmtune.formats.exports.report import Export
from gemmtune.formats.exports.to_file import FileExport, export_to_file

__all__ = [
    "FORMATS",
    "Export",
    "ExportOptions",
    "FileExport",
    "Imported",
    "NotExportable",
    "UnsuitableFile",
    "UsersFile",
    "export",
    "export_backup",
    "export_to_file",
    "format_named",
    "import_file",
]
