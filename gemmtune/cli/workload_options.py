"""The arguments and options with which several commands take a workload."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from gemmtune.cli.output import note

if TYPE_CHECKING:
    from gemmtune.formats.readers import Workload
    from gemmtune.model import Target

Sources = Annotated[
    list[str],
    Argument(
        metavar="SHAPE|FILE...",
        help="MxNxK, or a log, table or model config, which may be compressed; - is standard input.",
    ),
]
DTypeOption = Annotated[
    str | None,
    Option(
        "--dtype",
        envvar="GEMMTUNE_DTYPE",
        metavar="TYPE",
        help="The type of shapes, of tables that name none, and of a model. Default: bf16; f32 on the CPU.",
    ),
]
TransOption = Annotated[
    str | None,
    Option(
        "--trans",
        envvar="GEMMTUNE_TRANS",
        metavar="NN|NT|TN|TT",
        help="The transposes of shapes and of tables that name none. Default: NN. A linear layer is TN.",
    ),
]
TokensOption = Annotated[
    str | None,
    Option(
        "--tokens",
        envvar="GEMMTUNE_TOKENS",
        metavar="COUNTS",
        help="Take each problem at these N: 1,8,64, or 16-512:16, or graph for the 51 sizes that serving "
        "engines capture. Default for a model: 1.",
    ),
]
TpOption = Annotated[
    int, Option("--tp", envvar="GEMMTUNE_TP", metavar="GPUS", help="A model's tensor-parallel size.")
]
FusedOption = Annotated[
    bool,
    Option(
        "--fused/--unfused",
        envvar="GEMMTUNE_FUSED",
        help="Join a model's Q, K and V, and gate and up, as serving engines do; or not, as in Transformers.",
    ),
]
TableOption = Annotated[
    str | None,
    Option(
        "--table",
        envvar="GEMMTUNE_TABLE",
        metavar="blas|aiter|gradlib",
        help="Whose M and N a table has, where its columns do not show it.",
    ),
]
Fp8Option = Annotated[
    str | None,
    Option(
        "--fp8",
        envvar="GEMMTUNE_FP8",
        metavar="fnuz|ocp",
        help="What f8_r means where neither the file nor the GPU says: fnuz on gfx942, otherwise ocp.",
    ),
]


def read_arguments(
    sources: Sequence[str],
    *,
    target: "Target | None" = None,
    dtype: str | None = None,
    trans: str | None = None,
    tokens: str | None = None,
    tp: int = 1,
    fused: bool = True,
    table: str | None = None,
    fp8: str | None = None,
) -> "Workload":
    """The workload that the arguments name. What was assumed or left out is told on stderr."""
    from pydantic import ValidationError

    from gemmtune.formats.readers import ReadOptions, read_workload
    from gemmtune.model import explain

    typed = {"dtype": dtype, "trans": trans, "tokens": tokens, "table": table, "fp8": fp8}
    given = {name: text for name, text in typed.items() if text is not None}
    try:
        options = ReadOptions.model_validate({**given, "tp": tp, "fused": fused, "target": target})
    except ValidationError as error:
        raise BadParameter(f"--{explain(error)}") from None
    workload = read_workload(*sources, options=options)
    for line in workload.report():
        note(line)
    return workload
