"""Which tilings can run, and which have a chance on a problem. Each proposal costs a compilation."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from gemmtune.model import ITEM_BYTES, Problem
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.kernel import grid, workspace_bytes
from gemmtune.tuner.generated.variant import Form, Tiling

_LARGEST_TILE = 128 * 256
_MOST_PARTIALS_OF_TILE = 1 << 17
_LONGEST_GRID_AXIS = 65_535
_PROPOSALS = 40


class Gpu(NamedTuple):
    architecture: Architecture
    compute_units: int


def obstacle(tiling: Tiling, form: Form, architecture: Architecture) -> str | None:
    """Why it cannot be compiled for that GPU. This also bounds the work that a stored name can ask for."""
    if (tiling.loads == "tma" or tiling.prefetch) and not architecture.has_tma:
        return f"{architecture.name} has no tensor memory accelerator"
    if tiling.loads == "tma" and not form.inputs_are_aligned:
        return "the tensor memory accelerator needs aligned inputs"
    if tiling.m * tiling.n > _LARGEST_TILE or tiling.m * tiling.n * tiling.split > _MOST_PARTIALS_OF_TILE:
        return "its tile is too large"
    if (tiling.m + tiling.n) * tiling.k * ITEM_BYTES[form.a] > architecture.shared_bytes:
        return "its tiles do not fit the shared memory"
    return None


def suits(tiling: Tiling, problem: Problem) -> bool:
    if problem.batch > 1 and (tiling.split > 1 or tiling.loads == "tma"):
        return False
    has_work_for_each_part = tiling.split <= math.ceil(problem.k / tiling.k)
    fits_32_bits = workspace_bytes(tiling, problem) < 2**31
    return has_work_for_each_part and fits_32_bits and max(grid(tiling, problem)[1:]) <= _LONGEST_GRID_AXIS


def promising(problem, form, gpu, hinted, *, exhaustive):
    size=ITEM_BYTES[problem.a_type]; m,n,k=problem.m,problem.n,problem.k; found=[]
    for bm,bn,split in product((16,32,64,128,256),(16,32,64,128,256),(1,2,3,4,6,8,16)):
        tiles=-(-m//bm)*-(-n//bn)*problem.batch; blocks=tiles*split
        slow=min(form.align_a,form.align_b)<4
        if bn>=2*max(n,9) or bm>=2*max(m,9) or bm*bn>128*256 or (split>1 and (blocks>(800 if slow else 280) or bm*bn>128*128)): continue
        busy=min(blocks,132) if blocks<=132 else blocks/math.ceil(blocks/132)
        cost=max(m*k*size/3e6, blocks*(bm+bn)*k/split*size/(busy*1e5)*(1.3 if max(bm,bn)<64 else 1)*(3 if slow else 1), 2*blocks*bm*bn*k/split/(busy*6e6*2/size))+(split>1)*(.3+bm*bn/6e3+split/40)+bm*bn/2e4+blocks*(bm+bn)*k/split*size/6e7
        found.append((cost,bm,bn,split,blocks))
    out=[]
    for _,bm,bn,split,blocks in sorted(found)[:15]:
      for kb,loads in ((128,"plain"),(256,"plain"),(128,"tma"),(256,"tma"),(512,"tma")) if form.inputs_are_aligned else ((64,"plain"),(128,"plain"),(256,"plain")):
        bk=kb//size
        if bk<32 or (slow and (bm*(form.align_a<4)+bn*(form.align_b<4))*bk>128*64): continue
        if kb==128 and loads=="tma" and bm+bn<192: continue
        for budget in (226,112) if blocks>132 or split>2 else (226,):
            t=Tiling(m=bm,n=bn,k=bk,split=split,join="cluster" if split>1 else "workspace",stages=1,warps=8 if bm*bn>=128*128 else 4,first="a" if bn<64 or (bm>bn and bn<128) else "b",loads=loads)
            steps=math.ceil(math.ceil(k/bk)/split); stages=min(4 if slow else 8,(budget*1024-t.inbox_bytes)//((bm+bn)*kb))
            if stages<min(3,steps+1): continue
            stages=min(stages,next(s for s in (3,4,6,8,1e9) if s>steps))
            t=t.model_copy(update={"stages":stages})
            if suits(t,problem) and not obstacle(t,form,gpu.architecture): out.append(t)
    return list(dict.fromkeys(out))
