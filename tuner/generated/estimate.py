"""About how long a tiling takes on a problem. It only decides which tilings are compiled and timed.

The constants were fitted to 5,000 timings of 45 problems on an H100, and serve for other GPUs too.
"""

import math
from typing import NamedTuple

from gemmtune.model import ITEM_BYTES, Problem
from gemmtune.model.groups import busy_groups
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.variant import Form, Tiling

# Of one compute unit, in a microsecond. A first operand of under 64 rows gets the older matrix instructions.
_CACHE_BYTES, _MEMORY_BYTES, _LOADS = 1.6e5, 2.3e4, 1.4e4
_ROW_BEYOND_EDGE = 2  # through a tensor map, a row beyond the matrix takes as long as this many within it
_FLOPS, _OLDER_FLOPS = 7e6, 1.5e6
# The time for fp8 over that for 16 bits. Only with loaders are its sums moved to f32 while others are made.
_FP8_SHARE, _LOADERS_FP8_SHARE = 1.7, 0.65
_ALL_CACHE_BYTES = 4.3e7  # of the whole GPU, in a microsecond
# The least that a step along K takes, by how it loads; and the wait for memory that the stages share.
_STEP_US, _TMA_STEP_US, _LOADERS_STEP_US, _UNALIGNED_STEP_US, _LATENCY_US = 0.04, 0.16, 0.1, 0.34, 0.28
_LAUNCH_US, _STAGE_US, _OUTPUT_US = 1.8, 0.044, 4e-5
# Adding up the parts: a fixed time, and one for each sum.
_CLUSTER_US, _CLUSTER_SUM_US, _WORKSPACE_US, _WORKSPACE_SUM_US = 0.25, 2.6e-4, 0.92, 7.3e-5
# The Hopper template starts its warps where the other fills its stages, and sends its sums in fours.
_LOADERS_START_US, _LOADERS_SUM_US = 0.16, 1.9e-4
_REGISTERS, _MOST_THREAD_REGISTERS, _MOST_RESIDENT = 65_536, 255, 4
_LOADERS_THREADS = 128
# A cluster runs within one group of compute units, and the groups' sizes differ a little.
_GROUP_UNITS, _USABLE_IN_GROUPS = 16, 0.91


class Gpu(NamedTuple):
    architecture: Architecture
    compute_units: int


def columns_of_a_weight(problem: Problem) -> int:
    """With groups, those of a popular one: three times the average of those that get any."""
    if not problem.groups:
        return problem.n
    return min(problem.n, round(3 * problem.n / busy_groups(problem.groups, problem.n)))


def busy_tiles(tile_m: int, tile_n: int, problem: Problem) -> float:
    """Those that have work. A group's last tile is half empty, on average."""
    along_n: float = math.ceil(problem.n / tile_n)
    if problem.groups:
        groups = busy_groups(problem.groups, problem.n)
        along_n = max(groups, problem.n / tile_n + groups / 2)
    return math.ceil(problem.m / tile_m) * along_n


def unaligned_elements(tiling: Tiling, form: Form) -> int:
    """Those of a step that go through registers one by one, where others go straight to shared memory."""
    return (tiling.m * form.a_is_unaligned + tiling.n * form.b_is_unaligned) * tiling.k


def stage_bytes(tiling: Tiling, form: Form) -> int:
    return (tiling.m + tiling.n) * tiling.k * ITEM_BYTES[form.a]


def shared_bytes(tiling: Tiling, form: Form) -> int:
    held_once_bytes = unaligned_elements(tiling, form) * ITEM_BYTES[form.a]
    return (
        (stage_bytes(tiling, form) - held_once_bytes) * tiling.stages + held_once_bytes + tiling.inbox_bytes
    )


def estimated_us(tiling: Tiling, problem: Problem, form: Form, gpu: Gpu) -> float:
    blocks = busy_tiles(tiling.m, tiling.n, problem) * tiling.split * problem.batch
    steps = math.ceil(problem.k / (tiling.k * tiling.split))
    resident = _resident_blocks(tiling, form, gpu.architecture)
    waves = _turns(blocks / _blocks_at_once(tiling, resident, gpu.compute_units))
    blocks_per_unit = _turns(blocks / _blocks_at_once(tiling, 1, gpu.compute_units))
    alone_us, of_unit_us = _step_us(tiling, problem, form)
    memory_us = problem.traffic_bytes / (_MEMORY_BYTES * gpu.compute_units)
    loop_us = _about_largest(waves * steps * alone_us, blocks_per_unit * steps * of_unit_us, memory_us)
    # The blocks that share a compute unit hide each other's start and end.
    ends_us = _ends_us(tiling, form) * (waves / resident if waves > 1 else 1)
    return _LAUNCH_US + loop_us + ends_us + blocks * steps * stage_bytes(tiling, form) / _ALL_CACHE_BYTES


