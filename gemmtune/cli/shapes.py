"""`gemmtune shapes`: the problems in a file."""

from gemmtune.cli.options import JsonOption
from gemmtune.cli.output import note, print_json
from gemmtune.cli.workload_options import (
    DTypeOption,
    Fp8Option,
    FusedOption,
    Sources,
    TableOption,
    TokensOption,
    TpOption,
    TransOption,
    read_arguments,
)
from gemmtune.units import counted


def shapes(
    sources: Sources,
    dtype: DTypeOption = None,
    trans: TransOption = None,
    tokens: TokensOption = None,
    tp: TpOption = 1,
    fused: FusedOption = True,
    table: TableOption = None,
    fp8: Fp8Option = None,
    as_json: JsonOption = False,
) -> None:
    """Print the problems in logs, tables or model configs, one a line, with their call counts."""
    workload = read_arguments(
        sources, dtype=dtype, trans=trans, tokens=tokens, tp=tp, fused=fused, table=table, fp8=fp8
    )
    demands = workload.demands
    width = max(len(str(demand.problem)) for demand in demands)
    for demand in demands:
        if as_json:
            print_json({**demand.problem.model_dump(), "calls": demand.calls})
        else:
            print(f"{demand.problem!s:{width}}  {counted(demand.calls, 'call')}")
    calls = counted(sum(demand.calls for demand in demands), "call")
    note(f"{counted(len(demands), 'problem')}, {calls}; read as {', '.join(workload.formats)}")
