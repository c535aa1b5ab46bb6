from contextlib import closing, contextmanager
from functools import cache

from gemmtune.model import Problem, Solution
from gemmtune.tuner.device_runner import DeviceRunner
from gemmtune.tuner.devices import Device, open_runtime
from gemmtune.tuner.providers import Providers
from gemmtune.tuner.timing import Stopwatch

HIP = Device("hip")
DEFAULT = Solution(provider="rocblas", index=0)


def small(**changes):
    return Problem(**{"m": 96, "n": 40, "k": 256, "dtype": "f32", "trans_a": "T", **changes})


def indexed(index, **more):
    return Solution(provider="rocblas", index=index, **more)


@cache
def shared_providers():
    return Providers(HIP, open_runtime(HIP))


@contextmanager
def runner_for(providers, problem, workspace_bytes=76 << 20):
    stopwatch = Stopwatch(providers.lt.runtime)
    with closing(DeviceRunner(providers, stopwatch, problem, workspace_bytes)) as runner:
        yield runner
