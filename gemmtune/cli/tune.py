"""`gemmtune tune`: tune a workload and store the winners."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gemmtune.cli.budget_options import (
    BudgetOption,
    ExhaustiveOption,
    ForceOption,
    NoVerifyOption,
    TotalBudgetOption,
)
from gemmtune.cli.options import (
    DbOption,
    DeviceOption,
    JsonOption,
    ServerOption,
    TokenOption,
    WorkspaceOption,
)
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.run_display import RayOption, effort_from, follow, open_tuners
from gemmtune.cli.store import open_store
from gemmtune.cli.tables import print_results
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
from gemmtune.units import counted, ratio

if TYPE_CHECKING:
    from gemmtune.formats.readers import Workload
    from gemmtune.model import Solution
    from gemmtune.worker.outcome import Solved

_REMARKS = {"tuned": "", "cached": "cached", "outranked": "not current"}


def _field(name: str, metavar: str, help: str) -> Any:
    return Option(
        f"--{name}", envvar=f"GEMMTUNE_{name.upper().replace('-', '_')}", metavar=metavar, help=help
    )


def tune(
    sources: Sources,
    dtype: DTypeOption = None,
    trans: TransOption = None,
    batch: Annotated[int | None, _field("batch", "N", "The size of a strided batch.")] = None,
    epilogue: Annotated[
        str | None, _field("epilogue", "NAME", "none, bias, relu, relu_bias, gelu or gelu_bias.")
    ] = None,
    out_dtype: Annotated[str | None, _field("out-dtype", "TYPE", "The type of C and D.")] = None,
    tf32: Annotated[bool, _field("tf32", "", "Compute f32 problems in TF32.")] = False,
    scales: Annotated[str | None, _field("scales", "MODE", "For fp8: none, scalar or row.")] = None,
    alpha: Annotated[float | None, _field("alpha", "X", "The factor on the product. Default: 1.")] = None,
    beta: Annotated[float | None, _field("beta", "X", "The factor on C. Default: 0.")] = None,
    reduction: Annotated[
        str | None,
        _field(
            "reduction", "POLICY", "Low-precision or atomic split-K sums: default, precise (never) or any."
        ),
    ] = None,
    tokens: TokensOption = None,
    tp: TpOption = 1,
    fused: FusedOption = True,
    table: TableOption = None,
    fp8: Fp8Option = None,
    device: DeviceOption = "auto",
    ray: RayOption = None,
    budget: BudgetOption = None,
    total_budget: TotalBudgetOption = None,
    exhaustive: ExhaustiveOption = False,
    workspace: WorkspaceOption = None,
    force: ForceOption = False,
    no_verify: NoVerifyOption = False,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find and store the fastest kernel for each problem.

    Problems go in order of calls times time, and cached ones are skipped. Without --budget, a layer
    given at ten or more token counts spends 0.4 s on each size that has a tuned neighbour within a
    factor of two. The exit status is 1 if a problem could not be tuned.
    """
    from gemmtune.model.schedule import by_importance
    from gemmtune.worker.overrides import override_fields
    from gemmtune.worker.run import Run

    effort = effort_from(budget, total_budget, exhaustive, workspace, no_verify, force)
    fields = {
        "batch": batch,
        "epilogue": _keyword(epilogue),
        "d_type": out_dtype,
        "compute_type": "tf32" if tf32 else None,
        "scale_a": _keyword(scales),
        "scale_b": _keyword(scales),
        "alpha": alpha,
        "beta": beta,
        "reduction": _keyword(reduction),
    }
    with open_store(db, server, token, create=True) as store, open_tuners(device, ray) as tuners:
        workload = read_arguments(
            sources,
            target=tuners[0].target,
            dtype=dtype or ("f32" if tf32 else None),
            trans=trans,
            tokens=tokens,
            tp=tp,
            fused=fused,
            table=table,
            fp8=fp8,
        )
        demands = by_importance(override_fields(workload.demands, fields))
        if empty := sum(demand.problem.is_empty for demand in demands):
            note(f"Nothing to tune in {counted(empty, 'empty problem')}.")
        run = Run(store, tuners, demands, effort, _guesses(workload))
        follow(run, each=_print_result if as_json else None, summary=None if as_json else _print_summary)


def _keyword(typed: str | None) -> str | None:
    return typed and typed.lower().replace("-", "_")


def _guesses(workload: "Workload") -> dict[tuple[str, str], list["Solution"]]:
    guesses: dict[tuple[str, str], list[Solution]] = defaultdict(list)
    for winner in workload.winners:
        guesses[winner.origin.backend, winner.problem.key].append(winner.solution)
    return guesses


def _print_result(solved: "Solved") -> None:
    print_json(solved.result)


def _print_summary(solved: Sequence["Solved"]) -> None:
    from gemmtune.model.result import NOISY_SPREAD
    from gemmtune.worker.outcome import gain

    for number, (_, on_target) in enumerate(groupby(solved, key=lambda entry: entry.result.target)):
        entries = list(on_target)
        if number:
            say()
        print_results([entry.result for entry in entries], remarks=[_REMARKS[entry.how] for entry in entries])
        if len(entries) > 1:
            say(f"Weighted by time, the workload's GEMMs run {ratio(gain(entries))} as fast.")
        if noisy := [entry.result for entry in entries if entry.result.spread > NOISY_SPREAD]:
            worst = max(noisy, key=lambda result: result.spread)
            note(
                f"The times of {counted(len(noisy), 'problem')} were noisy (by {worst.spread:.0%} for "
                f"{worst.problem}). If the device was busy, tune again with --force when it is idle."
            )
