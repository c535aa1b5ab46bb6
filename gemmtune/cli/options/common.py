"""Single options that belong to no one group."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from typer import BadParameter, Option

from gemmtune.errors import GemmtuneError
from gemmtune.model.labels import check_label
from gemmtune.units import parse_bytes, parse_duration_s

T = TypeVar("T")


def _option_parser(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Makes `parse`'s refusal a usage error, which shows the reason next to the option's name."""

    def parser(text: str) -> T:
        try:
            return parse(str(text))
        except (ValueError, GemmtuneError) as error:
            raise BadParameter(str(error)) from error

    return parser


duration_s = _option_parser(parse_duration_s)
_size_in_bytes = _option_parser(parse_bytes)
_label_name = _option_parser(check_label)

LabelOption = Annotated[
    str | None,
    Option(
        "--label",
        parser=_label_name,
        metavar="NAME",
        help="A name for these problems, such as their model's.",
    ),
]
LabelFilterOption = Annotated[
    str | None, Option("--label", parser=_label_name, metavar="NAME", help="Only problems with this label.")
]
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
