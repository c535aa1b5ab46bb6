"""Crashes, hangs, too little memory and other users of the GPU."""

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Settings
from gemmtune.tuner.devices import Device
from gemmtune.tuner.isolation import IsolatedRunner
from gemmtune.tuner.tuner import Tuner
from tests.hipblaslt.common import EXHAUSTIVE, honest_result, rejection_of, small
from tests.support.rig import GFX1201


def test_a_crash_a_hang_and_a_failed_launch_cost_one_candidate_each(tuner, new_tuner, monkeypatch):
    honest = honest_result(tuner)
    losers = [timing.solution for timing in honest.runners_up if timing.solution != honest.solution]
    victims = [solution for solution in losers if solution != honest.default_solution][:2]
    faults = dict(zip(("crash", "hang", "launch_fails"), [honest.solution, *victims], strict=True))
    setting = ";".join(f"{kind}@{solution.name}" for kind, solution in faults.items())
    screened, screen = [], IsolatedRunner.screen

    def noting(bench, solution, *more):
        screened.append(solution)
        return screen(bench, solution, *more)

    monkeypatch.setattr(IsolatedRunner, "screen", noting)
    with new_tuner(hang_timeout_s=3, faults=setting, **GFX1201) as faulty:
        result = faulty.tune(honest.problem, EXHAUSTIVE)

    reasons = [rejection_of(solution, result).reason for solution in faults.values()]
    assert reasons == ["crashed", "hung", "launch_failed"]
    assert result.verified
    assert result.candidates_timed == honest.candidates_timed - 3
    assert len(screened) == len(set(screened)) == honest.candidates_timed


def test_a_default_that_crashes_does_not_prevent_a_result(tuner, inject):
    honest = honest_result(tuner)
    inject(f"crash@{honest.default_solution.name}")
    result = tuner.tune(honest.problem, EXHAUSTIVE)
    assert rejection_of(honest.default_solution, result).reason == "crashed"
    assert result.solution == honest.solution


def test_a_very_long_k_works(tuner):
    result = tuner.tune(small(m=16, n=1, k=7_200_000), Settings(budget_s=0.2))
    assert result.verified
    assert result.rejections == ()


@pytest.fixture(scope="module")
def cramped(rig):
    """A card of 1 GiB, most of it in use by others."""
    with pytest.MonkeyPatch.context() as patch:
        rig.use(patch, memory_mib=1024, busy_mib=850, **GFX1201)
        tuner = Tuner(Device("hip"))
    with tuner:
        yield tuner


def test_a_problem_too_large_for_the_card_is_refused_with_the_sizes(cramped):
    with pytest.raises(Untunable, match=r"A 2,048 MiB.* 1,024 MiB in all") as caught:
        cramped.tune(small(m=2**15, k=2**15), EXHAUSTIVE)
    assert (caught.value.reason, caught.value.permanent) == ("too_large", True)


def test_running_out_of_memory_gives_no_result_and_may_be_tried_again(cramped):
    with pytest.raises(Untunable) as caught:
        cramped.tune(small(m=2**14, k=2**13), EXHAUSTIVE)
    assert (caught.value.reason, caught.value.permanent) == ("out_of_memory", False)


def test_the_rotation_shrinks_to_fit(cramped):
    # Enough copies of this weight to clear a 64 MiB cache would not fit in what is free.
    assert cramped.tune(small(m=4096, k=4096), Settings(budget_s=0.2)).verified


def test_a_gpu_that_others_use_shows_as_noise(tuner, new_tuner):
    quiet = tuner.tune(small(), EXHAUSTIVE)
    with new_tuner(noise=1, **GFX1201) as shared:
        noisy = shared.tune(small(), EXHAUSTIVE)
    assert quiet.spread < 0.001
    assert quiet.notes == ()
    assert noisy.spread > 0.05
    assert "something else may be using the device" in " ".join(noisy.notes)
