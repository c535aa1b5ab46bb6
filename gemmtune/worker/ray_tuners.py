"""Tuners on a Ray cluster: one actor on each GPU, each keeping its tuner process warm.

Ray places the actors, and restarts one that is lost on whichever GPU comes free. The problem that it
was tuning does not wait for that: it goes to the next idle actor with the same target and providers.
"""

import logging
import socket
import time
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError

from gemmtune.errors import DeviceUnavailable, GemmtuneError, Untunable
from gemmtune.model import Guidance, Problem, Result, Settings, Target
from gemmtune.model.providers import DeviceProviders
from gemmtune.tuner.devices import Device, find_devices
from gemmtune.tuner.tuner import Tuner

_CONNECT_S = 5
_PLACEMENT_S = 300
# Once one actor is ready, how long the run waits for the others.
_LATE_ACTORS_S = 30
_POLL_S = 0.1

log = logging.getLogger(__name__)

# Ray's handles have whatever methods their actor has.
Handle = Any


class _Abilities(NamedTuple):
    target: Target
    availability: DeviceProviders

    @property
    def kind(self) -> Hashable:
        """Equal for actors that can stand in for each other."""
        return self.target, self.availability.builds


@contextmanager
def ray_tuners(address: str, device: str) -> Iterator[list["_RayTuner"]]:
    """One for each free GPU of a running cluster, or for each node if the device is the CPU."""
    spelling = device.strip().lower()
    if spelling not in ("auto", "all", "cpu"):
        raise GemmtuneError("with --ray the cluster chooses the GPUs: --device can be auto, all or cpu")
    try:
        _connect(address)
        pools: dict[Hashable, _Pool] = {}
        tuners = []
        for actor, abilities in _await_ready(_place_actors(on_cpu=spelling == "cpu")):
            pool = pools.setdefault(abilities.kind, _Pool(abilities))
            pool.add_idle(actor)
            tuners.append(_RayTuner(pool))
        yield tuners
    finally:
        ray.shutdown()  # the actors end with the driver that owns them


class _Actor:
    def __init__(self, *, on_cpu: bool) -> None:
        self._on_cpu = on_cpu
        self._tuner: Tuner | None = None

    def abilities(self) -> _Abilities:
        return _Abilities(self._opened().target, self._opened().availability)

    def tune(self, problem: Problem, settings: Settings, guidance: Guidance) -> Result:
        return self._opened().tune(problem, settings, guidance)

    def _opened(self) -> Tuner:
        # An error in __init__ would reach the user as a dead actor and a traceback.
        if self._tuner is None:
            self._tuner = Tuner(Device("cpu") if self._on_cpu else _own_gpu())
        return self._tuner


def _own_gpu() -> Device:
    """The GPU that Ray gave this actor. Ray hides the others, unless RAY_EXPERIMENTAL_NOSET_* is set."""
    visible = find_devices("all")
    if len(visible) == 1:
        return find_devices("gpu:0")[0]  # which refuses a machine that has only its CPU
    # This is its position among the GPUs that the node started with. The public `get_accelerator_ids` gives
    # either that or the entry there in a *_VISIBLE_DEVICES list, and does not say which.
    [(position, _)] = ray.get_runtime_context().worker.core_worker.resource_ids()["GPU"]
    if position >= len(visible):
        raise DeviceUnavailable(
            f"Ray counts more GPUs on {socket.gethostname()} than the {len(visible)} that are visible there; "
            "correct --num-gpus of `ray start`"
        )
    return visible[int(position)]


class _Pool:
    """The actors of one kind."""

    def __init__(self, abilities: _Abilities) -> None:
        self.abilities = abilities
        self._idle: SimpleQueue[Handle] = SimpleQueue()
        self._live: set[Handle] = set()

    def add_idle(self, actor: Handle) -> None:
        self._live.add(actor)
        self._idle.put(actor)

    def await_restart(self, actor: Handle) -> None:
        self._live.discard(actor)
        ready = actor.abilities.options(max_task_retries=-1).remote().future()
        ready.add_done_callback(partial(self._add_restarted, actor))

    def take_idle(self, aborted: Event) -> Handle:
        had_actors_at = time.monotonic()
        while time.monotonic() - had_actors_at < _PLACEMENT_S:
            _raise_if_set(aborted)
            with suppress(Empty):
                return self._idle.get(timeout=_POLL_S)
            if self._live:
                had_actors_at = time.monotonic()
        raise DeviceUnavailable(f"Ray has had no node with {self.abilities.target} for {_PLACEMENT_S} s")

    def _add_restarted(self, actor: Handle, ready: Future[_Abilities]) -> None:
        # It may have come back on another kind of GPU, or on a node with other providers.
        if ready.exception() is None and ready.result().kind == self.abilities.kind:
            self.add_idle(actor)


