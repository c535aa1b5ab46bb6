"""Looks at one kind of device for `gemmtune doctor`, in a process that a broken library may take down."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Literal, cast

from gemmtune.errors import DeviceUnavailable, GemmtuneError
from gemmtune.model import Problem, Settings, Target, Value
from gemmtune.tuner.backends.loading import loaded_copy
from gemmtune.tuner.devices import Device, Kind, count_devices, find_devices, open_library

# Not a kind of device, but the question which one `--device auto` takes.
AUTO = "auto"

_SHARED_LIBRARIES = {"hip": "libhipblaslt", "cuda": "libcublasLt"}
_TRIAL = Problem(m=256, n=256, k=256, dtype="f32")
_DRIVER_CURE = (
    "check that the driver and the library suit each other and this GPU; `--device cpu` works without"
)


class Finding(Value):
    """What is `missing` is optional. What `failed` is there, or was asked for, and does not work."""

    check: str
    status: Literal["ok", "missing", "failed"]
    detail: str
    cure: str = ""
    target: Target | None = None


def probe(kind: str, timeout_s: float) -> list[Finding]:
    # The child imports what this process would, and not a namesake in the working directory.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", __name__, kind]
    try:
        child = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        detail = f"its library did not answer within {timeout_s:g} s"
        return [Finding(check=kind, status="failed", detail=detail, cure=_DRIVER_CURE)]
    findings = [
        Finding.model_validate_json(line)
        for line in child.stdout.splitlines()
        if line.startswith(b'{"check"')
    ]
    if child.returncode or not findings:
        how = (
            signal.strsignal(-child.returncode) if child.returncode < 0 else f"exit status {child.returncode}"
        )
        last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
        detail = ": ".join([f"loading its library crashed ({how})", *last_words])
        findings.append(Finding(check=kind, status="failed", detail=detail, cure=_DRIVER_CURE))
    return findings


def _look_at(kind: Kind) -> Iterator[Finding]:
    try:
        count = count_devices(kind)
    except DeviceUnavailable as error:
        yield Finding(check=kind, status="missing", detail=str(error))
        return
    if not count:
        cure = "if there should be one, check the driver and the *_VISIBLE_DEVICES variables"
        yield Finding(check=kind, status="missing", detail="this process sees no such GPU", cure=cure)
    for index in range(count):
        yield _try(Device(kind, index))


def _try(device: Device) -> Finding:
    """Ask for a default kernel too: a library loads happily on a GPU for which it has none."""
    try:
        with closing(open_library(device)) as library, closing(library.plan(_TRIAL)) as plan:
            target = library.target
            plan.default(Settings().workspace_on(target))
    except GemmtuneError as error:
        return Finding(check=str(device), status="failed", detail=str(error), cure=_DRIVER_CURE)
    path = loaded_copy(_SHARED_LIBRARIES[device.kind]) if device.kind in _SHARED_LIBRARIES else None
    detail = f"{target}, target {target.id}" + (f", from {path}" if path else "")
    return Finding(check=str(device), status="ok", detail=detail, target=target)


def _choose() -> Iterator[Finding]:
    try:
        [device] = find_devices(AUTO)
    except DeviceUnavailable as error:
        yield Finding(check=AUTO, status="failed", detail=str(error))
    else:
        yield Finding(check=AUTO, status="ok", detail=f"without --device, tuning runs on {device}")


if __name__ == "__main__":
    for finding in _choose() if sys.argv[1] == AUTO else _look_at(cast(Kind, sys.argv[1])):
        # On a line of its own, whatever the library has printed.
        print(f"\n{finding.model_dump_json(ensure_ascii=True)}", flush=True)