def _step_us(tiling: Tiling, problem: Problem, form: Form) -> tuple[float, float]:
    """How long a step takes if its block is alone, and for how long it keeps the compute unit busy."""
    row_bytes, flops = tiling.k * ITEM_BYTES[form.a], 2 * tiling.m * tiling.n * tiling.k
    least_us = _LOADERS_STEP_US if tiling.has_loaders else _TMA_STEP_US
    loading_us = _loading_us(tiling, form)
    if tiling.loads == "plain":
        least_us = _UNALIGNED_STEP_US if unaligned_elements(tiling, form) else _STEP_US
    is_older = tiling.sides[0] < 64
    arithmetic_us = flops / (_OLDER_FLOPS if is_older else _FLOPS)
    if ITEM_BYTES[form.a] == 1:
        arithmetic_us *= _LOADERS_FP8_SHARE if tiling.has_loaders else _FP8_SHARE
    rows = min(tiling.m, problem.m) + min(tiling.n, problem.n)
    rows += _ROW_BEYOND_EDGE * (tiling.m + tiling.n - rows) * tiling.uses_maps
    fetching_us = rows * row_bytes / _CACHE_BYTES
    # The newer tensor core instructions run while a block loads, so only the older ones add to a step.
    in_turn_us = least_us + loading_us + arithmetic_us * is_older
    alone_us = _about_largest(in_turn_us, _LATENCY_US / max(1, tiling.stages - 1))
    return alone_us, _about_largest(fetching_us, arithmetic_us, loading_us)


def _loading_us(tiling: Tiling, form: Form) -> float:
    """What the threads spend on issuing one step's loads."""
    loads = tiling.k * ITEM_BYTES[form.a] * (tiling.m / form.align_a + tiling.n / form.align_b)
    return loads / _LOADS if tiling.loads == "plain" else 0.0


def _ends_us(tiling: Tiling, form: Form) -> float:
    sums = tiling.m * tiling.n
    filling_us = (tiling.stages - 1) * max(_STAGE_US, _loading_us(tiling, form))
    ends_us = (_LOADERS_START_US if tiling.has_loaders else filling_us) + sums / tiling.owners * _OUTPUT_US
    if tiling.join == "cluster":
        return ends_us + _CLUSTER_US + sums * (_LOADERS_SUM_US if tiling.has_loaders else _CLUSTER_SUM_US)
    return ends_us + (_WORKSPACE_US + sums * tiling.split * _WORKSPACE_SUM_US) * (tiling.split > 1)


def _resident_blocks(tiling: Tiling, form: Form, architecture: Architecture) -> int:
    """How many fit one compute unit."""
    threads = 32 * tiling.warps
    registers = 40 + (1.3 * tiling.m * tiling.n + 4 * unaligned_elements(tiling, form)) / threads
    by_registers = _REGISTERS // (
        (threads + _LOADERS_THREADS * tiling.has_loaders) * min(_MOST_THREAD_REGISTERS, round(registers))
    )
    return max(1, min(by_registers, architecture.shared_bytes // shared_bytes(tiling, form), _MOST_RESIDENT))


def _blocks_at_once(tiling: Tiling, resident: int, compute_units: int) -> float:
    if tiling.join == "workspace" or tiling.split == 2:
        return resident * compute_units
    in_group = _GROUP_UNITS * resident // tiling.split * tiling.split
    return in_group * _USABLE_IN_GROUPS * compute_units / _GROUP_UNITS


def _turns(share: float) -> float:
    """With many turns, the blocks no longer end together."""
    return share + 0.5 if share > 4 else math.ceil(share)


def _about_largest(*times_us: float) -> float:
    """Things that run side by side also hinder each other a little."""
    return math.cbrt(sum(each**3 for each in times_us))
