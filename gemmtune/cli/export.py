"""`gemmtune export`: write results in a form that another tool loads."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from gemmtune.cli.options.common import (
    AllowUnverifiedOption,
    DeviceOption,
    JsonOption,
    LabelFilterOption,
    TargetOption,
    WorkspaceOption,
)
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, warn
from gemmtune.errors import GemmtuneError
from gemmtune.formats.exports import Export, ExportOptions, FileExport, export_to_file, format_named
from gemmtune.units import counted

_STDOUT = Path("-")

FormatOption = Annotated[
    str,
    Option(
        "--format",
        envvar="GEMMTUNE_FORMAT",
        metavar="FORMAT",
        help="jsonl, tunableop, hipblaslt-override, aiter or migraphx.",
    ),
]
OutputOption = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Where to write; - is standard output. Another tool's file that is there keeps its other rows.",
    ),
]
MergeOption = Annotated[
    Path | None,
    Option(
        "--merge", envvar="GEMMTUNE_MERGE", metavar="FILE", help="Keep this file's rows, not the output's."
    ),
]
LikeOption = Annotated[
    list[Path] | None,
    Option(
        "--like",
        envvar="GEMMTUNE_LIKE",
        metavar="FILE",
        help="Take validators, columns and keys from this file, but no rows. May be repeated.",
    ),
]
ReplaceOption = Annotated[
    bool,
    Option("--replace", envvar="GEMMTUNE_REPLACE", help="Also replace rows that choose another library."),
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", envvar="GEMMTUNE_OVERWRITE", help="Discard what the output file holds.")
]
AllowUnconfirmedOption = Annotated[
    bool,
    Option(
        "--allow-unconfirmed",
        envvar="GEMMTUNE_ALLOW_UNCONFIRMED",
        help="Write tunableop, aiter or migraphx rows without the target's GPU. One that does not fit gives "
        "wrong output.",
    ),
]


@expand_groups
def export(
    *,
    format_name: FormatOption,
    output: OutputOption = _STDOUT,
    merge: MergeOption = None,
    like: LikeOption = None,
    replace: ReplaceOption = False,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    allow_unverified: AllowUnverifiedOption = False,
    allow_unconfirmed: AllowUnconfirmedOption = False,
    target: TargetOption = None,
    label: LabelFilterOption = None,
    device: DeviceOption = "auto",
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Write the results as a file that another tool loads, or as a backup.

    For another tool it takes the results for this machine's GPU and library, and checks each row there
    for all that its key serves. Every result that gives no row is reported, and the exit status is 1 if none
    gives one.
    """
    format_name = format_name.lower()
    chosen = format_named(format_name)
    if chosen.exporter is None and (merge or like):
        raise BadParameter("a backup takes nothing from other files; add them with `gemmtune import`")
    if chosen.exporter and as_json and output == _STDOUT:
        raise BadParameter("--json prints the report, so the file needs -o FILE")
    request = FileExport(
        format=format_name,
        output=None if output == _STDOUT else output,
        merge=merge,
        like=like or (),
        overwrite=overwrite,
        target=target,
        device=device,
        needs_gpu=bool(store_options.chosen_server),
    )
    options = ExportOptions(
        replace=replace,
        workspace_bytes=workspace,
        allow_unverified=allow_unverified,
        allow_unconfirmed=allow_unconfirmed,
        label=label,
    )
    with store_options.open() as store:
        made = export_to_file(store, request, options)
    if not isinstance(made, Export):
        _report_backup(made.records, output, as_json)
        return
    if as_json:
        print_json({"file": str(output), **made.model_dump(exclude={"text"})})
    else:
        _report(made, output)
    if not made.rows and made.left_out:
        raise GemmtuneError(f"no result gave a row. {_advice_without_rows(made, output)}")
    # With no rows and nothing left out, every result is withdrawn, and emptying the file was the purpose.
    if not as_json:
        note(chosen.usage if made.rows else _advice_without_rows(made, output))


def _report_backup(records: int, output: Path, as_json: bool) -> None:
    if as_json and output != _STDOUT:
        print_json({"file": str(output), "format": "jsonl", "rows": records})
    else:
        note(f"Wrote {counted(records, 'record')} to {_name(output)}.")


def _name(output: Path) -> str:
    return "standard output" if output == _STDOUT else str(output)


def _report(made: Export, output: Path) -> None:
    for omission in made.left_out:
        note(f"Left out {omission.problem}: {omission.detail}")
    for warning in made.warnings:
        warn(warning)
    if made.rows and not made.confirmed:
        warn("this machine does not have the target's GPU and library, so it could not confirm the rows")
    note(f"Wrote {_name(output)}: {made.summary()}.")


def _advice_without_rows(made: Export, output: Path) -> str:
    if made.kept:
        return f"Only the merged rows are in {_name(output)}."
    # AITER, for one, would load the empty file in place of the tables that it ships.
    return "Leave the tool on its defaults: give it neither this file nor an earlier export."
