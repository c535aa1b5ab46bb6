"""Writing the files that other tools load, and reading our own backups and their winners back in."""

from gemmtune.formats.exports.exporter import ExportOptions, NotExportable, UnsuitableFile, UsersFile
from gemmtune.formats.exports.exporting import FORMATS, export_backup, export_rows, format_named
from gemmtune.formats.exports.importing import Imported, import_file
from gemmtune.formats.exports.report import Export

__all__ = [
    "FORMATS",
    "Export",
    "ExportOptions",
    "Imported",
    "NotExportable",
    "UnsuitableFile",
    "UsersFile",
    "export_backup",
    "export_rows",
    "format_named",
    "import_file",
]
