"""Single options that belong to no one group."""

from typing import Annotated

from typer import BadParameter, Option

from gemmtune.units import parse_bytes


def _size_in_bytes(text: str) -> int:
    try:
        return parse_bytes(str(text))
    except ValueError as error:
        raise BadParameter(str(error)) from error


JsonOption = Annotated[
    bool, Option("--json", envvar="GEMMTUNE_JSON", help="Print one JSON object a line and nothing else.")
]
TargetOption = Annotated[
    str | None,
    Option(
        "--target",
        envvar="GEMMTUNE_TARGET",
        metavar="ID",
        help="A target's id, the start of one, or part of its device name.",
    ),
]
DeviceOption = Annotated[
    str,
    Option("--device", envvar="GEMMTUNE_DEVICE", metavar="DEVICE", help="auto, all, cpu, cuda:0 or hip:0."),
]
WorkspaceOption = Annotated[
    int | None,
    Option(
        "--workspace",
        envvar="GEMMTUNE_WORKSPACE",
        parser=_size_in_bytes,
        metavar="SIZE",
        help="The most workspace that a kernel may use, such as 32MiB. Default: as in PyTorch.",
    ),
]
AllowUnverifiedOption = Annotated[
    bool,
    Option(
        "--allow-unverified",
        envvar="GEMMTUNE_ALLOW_UNVERIFIED",
        help="Also use results whose numbers were not checked.",
    ),
]
