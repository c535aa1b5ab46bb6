"""Racing a search's winner against PyTorch's own call, which may run cuBLAS, rocBLAS or CUTLASS."""

import os
import time
from random import Random

from gemmtune.errors import GemmtuneError
from gemmtune.model import Baseline, Choice, Result, Solution
from gemmtune.tuner import sustained_load
from gemmtune.tuner.backends.loading import FILE_VARIABLES, pytorch_built_for
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.candidates import Candidates, Samples
from gemmtune.tuner.devices import Device
from gemmtune.tuner.race import CONFIRMING_ROUNDS, FEWEST_DECISIVE_ROUNDS, SMALLEST_GAIN, beats, run_rounds
from gemmtune.tuner.runner import Rejected, Runner

# A Runner times PyTorch's calls under these names. No client knows this provider, and none is ever stored.
PYTORCH = "pytorch"
PLAIN_CALL = Solution(provider=PYTORCH, name="plain")
FAST_ACCUM_CALL = Solution(provider=PYTORCH, name="use_fast_accum")

_VARIABLE = "GEMMTUNE_RACE_PYTORCH"
# Of the search's budget, and on top of it: the usual length of a race, and the longest that is run at all.
_USUAL_SHARE, _MOST_SHARE = 0.05, 0.5


def is_wanted(device: Device) -> bool:
    """By default, if PyTorch is installed for this GPU and the application has no environment of its own."""
    choice = os.environ.get(_VARIABLE) or "auto"
    if choice not in ("auto", "0", "1"):
        raise GemmtuneError(f"{_VARIABLE} must be auto, 0 or 1, not {choice[:40]!r}")
    if choice != "auto":
        return choice == "1"
    names_a_library = any(map(os.environ.get, FILE_VARIABLES.values()))
    return device.kind != "cpu" and not names_a_library and pytorch_built_for(device.kind) is not None


def with_baselines(runner: Runner, result: Result, version: str, rng: Random) -> Result:
    """With each of PyTorch's calls that could be raced. Raises Rejected if one crashed or hung."""
    calls = {"pytorch": PLAIN_CALL}
    if result.has_fast_accum:
        calls["pytorch_fast_accum"] = FAST_ACCUM_CALL
    raced = {field: _baseline(runner, result, call, version, rng) for field, call in calls.items()}
    result = result.model_copy(update=raced)
    if not result.has_lt_kernel and result.best and result.pytorch and result.pytorch.is_beaten:
        return _with_default_time(result, result.best, result.pytorch.time_us)
    return result


def _with_default_time(result: Result, best: Choice, time_us: float) -> Result:
    """With no kernel in the library, PyTorch's call is what an application runs by default."""
    times_us = {"time_us": time_us, "default_time_us": time_us}
    return result.model_copy(
        update={**times_us, "best": best.model_copy(update={"default_time_us": time_us})}
    )


def _baseline(runner: Runner, result: Result, call: Solution, version: str, rng: Random) -> Baseline | None:
    winner = result.winner
    candidates = Candidates(runner, Budget(result.settings.budget_s, time.monotonic), quarantined=())
    races = _races(candidates, result, [winner.solution, call], rng)
    if (fault := candidates.rejections.get(call)) and fault.reason in ("crashed", "hung"):
        raise Rejected(fault.reason, fault.detail)
    if any(len(samples) < 2 for samples in races):
        return None
    pairs = ((samples[winner.solution], samples[call]) for samples in races)
    ours_us, theirs_us = min(pairs, key=lambda pair: sustained_load.paired_gain(*pair))
    gain = sustained_load.paired_gain(ours_us, theirs_us)
    # PyTorch often runs the library's default. A winner has beaten that already, so it need only stay ahead.
    is_beaten = gain > SMALLEST_GAIN and (result.beats_default or beats(ours_us, theirs_us))
    return Baseline(version=version, time_us=winner.time_us * gain, is_beaten=is_beaten)


def _races(candidates: Candidates, result: Result, entrants: list[Solution], rng: Random) -> list[Samples]:
    """Another provider's kernel also races spaced, as it did against the library's."""
    back_to_back = _rounds(candidates, result, entrants, rng)
    if not (result.best and back_to_back):
        return [back_to_back]
    candidates.is_spaced, rounds = True, FEWEST_DECISIVE_ROUNDS
    return [back_to_back, run_rounds(candidates, entrants, rng, least=rounds, most=rounds, until_s=0)]


def _rounds(candidates: Candidates, result: Result, entrants: list[Solution], rng: Random) -> Samples:
    """Empty if PyTorch has no such call, or if the kernel is too long for enough rounds."""
    budget = candidates.budget
    least_s = FEWEST_DECISIVE_ROUNDS * len(entrants) * candidates.sample_s(result.time_us)
    if least_s > _MOST_SHARE * budget.limit_s:
        return {}
    # PyTorch's first call makes handles and a workspace, which must not happen during a capture.
    if not all(candidates.screen(each, lossy=True) for each in entrants):
        return {}
    usual_s = _USUAL_SHARE * budget.limit_s
    if sustained_load.load_matters(result.problem, result.time_us):
        allowed_s = max(usual_s, sustained_load.least_load_s(candidates, entrants))
        return sustained_load.rounds_under_load(candidates, entrants, rng, allowed_s) or {}
    until_s = budget.spent_s + (0 if result.best else usual_s)  # with a `best`, the rest of it is spaced
    return run_rounds(
        candidates, entrants, rng, least=FEWEST_DECISIVE_ROUNDS, most=CONFIRMING_ROUNDS, until_s=until_s
    )
