"""Which tilings have a chance on a problem. Each proposal may cost a compilation."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from gemmtune.model import ITEM_BYTES, Problem
from gemmtune.tuner.generated import estimate
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.build import can_compile_loaders
from gemmtune.tuner.generated.estimate import Gpu
from gemmtune.tuner.generated.parameters import FRAGMENT
from gemmtune.tuner.generated.tilings import LARGEST_TILE, SIDES, obstacle, suits
from gemmtune.tuner.generated.variant import Form, Tiling

_LARGEST_SPLIT_TILE = 128 * 128
_MOST_STREAMING_TOKENS = 256  # with more, blocks read the same rows of A too long after each other
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 16)
_STAGES = (3, 4, 5, 6, 8)
_MOST_SPLIT_BLOCKS_PER_UNIT = 2.2
_MOST_UNALIGNED_PER_WARP = 2560  # more would not fit the registers
_MOST_HINTS, _MOST_OF_ONE_TILE, _MOST_PROPOSALS = 4, 3, 300
# An aligned problem beyond both of these keeps the tensor cores busy, and there the libraries always win.
_MOST_FLOPS_PER_ELEMENT, _MOST_FLOPS = 300, 2e9


def promising(
    problem: Problem, form: Form, gpu: Gpu, hints: Sequence[Tiling], *, exhaustive: bool
) -> list[Tiling]:
    """The hints, and then the rest by their estimates. Those are rough, so no one tile takes many places."""
    if not (exhaustive or _has_a_chance(problem, form)):
        return []

    def can_run(tiling: Tiling) -> bool:
        is_wasteful = tiling.is_for_one_token and problem.n > 1  # it reads A again for each token
        is_too_new = tiling.has_loaders and not can_compile_loaders()
        return not (is_wasteful or is_too_new or obstacle(tiling, form, gpu.architecture)) and suits(
            tiling, problem
        )

    chosen = dict.fromkeys(list(filter(can_run, hints))[:_MOST_HINTS])
    chosen |= dict.fromkeys(filter(can_run, _for_one_token(problem, form)))
    places: Counter[tuple[int, int, int, str]] = Counter()
    ordered = sorted(
        _all_tilings(problem, form, gpu), key=lambda each: estimate.estimated_us(each, problem, form, gpu)
    )
    for tiling in ordered:
        tile = (tiling.m, tiling.n, tiling.split, tiling.loads)
        if (
            len(chosen) < _MOST_PROPOSALS
            and (exhaustive or places[tile] < _MOST_OF_ONE_TILE)
            and can_run(tiling)
        ):
            chosen[tiling] = None
            places[tile] += 1
    return list(chosen)


def untuned(problem: Problem, form: Form, architecture: Architecture) -> Tiling:
    """One that runs any problem of its form, in no workspace. Few are used, as each costs a wait."""
    n = SIDES[0] if estimate.columns_of_a_weight(problem) <= 3 * SIDES[0] else 64
    stages = 2 if architecture.platform == "hip" else 4
    return Tiling(m=64, n=n, k=(128 if form.inputs_are_aligned else 64) // ITEM_BYTES[form.a], stages=stages)


def _has_a_chance(problem: Problem, form: Form) -> bool:
    if problem.may_lack_lt_kernel:
        return True
    elements = problem.traffic_bytes / ITEM_BYTES[form.a]
    is_compute_bound = problem.flops > max(_MOST_FLOPS, _MOST_FLOPS_PER_ELEMENT * elements)
    return not (form.is_aligned and is_compute_bound)


def _for_one_token(problem: Problem, form: Form) -> Iterator[Tiling]:
    """Many small blocks, which keep every compute unit reading until the end."""
    if problem.n == 1 and form.trans[0] == "T":
        longest = max(32, 1 << (problem.k - 1).bit_length())
        for (warps, elements), m in product(((4, 4096), (8, 8192), (4, 2048), (8, 4096)), (8, 1, 4, 2)):
            yield Tiling(m=m, n=1, k=min(elements // m, longest, 4096), stages=1, warps=warps, streams=True)


def _all_tilings(problem: Problem, form: Form, gpu: Gpu) -> Iterator[Tiling]:
    ways_to_load, columns = _ways_to_load(form, gpu.architecture), estimate.columns_of_a_weight(problem)
    for division in _divisions(problem, gpu):
        for loads, row_bytes in ways_to_load:
            streams = loads != "plain" and columns <= _MOST_STREAMING_TOKENS
            tiling = Tiling(
                **division, k=row_bytes // ITEM_BYTES[form.a], loads=loads, streams=streams, stages=2
            )
            if estimate.unaligned_elements(tiling, form) <= _MOST_UNALIGNED_PER_WARP * tiling.warps:
                for stages in _stage_counts(tiling, problem, form, gpu.architecture):
                    yield tiling.model_copy(update={"stages": stages})


def _divisions(problem: Problem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    """Tiles and splits. A side is never twice what it has to cover, unless it is the shortest."""
    columns = estimate.columns_of_a_weight(problem)
    along_m, along_n = (
        [side for side in SIDES if side < 2 * size] or SIDES[:1] for size in (problem.m, columns)
    )
    if columns <= FRAGMENT[1]:  # only the Hopper template has so narrow a tile
        along_n = [FRAGMENT[1], *along_n]
    for m, n, split in product(along_m, along_n, _SPLITS):
        blocks = estimate.busy_tiles(m, n, problem) * split
        is_worth_splitting = (
            m * n <= _LARGEST_SPLIT_TILE and blocks <= _MOST_SPLIT_BLOCKS_PER_UNIT * gpu.compute_units
        )
        if m * n <= LARGEST_TILE and (split == 1 or is_worth_splitting):
            # Clusters add up faster. But where blocks must share compute units, large ones spread unevenly.
            in_cluster = 1 < split <= gpu.architecture.largest_cluster and (
                split == 2 or blocks <= gpu.compute_units
            )
            # The first operand wants 64 rows. If both have them, A sends sums faster, and B stores faster.
            is_a_first = m >= n if min(m, n) < 64 else in_cluster
            ways = {"join": "cluster" if in_cluster else "workspace", "first": "a" if is_a_first else "b"}
            yield {"m": m, "n": n, "split": split, "warps": 8 if m * n >= _LARGEST_SPLIT_TILE else 4, **ways}


def _ways_to_load(form: Form, architecture: Architecture) -> list[tuple[Any, int]]:
    """Each with the bytes of a row that one step takes."""
    if not form.inputs_are_aligned:
        return [("plain", 64), ("plain", 128), ("plain", 256)]
    is_offered = {
        "tma": architecture.is_hopper_or_later,
        "loaders": architecture.has_loaders,
    }
    through_maps = [loads for loads in is_offered if is_offered[loads]]
    return [("plain", 128), ("plain", 256), *product(through_maps, (128, 256, 512))]


def _stage_counts(tiling: Tiling, problem: Problem, form: Form, architecture: Architecture) -> set[int]:
    """As many as fit a compute unit, and as fit half of one. More than the steps would delay the start."""
    if architecture.platform == "hip" or (form.a_is_unaligned and form.b_is_unaligned):
        return {2}  # those loads go through registers, which hold one step
    steps = math.ceil(problem.k / (tiling.k * tiling.split))
    useful = next((stages for stages in _STAGES if stages > steps), _STAGES[-1])
    stage_bytes, counts = estimate.stage_bytes(tiling, form), set()
    for blocks in (1, 2):
        fitting = (architecture.shared_bytes // blocks - tiling.inbox_bytes) // stage_bytes
        counts |= set([stages for stages in _STAGES if stages <= min(useful, fitting)][-1:])
    return counts
