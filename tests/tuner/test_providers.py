"""The tuner's side of a second provider, on the CPU."""

from contextlib import closing

import pytest

from gemmtune.errors import Unfit
from gemmtune.model import Problem
from gemmtune.tuner.backends.cpu.plan import Recipe
from gemmtune.tuner.confirmation import confirm
from gemmtune.tuner.device_runner import DeviceRunner
from gemmtune.tuner.devices import Device, open_library, open_runtime
from gemmtune.tuner.providers import Providers
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.timing import Stopwatch
from tests.support.provider import EINSUM

CPU = Device("cpu")
LAYER = Problem.linear(5, 12, 7, "f32", bias=True)
# The CPU's own library would accept this name.
LOOKALIKE = EINSUM.model_copy(update={"provider": "newer", "name": Recipe(order="swapped").name})


@pytest.fixture
def runner(einsum):
    runtime = open_runtime(CPU)
    with (
        closing(Providers(CPU, runtime)) as providers,
        closing(DeviceRunner(providers, Stopwatch(runtime), LAYER, 0)) as runner,
    ):
        yield runner
    assert not einsum.unclosed


def test_a_solution_is_timed_and_checked_through_the_provider_that_it_names(runner, einsum):
    assert runner.screen(EINSUM, None, False).solution == EINSUM
    launches = einsum.launches
    assert runner.check(EINSUM).error < 1e-5
    assert einsum.launches == launches + 3


def test_a_solution_of_an_unknown_provider_is_rejected(runner):
    with pytest.raises(Rejected, match="the provider newer is not available"):
        runner.screen(LOOKALIKE, None, False)


def test_another_providers_hint_does_not_reach_the_lt_library(runner):
    own = LOOKALIKE.model_copy(update={"provider": "lt"})
    assert runner.space([own], False).propose() == own
    assert runner.space([LOOKALIKE], False).propose() != own


def test_a_plan_confirms_only_its_own_providers_solutions():
    with pytest.raises(Unfit, match="belongs to the provider newer"):
        confirm(open_library(CPU).plan(LAYER), LOOKALIKE, 0)
