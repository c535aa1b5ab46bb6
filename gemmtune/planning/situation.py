"""Whom a plan is for: the target, the devices that would tune for it, and its stored results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemmtune.errors import DeviceUnavailable, NotFound
from gemmtune.model import Result, Target
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.store import Store
from gemmtune.model.target import match_target
from gemmtune.tuner.devices import Device, find_devices
from gemmtune.worker.local_tuners import local_tuners

Tuners = Sequence[tuple[Target, DeviceProviders]]


@dataclass(frozen=True, slots=True)
class Situation:
    """The default is a GPU of which nothing is known. `results` are the current ones, by key."""

    store: Store | None = None
    target: Target | None = None
    devices: Sequence[DeviceProviders] = ()
    results: Mapping[str, Result] = field(default_factory=dict)
    is_service: bool = False
    uses_workers: bool = False  # a job would do the work, and not `tune`

    @property
    def is_cpu(self) -> bool:
        return self.target is not None and self.target.backend == "cpu"


def find_situation(
    store: Store | None, *, is_service: bool, target_name: str | None, device: str | None
) -> Situation:
    """The target is the named one, else that of `device`, else this machine's GPU, else the store's default.

    A service is asked for its default in any case, since its workers would do the tuning.
    """
    tuners: Tuners = []
    if device:
        tuners = _describe(find_devices(device))
    elif not (target_name or is_service):
        tuners = _own_gpu()
    target = _choose_target(store, [own for own, _ in tuners], target_name)
    if target is None:
        return Situation(store, is_service=is_service)
    devices = [providers for own, providers in tuners if own == target]
    if store is None:
        return Situation(None, target, devices)
    uses_workers = is_service and not devices
    if uses_workers:
        workers = (each for each in store.workers.all() if each.live and each.target == target)
        devices = [worker.providers or DeviceProviders() for worker in workers]
    is_known = target in store.targets.all()
    current = store.results.current(target.id, allow_unverified=True) if is_known else ()
    results = {each.problem.key: each for each in current}
    return Situation(store, target, devices, results, is_service, uses_workers)


def _choose_target(store: Store | None, own: Sequence[Target], name: str | None) -> Target | None:
    stored = store.targets.all() if store else []
    if name:
        if not (stored or own):
            raise NotFound(f"no target is known yet, so {name[:40]!r} matches none; plan without --target")
        return match_target(list(dict.fromkeys([*own, *stored])), name)
    if own:
        return own[0]
    return store.targets.resolve(None) if store and stored else None


def _own_gpu() -> Tuners:
    try:
        return _describe([device for device in find_devices() if device.kind != "cpu"])
    except DeviceUnavailable:  # a plan needs no GPU, so a broken one counts as none
        return []


def _describe(devices: Sequence[Device]) -> Tuners:
    if not devices:
        return []
    with local_tuners(devices) as tuners:
        return [(tuner.target, tuner.availability) for tuner in tuners]
