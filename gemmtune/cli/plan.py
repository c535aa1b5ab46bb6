"""`gemmtune plan`: whether tuning a workload is worth it, and what to do next."""

from contextlib import nullcontext
from typing import Annotated

from typer import Context, Option

from gemmtune.cli.options.common import JsonOption, TargetOption
from gemmtune.cli.options.effort import EffortOptions, TotalBudgetOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.options.workload import InputOptions, WorkloadOptions
from gemmtune.cli.output import note, print_json
from gemmtune.cli.plan_commands import next_commands
from gemmtune.cli.plan_display import print_plan
from gemmtune.cli.signals import stoppable
from gemmtune.planning.planner import make_plan
from gemmtune.planning.situation import Situation, find_situation

_TrafficOption = Annotated[
    list[str] | None,
    Option(
        "--traffic",
        metavar="FILE",
        help="A log of what the application really runs: say how much of it this tuning would serve. It is "
        "read as it is, whatever --tokens and the like say. May be repeated.",
    ),
]
_DeviceOption = Annotated[
    str | None,
    Option(
        "--device",
        envvar="GEMMTUNE_DEVICE",
        metavar="DEVICE",
        help="Plan for all, cpu, cuda:0 or hip:0. Default: this machine's GPU, or else the store's target.",
    ),
]
_AnyGpuOption = Annotated[
    bool, Option("--any-gpu", help="Plan for a GPU with no results, whatever is here or stored.")
]
_LimitOption = Annotated[int, Option(min=0, metavar="COUNT", help="The most rows of a table; 0 for all.")]


@expand_groups
def plan(
    *,
    context: Context,
    workload_options: WorkloadOptions,
    traffic: _TrafficOption = None,
    target: TargetOption = None,
    device: _DeviceOption = None,
    any_gpu: _AnyGpuOption = False,
    total_budget_s: TotalBudgetOption = None,
    effort_options: EffortOptions,
    store_options: StoreOptions,
    limit: _LimitOption = 15,
    as_json: JsonOption = False,
) -> None:
    """Say whether tuning is worth it, and what to do next. It needs no GPU and changes nothing.

    It shows each layer's share of the work, what is cached, how long the rest would take, what cannot be
    tuned, the gain so far, and the results that a problem almost matches. Give it the options that
    you would give `tune`.
    """
    with stoppable(), nullcontext() if any_gpu else store_options.open_unchanged() as store:
        situation = Situation()
        if not any_gpu:
            is_service = bool(store_options.chosen_server)
            situation = find_situation(store, is_service=is_service, target_name=target, device=device)
            if store is None and store_options.db:
                note("The database does not exist yet, so nothing is cached.")
        if total_budget_s and situation.uses_workers:
            note("--total-budget is not used: a job has none.")
            total_budget_s = None
        workload = workload_options.read_in_order(situation.target)
        inputs = workload_options.inputs
        real = traffic and InputOptions(traffic, table=inputs.table, fp8=inputs.fp8).read(situation.target)
        made = make_plan(workload, situation, effort_options.effort(total_budget_s), real or None)
    if workload.layers and inputs.fused and made.traffic and made.traffic.missed:
        note("The model's layers are joined as engines join them. For Transformers' traffic, add --unfused.")
    if as_json:
        print_json(made)
    else:
        print_plan(made, next_commands(context, situation), limit or None)
