"""Two layers, tuned once on the real GPU, for the tests of the client and of PyTorch."""

from contextlib import closing
from importlib.util import find_spec

import pytest

from gemmtune.cache import Database
from gemmtune.model import Problem, Settings
from gemmtune.tuner.tuner import Tuner
from tests.support import lacking

TOKENS, WIDTH, HIDDEN = 197, 768, 2304
UP = Problem.linear(TOKENS, WIDTH, HIDDEN, "bf16", bias=True)
DOWN = Problem.linear(TOKENS, HIDDEN, WIDTH, "bf16")


@pytest.fixture(scope="session")
def torch(gpu):
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    import torch

    if not torch.cuda.is_available():
        lacking("gpu", "this build of PyTorch sees no GPU")
    return torch


@pytest.fixture(scope="session")
def tuned_db(gpu, torch, tmp_path_factory):
    """A database in which neither layer's solution is the default, so that a profile can tell them apart."""
    path = tmp_path_factory.mktemp("tuned") / "gemmtune.db"
    with Tuner(gpu) as tuner, closing(Database(path)) as db:
        for problem in (UP, DOWN):
            result = tuner.tune(problem, Settings(budget_s=1))
            if result.is_default:
                other = next(each.solution for each in result.runners_up if each.solution != result.solution)
                result = result.model_copy(update={"solution": other, "is_default": False})
            db.results.add(result.model_copy(update={"pytorch": None}))  # also where PyTorch won
    return path


def kernels_of(torch, work):
    """The names of the kernels that the profiler sees on the GPU."""
    work()  # a first call also loads modules and sets up handles
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    on_gpu = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return {event.name for event in on_gpu if not event.name.lower().startswith("mem")}


def assert_near(actual, expected, tolerance=1e-2):
    assert actual.shape == expected.shape
    assert (actual.double() - expected.double()).norm() <= tolerance * expected.double().norm()
