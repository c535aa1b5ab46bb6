"""What `gemmtune doctor` finds: this machine's devices and packages, its store, and its results there."""

import platform
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import metadata

from gemmtune import __version__, network_disks
from gemmtune.errors import GemmtuneError
from gemmtune.model import Target, TargetSummary
from gemmtune.model.features import FEATURES
from gemmtune.model.store import Store
from gemmtune.model.target import nearest_target
from gemmtune.tuner.devices import GPU_KINDS
from gemmtune.tuner.probe import AUTO, Finding, probe
from gemmtune.tuner.providers import PROVIDERS
from gemmtune.units import counted

OpenStore = Callable[[], AbstractContextManager[Store]]

# Each package, what needs it, and how to get it.
_OPTIONAL_PACKAGES = (
    ("torch", "the PyTorch integration", "install the PyTorch build for your GPU"),
    ("psycopg", "PostgreSQL", "install gemmtune with its `postgres` extra"),
    ("ray", "`tune --ray`", "install gemmtune with its `ray` extra"),
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    findings: tuple[Finding, ...]

    @property
    def failed(self) -> bool:
        return any(finding.status == "failed" for finding in self.findings)


def diagnose(open_store: OpenStore, store_kind: str, timeout_s: float) -> Diagnosis:
    """A store that cannot be opened is a finding, named `store_kind`. Each library gets `timeout_s`."""
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    findings = [Finding(check="gemmtune", status="ok", detail=f"{__version__} on {system}")]
    with ThreadPoolExecutor() as pool:
        for found in pool.map(lambda kind: probe(kind, timeout_s), (*GPU_KINDS, "cpu", AUTO)):
            findings += found
    findings += _providers_without_a_device({finding.check for finding in findings})
    targets = list(dict.fromkeys(finding.target for finding in findings if finding.target))
    return Diagnosis((*findings, *_check_packages(), *_check_store(open_store, store_kind, targets)))


def _providers_without_a_device(tried: Container[str]) -> Iterator[Finding]:
    for name, source in PROVIDERS.items():
        if name not in tried:
            detail = (
                f"this provider is not available, because no device here has {' or '.join(source.backends)}"
            )
            yield Finding(check=name, status="missing", detail=detail)


def _check_packages() -> Iterator[Finding]:
    for name, use, advice in _OPTIONAL_PACKAGES:
        try:
            yield Finding(check=name, status="ok", detail=metadata.version(name))
        except metadata.PackageNotFoundError:
            yield Finding(check=name, status="missing", detail=f"only {use} needs it", advice=advice)
    yield _check_models_extra()


def _check_models_extra() -> Finding:
    try:
        versions = {name: metadata.version(name) for name in ("transformers", "diffusers", "torch")}
    except metadata.PackageNotFoundError as error:
        return Finding(
            check="models",
            status="missing",
            detail=f"without {error.name}, some models' layers are guessed",
            advice="install gemmtune with its `models` extra",
        )
    detail = f"Transformers {versions['transformers']}, Diffusers {versions['diffusers']}"
    return Finding(check="models", status="ok", detail=detail)


def _check_store(open_store: OpenStore, store_kind: str, here: Sequence[Target]) -> Iterator[Finding]:
    try:
        with open_store() as store:
            if store_kind == "database" and store.features != FEATURES:
                yield _older_database(store.location)
                return
            summaries = [summary for summary in store.targets.summaries() if summary.results]
            total = counted(sum(summary.results for summary in summaries), "result")
            yield _check_location(store_kind, store.location, f"{store.location}, with {total}")
    except (GemmtuneError, OSError) as error:
        yield Finding(check=store_kind, status="failed", detail=str(error))
        return
    gpus = [target for target in here if target.backend != "cpu"]
    for target in gpus or here:
        yield _check_results(target, summaries)


def _older_database(location: str) -> Finding:
    return Finding(
        check="database",
        status="warning",
        detail=f"{location} has an older release's format, and was left as it is",
        advice="back it up: most commands convert it, and the older release then cannot open it",
    )


def _check_location(store_kind: str, location: str, detail: str) -> Finding:
    if warning := network_disks.network_warning(location):
        detail += f"; {warning}"
        return Finding(check=store_kind, status="warning", detail=detail, advice=network_disks.ADVICE)
    return Finding(check=store_kind, status="ok", detail=detail)


def _check_results(target: Target, summaries: Sequence[TargetSummary]) -> Finding:
    counts = {each.target: each.results for each in summaries if _may_be_same_device(each.target, target)}
    if target in counts:
        return Finding(check="results", status="ok", detail=f"{counts[target]:,} for {target.id}")
    detail, advice = f"none for {target.id}", "`gemmtune tune SHAPE|FILE` makes some"
    if counts:
        other = nearest_target(target, counts)
        detail += f", but {counts[other]:,} for {other.id}, which has {'; '.join(target.differences(other))}"
        advice = "`gemmtune retune` carries them over"
    return Finding(check="results", status="missing", detail=detail, advice=advice)


def _may_be_same_device(stored: Target, here: Target) -> bool:
    """An AMD GPU's name depends on the image, and release 0.1 stored an empty or generic one as it was."""
    alike = (stored.arch, stored.compute_units) == (here.arch, here.compute_units)
    return stored.device_name == here.device_name or (alike and here.backend == "hipblaslt")
