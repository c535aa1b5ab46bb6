"""The configurations that cuBLASLt offers for a kind of problem, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from gemmtune.model import Config, Problem, Solution

IN_PLACE, IN_COMPUTE_TYPE, IN_OUTPUT_TYPE = 1, 2, 4  # cublasLtReductionScheme_t


class Variant(NamedTuple):
    """One compiled kernel of an algorithm. A tile size of 0 means that the algorithm has no tiles."""

    tile: int
    tile_m: int
    tile_n: int
    stages: int
    custom: int


class Cluster(NamedTuple):
    id: int
    m: int
    n: int


@dataclass(frozen=True, slots=True)
class Algorithm:
    """Any variant may be combined with any cluster, swizzle and reduction, as far as the problem allows."""

    id: int
    variants: tuple[Variant, ...]
    clusters: tuple[Cluster, ...]
    reductions: tuple[int, ...]
    swizzles: tuple[int, ...]


def is_lossy(problem: Problem, split_k: int, reduction: int) -> bool:
    """Whether partial sums are rounded to an output type that is narrower than the accumulator."""
    narrow = problem.d_type != problem.compute_type.replace("tf32", "f32")
    return split_k not in (0, 1) and reduction in (IN_PLACE, IN_OUTPUT_TYPE) and narrow


def describe(problem: Problem, config: Config, workspace_bytes: int = 0) -> Solution:
    """cuBLASLt has no kernel names, so the name spells out the configuration."""
    unusual = config.model_dump(exclude={"id"}, exclude_defaults=True)
    return Solution(
        config=config,
        name=f"algo{config.id}" + "".join(f"_{field}{value}" for field, value in unusual.items()),
        workspace_bytes=workspace_bytes,
        lossy_reduction=is_lossy(problem, config.split_k, config.reduction),
    )
