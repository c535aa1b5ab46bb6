"""Results that the CPU backend really confirms and runs, without the wait for tuning."""

import numpy as np

from gemmtune import Problem, Solution
from gemmtune.tuner.backends.cpu.plan import Recipe
from gemmtune.tuner.devices import Device, open_library
from tests.factories import make_result

CPU = open_library(Device("cpu")).target
DEFAULT = Recipe().name
TUNED = Recipe(order="swapped").name
LAYER = Problem.linear(tokens=5, in_features=12, out_features=7, dtype="f32")


def tuned(problem=LAYER, name=TUNED, **changes):
    return make_result(problem, **{"target": CPU, "solution": Solution(name=name), **changes})


def random(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def run_layer(client):
    x, weight = random(5, 12), random(7, 12)
    assert_close(client.linear(x, weight), x @ weight.T)
