"""Which providers a device has, and what follows from that for a search and for a stored result."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Annotated, Self

from pydantic import Field

from gemmtune.errors import Refused
from gemmtune.model.problem import Problem
from gemmtune.model.result import Result, Settings
from gemmtune.model.solution import PROVIDER_NAMES, TRITON, ProviderBuild
from gemmtune.model.value import Label, Text, Value

_MOST_PROVIDERS = 16
_MAX_REASON_CHARS = 500


class DeviceProviders(Value):
    """One device's providers beside `lt`. A worker of release 0.1 has none."""

    builds: tuple[ProviderBuild, ...] = Field(default=(), max_length=_MOST_PROVIDERS)
    refusals: Annotated[dict[Label, Text], Field(max_length=_MOST_PROVIDERS)] = Field(
        default={}, description="By name: why it is not available."
    )

    @classmethod
    def of(cls, builds: Iterable[ProviderBuild], refusals: Mapping[str, str]) -> Self:
        """A reason may quote a library's error, of any length and with any characters."""
        reasons = {
            name: "".join(filter(str.isprintable, " ".join(why.split())))[:_MAX_REASON_CHARS]
            for name, why in refusals.items()
        }
        return cls(builds=tuple(builds), refusals=reasons)

    def why_lacking(self, settings: Settings) -> str | None:
        """Why a provider that these settings ask for by name is not available, if one is not."""
        for name in settings.named_beyond(self.builds):
            why = self.refusals.get(name, "the installed gemmtune does not have it for this kind of device")
            return f"the provider {name} is not available, because {why}"
        return None

    def lacks_triton_for(self, problem: Problem, settings: Settings) -> bool:
        """Whether this device may find no kernel for the problem, where one with Triton installed would."""
        return problem.may_lack_lt_kernel and settings.wants(TRITON) and TRITON in self.refusals

    def require(self, settings: Settings, where: object) -> None:
        if why := self.why_lacking(settings):
            raise Refused(f"on {where}, {why}", "providers")


def check_provider_names(settings: Settings) -> None:
    """For a request. `Settings` itself takes any name, since a newer release may have stored it."""
    if unknown := [name for name in settings.providers or () if name not in PROVIDER_NAMES]:
        known = ", ".join(PROVIDER_NAMES)
        raise Refused(f"there is no provider {unknown[0][:40]!r}; the providers are {known}", "providers")


def holds_providers(store_features: Container[str]) -> bool:
    """A service of release 0.1 keeps only the Lt winner, and no record of who else raced."""
    return "Result.providers" in store_features


def require_only_lt(settings: Settings, service_url: str) -> None:
    """For a service that does not hold providers."""
    if named := settings.named_beyond():
        why = f"the service at {service_url} is too old for the provider {named[0]}; upgrade it first"
        raise Refused(why, "providers")


def misses_a_provider(result: Result, wanted: Settings, devices: Sequence[DeviceProviders]) -> bool:
    """Whether a new search would race a provider, or a version of one, that the result's search did not.

    `devices` are those that might run it. It must hold for each that can, or else unlike devices would
    redo each other's results for ever. A search without the provider of `best` does not count: it would
    throw that away.
    """
    able = [device for device in devices if not wanted.named_beyond(device.builds)]
    if result.best and not all(_races(result.best.solution.provider, wanted, each) for each in able):
        return False
    if wanted.named_beyond(result.providers):
        return result.best is None or wanted.wants(result.best.solution.provider)
    return bool(able) and all(
        any(wanted.wants(build.name) and build not in result.providers for build in device.builds)
        for device in able
    )


def _races(provider: str, settings: Settings, device: DeviceProviders) -> bool:
    return settings.wants(provider) and any(build.name == provider for build in device.builds)
