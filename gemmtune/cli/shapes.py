"""`gemmtune shapes`: the problems in a file."""

from contextlib import closing
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.workload import WorkloadOptions
from gemmtune.cli.output import note, print_json
from gemmtune.model import Target
from gemmtune.tuner.devices import find_devices, open_library
from gemmtune.units import counted

# Without GEMMTUNE_DEVICE, so that the command needs no GPU unless it is asked to use one.
_DeviceOption = Annotated[
    str | None,
    Option("--device", metavar="DEVICE", help="Read as `tune` would on this device: auto, cuda:0 or hip:0."),
]


@expand_groups
def shapes(options: WorkloadOptions, device: _DeviceOption = None, as_json: JsonOption = False) -> None:
    """Print the problems in logs, tables or model configs, one a line, with their call counts."""
    workload = options.read_in_order(_target_of(device) if device else None)
    demands = workload.demands
    width = max(len(str(demand.problem)) for demand in demands)
    for demand in demands:
        if as_json:
            print_json(demand.problem, calls=demand.calls)
        else:
            print(f"{demand.problem!s:{width}}  {counted(demand.calls, 'call')}")
    calls = counted(sum(demand.calls for demand in demands), "call")
    note(f"{counted(len(demands), 'problem')}, {calls}; read as {', '.join(workload.formats)}")


def _target_of(device: str) -> Target:
    with closing(open_library(find_devices(device)[0])) as library:
        return library.target
