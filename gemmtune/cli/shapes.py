"""`gemmtune shapes`: the problems in a file."""

from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.workload import InputOptions
from gemmtune.cli.output import note, print_json
from gemmtune.units import counted


@expand_groups
def shapes(inputs: InputOptions, as_json: JsonOption = False) -> None:
    """Print the problems in logs, tables or model configs, one a line, with their call counts."""
    workload = inputs.read()
    demands = workload.demands
    width = max(len(str(demand.problem)) for demand in demands)
    for demand in demands:
        if as_json:
            print_json(demand.problem, calls=demand.calls)
        else:
            print(f"{demand.problem!s:{width}}  {counted(demand.calls, 'call')}")
    calls = counted(sum(demand.calls for demand in demands), "call")
    note(f"{counted(len(demands), 'problem')}, {calls}; read as {', '.join(workload.formats)}")
