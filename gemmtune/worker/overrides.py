"""Changing a workload's problems as the command line's options ask."""

from collections.abc import Iterable, Mapping
from typing import Any

from gemmtune.errors import GemmtuneError
from gemmtune.model import Demand, Problem
from gemmtune.model.workload import DemandCounter

# The fields whose defaults follow from another, and so must be derived again when it changes.
_DEPENDANTS = {
    "batch": ("stride_a", "stride_b", "stride_c", "stride_d"),
    "d_type": ("c_type", "bias_type"),
}


def override_fields(demands: Iterable[Demand], fields: Mapping[str, Any]) -> list[Demand]:
    """With each field that is not None set in every problem. Problems that become equal are merged.

    `compute_type` is set only where the inputs are f32.
    """
    changes = {name: value for name, value in fields.items() if value is not None}
    if not changes:
        return list(demands)
    unused = set(changes)
    merged = DemandCounter()
    for demand in demands:
        unused -= _fitting(changes, demand.problem).keys()
        merged.add(with_fields(demand.problem, changes), demand.calls)
    if unused:
        raise GemmtuneError("--tf32 is for f32 problems, and there are none; add --dtype f32")
    return list(merged.by_key().values())


def with_fields(problem: Problem, fields: Mapping[str, Any]) -> Problem:
    """What `override_fields` makes of one problem."""
    fitting = _fitting(fields, problem)
    cleared = dict.fromkeys(field for name in fitting for field in _DEPENDANTS.get(name, ()))
    return problem.replace(**cleared, **fitting) if fitting else problem


def _fitting(fields: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and _applies(name, problem)}


def _applies(field: str, problem: Problem) -> bool:
    return field != "compute_type" or problem.a_type == problem.b_type == "f32"
