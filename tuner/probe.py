"""Tries one kind of device for `gemmtune doctor`, in a child process, since a broken library may crash."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Literal, cast

from more_itertools import unique_everseen
from pydantic import Field

from gemmtune.errors import DeviceUnavailable, GemmtuneError
from gemmtune.model import Problem, Settings, Target, Value
from gemmtune.tuner.backends.loading import loaded_copy
from gemmtune.tuner.devices import Device, Kind, count_devices, find_devices, open_library, open_runtime
from gemmtune.tuner.providers import Providers

# Probing this in place of a kind tells which device `--device auto` would take.
AUTO = "auto"

_SHARED_LIBRARIES = {"hip": "libhipblaslt", "cuda": "libcublasLt"}
_TRIAL_PROBLEM = Problem(m=256, n=256, k=256, dtype="f32")
_DRIVER_ADVICE = (
    "check that the driver and the library suit each other and this GPU; `--device cpu` works without"
)


class Finding(Value):
    """One check. `warning`: it works, at a risk. `missing`: it is optional. `failed`: present but broken."""

    check: str
    status: Literal["ok", "warning", "missing", "failed"]
    detail: str
    advice: str = Field(default="", serialization_alias="cure")  # its released name in `doctor --json`
    target: Target | None = None


def probe(kind: str, timeout_s: float) -> list[Finding]:
    # The child gets our import path. -P keeps it from importing files in the working directory instead.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", __name__, kind]
    try:
        child = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        detail = f"its library did not answer within {timeout_s:g} s"
        return [Finding(check=kind, status="failed", detail=detail, advice=_DRIVER_ADVICE)]
    findings = [
        Finding.model_validate_json(line)
        for line in child.stdout.splitlines()
        if line.startswith(b'{"check"')
    ]
    if child.returncode or not findings:
        how = (
            signal.strsignal(-child.returncode) if child.returncode < 0 else f"exit status {child.returncode}"
        )
        last_line = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
        detail = ": ".join([f"loading its library crashed ({how})", *last_line])
        findings.append(Finding(check=kind, status="failed", detail=detail, advice=_DRIVER_ADVICE))
    return findings


def _try_kind(kind: Kind) -> Iterator[Finding]:
    try:
        count = count_devices(kind)
    except DeviceUnavailable as error:
        yield Finding(check=kind, status="missing", detail=str(error))
        return
    if not count:
        advice = "if there should be one, check the driver and the *_VISIBLE_DEVICES variables"
        yield Finding(check=kind, status="missing", detail="this process sees no such GPU", advice=advice)
    findings = []
    for index in range(count):
        findings.append(_try_device(Device(kind, index)))
        yield findings[-1]
    working = ((Device(kind, index), each.target) for index, each in enumerate(findings) if each.target)
    for device, _ in unique_everseen(working, key=lambda pair: pair[1]):
        yield from _try_providers(device)
    if kind == "hip":
        yield from _explain_amd_targets(finding.target for finding in findings if finding.target)


def _try_providers(device: Device) -> Iterator[Finding]:
    """Those beside `lt` that exist for this kind of device. Tuning works without any of them."""
    with closing(Providers(device, open_runtime(device))) as providers:
        availability = providers.availability()
    for build in availability.builds:
        yield Finding(check=build.name, status="ok", detail=f"provider, version {build.version}, on {device}")
    for name, why in availability.refusals.items():
        yield Finding(check=name, status="missing", detail=f"this provider is not available, because {why}")


def _explain_amd_targets(targets: Iterable[Target]) -> Iterator[Finding]:
    """What can keep another machine, or the application, from having the same target."""
    from gemmtune.tuner.backends.hipblaslt.device_names import is_unknown_product
    from gemmtune.tuner.backends.hipblaslt.variables import selection_variables

    for name in filter(is_unknown_product, dict.fromkeys(target.device_name for target in targets)):
        detail = f"neither HIP nor sysfs names the product, so its results are kept under {name!r}"
        advice = "to share them with machines that name it, mount /sys or update libdrm's amdgpu.ids"
        yield Finding(check="hip name", status="missing", detail=detail, advice=advice)
    if variables := selection_variables():
        advice = "results are valid only in an application that sets the same"
        detail = f"the target includes {' '.join(variables)}"
        yield Finding(check="hip variables", status="ok", detail=detail, advice=advice)


def _try_device(device: Device) -> Finding:
    """A library also loads on a GPU for which it has no kernels, so ask it for one."""
    try:
        with closing(open_library(device)) as library, closing(library.plan(_TRIAL_PROBLEM)) as plan:
            target = library.target
            plan.default(Settings().workspace_on(target))
    except GemmtuneError as error:
        return Finding(check=str(device), status="failed", detail=str(error), advice=_DRIVER_ADVICE)
    path = loaded_copy(_SHARED_LIBRARIES[device.kind]) if device.kind in _SHARED_LIBRARIES else None
    detail = f"{target}, target {target.id}" + (f", from {path}" if path else "")
    return Finding(check=str(device), status="ok", detail=detail, target=target)


def _try_auto() -> Iterator[Finding]:
    try:
        [device] = find_devices(AUTO)
    except DeviceUnavailable as error:
        yield Finding(check=AUTO, status="failed", detail=str(error))
    else:
        yield Finding(check=AUTO, status="ok", detail=f"without --device, tuning runs on {device}")


if __name__ == "__main__":
    for finding in _try_auto() if sys.argv[1] == AUTO else _try_kind(cast(Kind, sys.argv[1])):
        # The library may have printed half a line, so start a new one.
        print(f"\n{finding.model_dump_json(ensure_ascii=True)}", flush=True)
