"""Which tilings can run, and which have a chance on a problem. Each proposal costs a compilation."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from gemmtune.model import ITEM_BYTES, Problem
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.variant import Form, Tiling

_LARGEST_TILE = 128 * 256
_MOST_PARTIALS_OF_TILE = 1 << 17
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
    outputs = problem.batch * tiling.tiles(problem) * (tiling.m * tiling.n * tiling.split if tiling.split > 1 else 1)
    has_work_for_each_part = tiling.split <= math.ceil(problem.k / tiling.k)
    return outputs < 2**31 and has_work_for_each_part and (tiling.loads == "plain" or problem.batch == 1)


def promising(problem, form, gpu, hinted, *, exhaustive):
    size=ITEM_BYTES[problem.a_type]; m,n,k=problem.m,problem.n,problem.k; found=[]
    for bm,bn,kb,split in product((16,32,64,128,256),(16,32,64,128,256),(128,256,512),(1,2,3,4,6,8,11,16,24)):
        bk=kb//size; tiles=-(-m//bm)*-(-n//bn)*problem.batch; blocks=tiles*split
        slow=min(form.align_a,form.align_b)<4
        if bn>=2*max(n,9) or bm>=2*max(m,9) or bm*bn>128*256 or split>max(1,k//bk) or (split>1 and (blocks>(800 if slow else 300) or bm*bn*split>1<<16)) or (size==1 and max(bm,bn)<64): continue
        if slow and (bm*(form.align_a<4)+bn*(form.align_b<4))*bk>128*96: continue
        stage=(bm+bn)*kb; busy=min(blocks,132) if blocks<=132 else blocks/math.ceil(blocks/132)
        cost=max(m*k*size/3e6, blocks*(bm+bn)*k/split*size/min(5.5e6,busy*6e4), 2*blocks*bm*bn*k/split/(busy*6e6*2/size))+(split>1)*(1+bm*bn*split/4e4)
        for budget in (224,110) if blocks>132 else (224,):
            stages=min(8,budget*1024//stage)
            if stages<3: continue
            for loads in ("plain","tma") if form.inputs_are_aligned else ("plain",):
                for first in {"a" if bn<64 or bm>bn else "b", "b" if bn>=64 else "a"}:
                    found.append((cost,Tiling(m=bm,n=bn,k=bk,split=split,stages=stages,warps=8 if bm*bn>=128*128 else 4,first=first,loads=loads)))
    found=[t for _,t in sorted(found,key=lambda x:x[0]) if suits(t,problem) and not obstacle(t,form,gpu.architecture)]
    return found[:100 if exhaustive else _PROPOSALS]
