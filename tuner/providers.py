"""The sources of kernels on a device. `Solution.provider` names the one that can rebuild a solution."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from typing import NamedTuple

from gemmtune.errors import Unfit, Untunable
from gemmtune.model import Backend, Problem, ProviderBuild, Solution
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.solution import LT, REPACK, ROCBLAS, TRITON
from gemmtune.tuner import rocblas
from gemmtune.tuner.backends.protocols import (
    CompilingProvider,
    Kernel,
    Library,
    OtherProvider,
    Plan,
    Provider,
    ProviderWithWarmUp,
    Runtime,
    on_device,
)
from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.generated.provider import TritonProvider
from gemmtune.tuner.repack.provider import RepackProvider

DISABLING_VARIABLE = "GEMMTUNE_DISABLED_PROVIDERS"


class Source(NamedTuple):
    """`open` raises, with the reason, if the provider cannot work here."""

    backends: tuple[Backend, ...]
    open: Callable[[Library], OtherProvider]


# All are opened together, because nothing can be opened later during a graph capture. So it must be quick.
PROVIDERS: dict[str, Source] = {
    TRITON: Source(("hipblaslt", "cublaslt"), TritonProvider),
    REPACK: Source(("hipblaslt", "cublaslt"), RepackProvider),
    ROCBLAS: Source(("hipblaslt",), rocblas.open_provider),
}


class Providers:
    """A handle of every provider that opens on a device. Raises DeviceUnavailable if `lt` does not."""

    def __init__(self, device: Device, runtime: Runtime, refusals: Mapping[str, str] | None = None) -> None:
        self.device, self._runtime = device, runtime
        self._refusals = dict(refusals or {})
        self.lt = open_library(device, runtime)
        self.others: dict[str, OtherProvider] = {}
        self._builds: list[ProviderBuild] = []
        for name, source in PROVIDERS.items():
            if self.lt.target.backend in source.backends and name not in self._refusals:
                self._open(name, source)
        self._compiling = {
            name: each for name, each in self.others.items() if isinstance(each, CompilingProvider)
        }

    def availability(self) -> DeviceProviders:
        return DeviceProviders.of(self._builds, self._refusals)

    def open_another(self) -> "Providers":
        """New handles, for another stream. A provider that did not open here is not tried again."""
        return Providers(self.device, self._runtime, self._refusals)

    def plan(self, name: str, problem: Problem) -> Plan:
        """Raises Unfit if that provider is not available, or cannot express the problem."""
        if name != LT and name not in self.others:
            raise Unfit("unavailable", self._why_unavailable(name))
        try:
            return self.others.get(name, self.lt).plan(problem)
        except Untunable as error:
            raise Unfit("unsupported", str(error)) from error

    def default(self, problem: Problem, workspace_bytes: int) -> tuple[Plan, Kernel]:
        """What runs while a problem is untuned, and its plan. Raises Untunable.

        That is the Lt library's pick. Groups and block scales that it lacks get a generated kernel, which
        this waits for, as nothing else could run.
        """
        try:
            return _default_of(self.lt, problem, workspace_bytes)
        except Untunable as error:
            if not problem.may_lack_lt_kernel:
                raise
            if TRITON not in self.others:
                raise Untunable(error.reason, f"{error}; {self._why_unavailable(TRITON)}") from error
        return _default_of(self.others[TRITON], problem, workspace_bytes)

    def require_warm_up(self, name: str, stream: int) -> None:
        """Raises Unfit if that provider would have to start while the stream is captured."""
        provider = self.others.get(name)
        if (
            isinstance(provider, ProviderWithWarmUp)
            and not provider.is_warmed_up
            and self._runtime.is_capturing(stream)
        ):
            raise Unfit(
                "unavailable", f"{name} cannot start while a graph is captured; run the GEMM once before"
            )

    def compiles(self, name: str) -> bool:
        return name in self._compiling

    def compile(self, solutions: Sequence[Solution], *, urgent: bool = False) -> list[Future[None]]:
        """Start making those ready that need it. Any thread may call this, and it does not wait."""
        return [
            request
            for name, provider in self._compiling.items()
            for request in provider.compile(
                (each.name for each in solutions if each.provider == name), urgent=urgent
            )
        ]

    def compile_fault(self, solution: Solution) -> str | None:
        return self._compiling[solution.provider].compile_fault(solution.name)

    def close(self) -> None:
        while self.others:
            self.others.popitem()[1].close()
        self.lt.close()  # last, as the others may use it

    def _why_unavailable(self, name: str) -> str:
        why = self._refusals.get(name, f"this release of gemmtune does not have it for {self.device}")
        return f"the provider {name} is not available, because {why}"

    def _open(self, name: str, source: Source) -> None:
        if name in os.environ.get(DISABLING_VARIABLE, "").lower().replace(",", " ").split():
            self._refusals[name] = f"{DISABLING_VARIABLE} names it"
            return
        try:
            with on_device(self._runtime):
                provider = source.open(self.lt)
            self._builds.append(ProviderBuild(name=name, version=provider.version))
            self.others[name] = provider
        except Exception as error:  # whatever is wrong with an optional provider, the others still work
            self._refusals[name] = f"it cannot be opened on {self.device}: {error}"


def _default_of(provider: Provider, problem: Problem, workspace_bytes: int) -> tuple[Plan, Kernel]:
    with ExitStack() as on_failure:
        plan = on_failure.enter_context(closing(provider.plan(problem)))
        kernel = plan.default(workspace_bytes)
        on_failure.pop_all()
    return plan, kernel
