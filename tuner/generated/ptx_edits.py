"""Two changes to a kernel's PTX for which Triton 3.6 has no words. Without them it is right, but slower."""

import re

from gemmtune.tuner.generated import parameters

_MOVE = re.compile(r"(?:mov|cvt|cvta)\.\S+\s+(%\w+), (%?\w+);")
_EVICT_FIRST = "0x12F0000000000000"  # the policy that `createpolicy.fractional.L2::evict_first` makes


def evicting_a_first(ptx: str) -> str:
    """A weight is read once. So it should leave the L2 cache before B, D and other kernels' data do."""
    holders = {f"gemmtune_gemm_param_{len(parameters.NAMES)}"}  # of the address of A's map
    for to, source in _MOVE.findall(ptx):
        if source in holders:
            holders.add(to)
    load = rf"(cp\.async\.bulk\.tensor\S+)( \[[^\]]+\], \[(?:{'|'.join(holders)}),.*);"
    return re.sub(load, rf"\1.L2::cache_hint\2, {_EVICT_FIRST};", ptx)


def without_register_moves(ptx: str) -> str:
    """Gluon moves the loaders' registers to the other warps. That takes 0.1 µs, and few tiles gain by it."""
    return re.sub(r"setmaxnreg\..*;|\.maxnreg \d+", "", ptx)