class _RayTuner:
    """Tunes on whichever actor of a pool is idle."""

    def __init__(self, pool: _Pool) -> None:
        self.target, self.availability = pool.abilities
        self._pool = pool
        self._aborted = Event()

    def tune(self, problem: Problem, settings: Settings, guidance: Guidance) -> Result:
        self._aborted.clear()
        actor = self._pool.take_idle(self._aborted)
        try:
            return self._tune_on(actor, problem, settings, guidance)
        except (RayError, DeviceUnavailable) as error:
            log.warning("a Ray worker was lost (%s); %s goes to another", type(error).__name__, problem)
            self._pool.await_restart(actor)
            raise Untunable("device_lost", "its Ray worker was lost") from error

    def abort(self) -> None:
        self._aborted.set()

    def _tune_on(self, actor: Handle, problem: Problem, settings: Settings, guidance: Guidance) -> Result:
        answer = actor.tune.remote(problem, settings, guidance)
        while not ray.wait([answer], timeout=_POLL_S)[0]:
            _raise_if_set(self._aborted)
        try:
            result: Result = ray.get(answer)
        except RayTaskError as error:
            if not isinstance(error.cause, DeviceUnavailable):
                self._pool.add_idle(actor)
            raise error.cause from None
        self._pool.add_idle(actor)
        return result


def _connect(address: str) -> None:
    cure = "give the HOST:PORT that `ray start --head` printed, or auto"
    # Ray has no public way to keep its notices of lost nodes off stdout, where they would break --json.
    ray._private.worker._worker_logs_enabled = False
    try:
        if address != "auto":
            _check_reachable(address)
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise GemmtuneError(f"no Ray cluster answers at {address} ({_reason(error)}); {cure}") from error


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying a dead address for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not (url.hostname and url.port):
        raise ValueError("it needs a host and a port")
    socket.create_connection((url.hostname, url.port), _CONNECT_S).close()


def _place_actors(*, on_cpu: bool) -> list[Handle]:
    actor = ray.remote(max_restarts=-1)(_Actor)
    if not on_cpu and ray.cluster_resources().get("GPU"):
        free = max(1, int(ray.available_resources().get("GPU", 0)))
        return [actor.options(num_gpus=1, num_cpus=0).remote(on_cpu=False) for _ in range(free)]
    if not on_cpu:
        log.warning("the Ray cluster has no GPU, so this run tunes its CPUs")
    # The CPU backend times threads, so it takes a whole node.
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    cores = [node["Resources"].get("CPU") for node in nodes if node["Alive"]]
    return [
        actor.options(num_cpus=count).remote(on_cpu=True)
        for count in sorted(filter(None, cores), reverse=True)
    ]


def _await_ready(actors: Sequence[Handle]) -> list[tuple[Handle, _Abilities]]:
    starting = {actor.abilities.remote(): actor for actor in actors}
    ready: list[tuple[Handle, _Abilities]] = []
    why = "it has no free GPU or node"
    if starting and not ray.wait([*starting], timeout=_LATE_ACTORS_S)[0]:
        log.warning(
            "Ray has not started a tuner yet; waiting up to %d s for a free GPU or node", _PLACEMENT_S
        )
    while starting and (
        answers := ray.wait([*starting], timeout=_LATE_ACTORS_S if ready else _PLACEMENT_S)[0]
    ):
        actor = starting.pop(answers[0])
        try:
            ready.append((actor, ray.get(answers[0])))
        except RayError as error:
            why = _reason(error)
            ray.kill(actor)
    for actor in starting.values():
        ray.kill(actor)
    if not ready:
        raise DeviceUnavailable(f"no tuner started on the Ray cluster: {why}")
    if len(ready) < len(actors):
        log.warning("only %d of %d tuners started on the Ray cluster: %s", len(ready), len(actors), why)
    return ready


def _reason(error: Exception) -> str:
    """One line of a message that may hold a remote traceback."""
    text = str(error.cause if isinstance(error, RayTaskError) else error).strip()
    if "No module named 'gemmtune" in text:
        return "gemmtune must be installed on every node"
    return text.partition("\n")[0]


def _raise_if_set(aborted: Event) -> None:
    if aborted.is_set():
        raise Untunable("device_lost", "the run was stopped")
