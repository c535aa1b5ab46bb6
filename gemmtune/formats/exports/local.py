"""This machine's part in an export: its GPU library, and the target that goes with it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager

from gemmtune.errors import DeviceUnavailable
from gemmtune.formats.exports.exporter import NotExportable
from gemmtune.model import Backend, Target
from gemmtune.model.target import match_target, nearest_target
from gemmtune.tuner.backends.protocols import Library
from gemmtune.tuner.devices import find_devices, open_library


@contextmanager
def open_gpu_library(device_name: str, *, must_work: bool) -> Iterator[tuple[Library | None, int]]:
    """The library of this machine's GPU and that GPU's number, or None and 0 if there is no GPU.

    A GPU that does not work counts as none, unless `must_work` or the user named it.
    """
    library, index = None, 0
    try:
        device = find_devices(device_name)[0]
        if device.kind != "cpu":
            library, index = open_library(device), device.index
    except DeviceUnavailable:
        if must_work or device_name != "auto":
            raise
    if library is None:
        yield None, index
        return
    with closing(library):
        yield library, index


def choose_export_target(
    targets: Sequence[Target], name: str | None, library: Library | None, backends: Collection[Backend]
) -> Target:
    """The target that the user named, else this machine's own, else the only one with one of `backends`."""
    if name:
        return match_target(targets, name)
    if library is None:
        return match_target([target for target in targets if target.backend in backends] or targets, None)
    own = library.target
    same_backend = [target for target in targets if target.backend == own.backend]
    if same_backend and own not in same_backend:
        nearest = nearest_target(own, same_backend)
        raise NotExportable(
            f"the results are stale here: none is for this machine's {own}. Those of {nearest.id} were tuned "
            f"with {'; '.join(own.differences(nearest))}. Run `gemmtune retune` here, or export for other "
            "machines with --target"
        )
    return own
