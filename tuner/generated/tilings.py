"""Which tilings can be compiled for a GPU, and which can run on a problem."""

import math

from gemmtune.model import ITEM_BYTES, Problem
from gemmtune.model.scales import SCALE_BLOCK
from gemmtune.tuner.generated import estimate
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.kernel import grid, mapped_a, workspace_bytes
from gemmtune.tuner.generated.parameters import BOX_BYTES, FRAGMENT
from gemmtune.tuner.generated.variant import Form, Tiling

SIDES, _LONGEST_STEP = (16, 32, 64, 128, 256), 512  # of a tile for tensor cores
_MOST_FOR_ONE_TOKEN = 8192  # elements of a tile, each of which has a sum in a register
LARGEST_TILE, _MOST_PARTIALS_OF_TILE = 128 * 256, 1 << 17
_MOST_SUMS_OF_WARP = 2048
# Of a step, along the second side. The Hopper template holds two steps' scales in registers.
_MOST_HELD_SCALES = 256
_WARP_GROUP = 4  # Hopper's tensor cores take their work from this many warps at once
_LONGEST_GRID_AXIS = 65_535


def obstacle(tiling: Tiling, form: Form, architecture: Architecture) -> str | None:
    """Why it cannot be compiled for that GPU. This also bounds the work that a stored name can ask for."""
    if tiling.is_for_one_token and (form.most_groups or form.has_block_scales):
        return "a tile for one token takes neither groups nor block scales"
    if form.has_block_scales and not _suits_block_scales(tiling, form):
        return "its tile does not fit the blocks of the scales"
    if tiling.is_for_one_token:
        is_whole = tiling.split == 1 and tiling.join == "workspace"
        fits = is_whole and not tiling.uses_maps and tiling.m * tiling.k <= _MOST_FOR_ONE_TOKEN
        return None if fits else "a tile for one token must be small, whole and plainly loaded"
    if tiling.has_loaders and not _suits_loaders(tiling, form, architecture):
        return f"the Hopper template has no such tile for {architecture.name}"
    if (min(tiling.m, tiling.n) < SIDES[0] and not tiling.has_loaders) or tiling.k > _LONGEST_STEP:
        return "tensor cores do not take such a tile"
    if tiling.uses_maps and not architecture.is_hopper_or_later:
        return f"{architecture.name} has no tensor memory accelerator"
    if tiling.join == "cluster" and not 1 < tiling.split <= architecture.largest_cluster:
        return f"{architecture.name} has no clusters of {tiling.split} blocks"
    if tiling.uses_maps and not form.inputs_are_aligned:
        return "the tensor memory accelerator needs aligned inputs"
    if form.is_batch and (tiling.split > 1 or tiling.uses_maps):
        return "a batch is neither split nor loaded through tensor maps"
    if tiling.m * tiling.n > LARGEST_TILE or tiling.m * tiling.n * tiling.split > _MOST_PARTIALS_OF_TILE:
        return "its tile is too large"
    if estimate.shared_bytes(tiling, form) > architecture.shared_bytes:
        return "its stages do not fit the shared memory"
    return None


def _suits_block_scales(tiling: Tiling, form: Form) -> bool:
    """A tile has one `block2d` scale at a time. Only the Hopper template takes several blocks in a step."""
    sides = {"a": (tiling.m, form.scale_a), "b": (tiling.n, form.scale_b)}
    if any(mode == "block2d" and side > SCALE_BLOCK for side, mode in sides.values()):
        return False
    second, mode = sides["b" if tiling.first == "a" else "a"]
    if not tiling.has_loaders:
        return tiling.k <= SCALE_BLOCK
    return mode == "block2d" or second * tiling.k // SCALE_BLOCK <= _MOST_HELD_SCALES


def _suits_loaders(tiling: Tiling, form: Form, architecture: Architecture) -> bool:
    (first, second), item_bytes = tiling.sides, ITEM_BYTES[form.a]
    is_along_k = form.trans == "TN"
    return (
        architecture.has_loaders
        and (is_along_k or item_bytes > 1)
        and tiling.k * item_bytes >= BOX_BYTES
        and tiling.stages > 1
        and _WARP_GROUP <= tiling.warps <= first // FRAGMENT[0]
        and second >= (FRAGMENT[1] if is_along_k else SIDES[0])
        # The sums must fit the registers, and with fp8 they are held three times.
        and first * second <= _MOST_SUMS_OF_WARP * (tiling.warps if item_bytes > 1 else _WARP_GROUP)
        and (tiling.split == 1 or tiling.join == "cluster")
        and tiling.owners <= first * second // math.prod(FRAGMENT)
    )


def _suits_groups(tiling: Tiling, problem: Problem) -> bool:
    # Offsets that are out of order can give every group all columns.
    if max(tiling.tiles(problem), problem.groups * math.ceil(problem.n / tiling.n)) >= 2**31:
        return False
    # One tensor map covers all groups. Beyond the end of K it would load the next one's values, not zeros.
    ends_with_a_step = problem.trans_a == "T" or problem.k % tiling.k == 0
    fits_a_map = ends_with_a_step and problem.a.stride % problem.a.ld == 0 and mapped_a(problem).cols < 2**31
    return fits_a_map or not tiling.uses_maps


def suits(tiling: Tiling, problem: Problem) -> bool:
    if problem.groups and not _suits_groups(tiling, problem):
        return False
    has_work_for_each_part = tiling.split <= math.ceil(problem.k / tiling.k)
    # An operand that is not contiguous along K has a line for each term of a step.
    along_k = [problem.a.ld * (problem.trans_a == "N"), problem.b.ld * (problem.trans_b == "T")]
    fits_32_bits = max(workspace_bytes(tiling, problem), tiling.k * max(along_k)) < 2**31
    return has_work_for_each_part and fits_32_bits and max(grid(tiling, problem)[1:]) <= _LONGEST_GRID_AXIS
