"""A workload by layer: those that a model names, and the other problems by their family."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from more_itertools import map_reduce

from gemmtune.formats.readers import Workload
from gemmtune.model import Demand, Problem
from gemmtune.model.coverage import UntunableCalls, merge_untunable
from gemmtune.model.groups import row_range
from gemmtune.model.workload import merge_demands
from gemmtune.planning.measured import Measurements
from gemmtune.planning.plan import Layer, State, Work


def layers_of(workload: Workload, states: Mapping[str, State], measurements: Measurements) -> list[Layer]:
    """The most FLOPs first. `states` is by key, and a problem that it lacks is left out."""
    by_layer = map_reduce(
        _named_parts(workload, [each for each in workload.demands if each.problem.key in states]),
        lambda part: (part[0], part[1].problem.family),
        lambda part: part[1],
        lambda parts: list(merge_demands(parts).values()),
    )
    layers = [_layer(name, demands, states, measurements) for (name, _), demands in by_layer.items()]
    return sorted([*layers, *_untunable_layers(workload)], key=lambda layer: -(layer.flops or 0))


def _named_parts(workload: Workload, demands: Sequence[Demand]) -> Iterator[tuple[str, Demand]]:
    """Each demand's calls, divided among the layers that make them. The rest have no name."""
    named_calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for layer in workload.layers:
        if isinstance(layer.work, Demand):
            named_calls[layer.work.problem.key][layer.name] += layer.work.calls
    for demand in demands:
        names = named_calls[demand.problem.key]
        for name, calls in names.items():
            yield name, Demand(problem=demand.problem, calls=calls)
        if not names or demand.calls > names.total():
            yield "", Demand(problem=demand.problem, calls=demand.calls - names.total())


def _layer(
    name: str, demands: Sequence[Demand], states: Mapping[str, State], measurements: Measurements
) -> Layer:
    work = Work.of(demands)
    return Layer(
        name=name,
        shape=_shape([demand.problem for demand in demands]),
        calls=work.calls,
        flops=work.flops,
        bytes=work.bytes,
        states=Counter(states[demand.problem.key] for demand in demands),
        measured=measurements.of(demands),
    )


def _shape(family: Sequence[Problem]) -> str:
    """Such as `bf16 TN 6144x1..512x4096`."""
    if len(family) == 1:
        return str(family[0])
    ends = [n for each in family for n in (row_range(each.n) if each.groups else [each.n])]
    counts = dict.fromkeys((min(ends), max(ends)))
    return family[0].family.partition(" ")[2].replace("*", "..".join(map(str, counts)), 1)


def _untunable_layers(workload: Workload) -> Iterator[Layer]:
    parts = ((each.name, each.work) for each in workload.layers if isinstance(each.work, UntunableCalls))
    by_name = map_reduce(parts, lambda part: part[0], lambda part: part[1], merge_untunable)
    for name, kinds in by_name.items():
        for each in kinds:
            yield Layer(
                name=name, shape=each.kind, calls=each.calls, flops=each.flops, states={"untunable": 1}
            )
