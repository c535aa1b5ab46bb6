"""Two changes to a kernel's PTX for which Triton 3.6 has no words. Without them it is right, but slower."""

import re
from collections.abc import Callable
from typing import Any

from gemmtune.tuner.generated import parameters
from gemmtune.tuner.generated.variant import Tiling

_MOVE = re.compile(r"(?:mov|cvt|cvta)\.\S+\s+(%\w+), (%?\w+);")
_EVICT_FIRST = "0x12F0000000000000"  # an encoded cache policy, as in NVIDIA's CUTLASS


def hook_for(tiling: Tiling) -> Callable[..., object] | None:
    """What Triton is to call with its compiler's stages, so that the changes are made before assembling."""

    def hook(_: object = None, stages: dict[str, Any] | None = None, *__: object) -> tuple[str, str]:
        if stages is not None:
            make_ptx = stages["ptx"]
            stages["ptx"] = lambda *arguments: _edited(make_ptx(*arguments), tiling)
        return "", ""  # later versions also call it with no stages, and add these to their cache's key

    return hook if tiling.uses_maps else None


def _edited(ptx: str, tiling: Tiling) -> str:
    return _without_register_moves(_evicting_a_first(ptx) if tiling.streams else ptx)


def _evicting_a_first(ptx: str) -> str:
    """A weight is read once. So it should leave the L2 cache before B, D and other kernels' data do."""
    holders = {f"gemmtune_gemm_param_{len(parameters.NAMES)}"}  # of the address of A's map
    for to, source in _MOVE.findall(ptx):
        if source in holders:
            holders.add(to)
    load = rf"(cp\.async\.bulk\.tensor\S+)( \[[^\]]+\], \[(?:{'|'.join(holders)}),.*);"
    return re.sub(load, rf"\1.L2::cache_hint\2, {_EVICT_FIRST};", ptx)


def _without_register_moves(ptx: str) -> str:
    """Gluon moves the loaders' registers to the other warps. That takes 0.1 µs, and few tiles gain by it."""
    return re.sub(r"setmaxnreg\..*;|\.maxnreg \d+", "", ptx)
