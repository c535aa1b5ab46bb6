"""Asking the library which kernels an algorithm has, without walking the millions of combinations."""

import re
from itertools import product

from nvmath.bindings import cublasLt as lt

from gemmtune.model import Problem
from gemmtune.tuner.backends.cublaslt.algo import Algo, Capability
from gemmtune.tuner.backends.cublaslt.catalog import IN_COMPUTE_TYPE, IN_PLACE, Algorithm, Cluster, Variant
from gemmtune.tuner.backends.cublaslt.descriptors import Descriptors

_MOST_ALGORITHMS = 256
_FEW_TILES, _FIRST_OPTIONS = 16, 8
_MOST_CUSTOM_OPTIONS = 128  # one fp32 algorithm has millions
_AUTOMATIC, _SINGLE_BLOCK = 0, 2  # cublasLtClusterShape_t
_OPTIONS = {"compute_type", "trans_a", "trans_b", "epilogue", "bias_type", "scale_a", "scale_b", "batch_mode"}


def _sizes(name: str) -> tuple[int, int]:
    match = re.search(r"(\d+)x(\d+)", name)
    return (int(match[1]), int(match[2])) if match else (0, 0)


_TILES = {tile.value: _sizes(tile.name) for tile in lt.MatmulTile}
_CLUSTERS = [
    Cluster(shape.value, *(max(1, size) for size in _sizes(shape.name))) for shape in lt.ClusterShape
]


def kind_of(problem: Problem) -> object:
    """Equal for problems that the same kernels support, so that one survey serves them all."""
    matrices = (problem.a, problem.b, problem.c, problem.d)
    distances = [(each.rows, each.ld, each.stride * (each.batch > 1)) for each in matrices]
    divisibility = tuple(min(distance & -distance, 16) for each in distances for distance in each)
    narrow = (problem.m == 1, problem.n == 1, problem.n <= 16, problem.k == 1, problem.batch == 1)
    options = problem.model_dump(include=_OPTIONS).values()
    return (
        *(matrix.dtype for matrix in matrices),
        min(problem.alignment, 16),
        divisibility,
        narrow,
        *options,
    )


def survey(handle: int, descriptors: Descriptors, alignment_bytes: int) -> list[Algorithm]:
    found = []
    for algorithm_id in sorted(
        map(int, lt.matmul_algo_get_ids(handle, *descriptors.types, _MOST_ALGORITHMS))
    ):
        try:
            algo = Algo(handle, descriptors, algorithm_id)
            if algo.alignment_bytes() <= alignment_bytes and (algorithm := _algorithm(algorithm_id, algo)):
                found.append(algorithm)
        except lt.cuBLASLtError:
            continue  # listed, but not for this device
    return found


def _algorithm(algorithm_id: int, algo: Algo) -> Algorithm | None:
    # Hopper's kernels accept no automatic cluster, and earlier GPUs nothing else.
    for cluster in (_SINGLE_BLOCK, _AUTOMATIC):
        algo.configure(cluster=cluster, split_k=1)
        if variants := _variants(algo):
            break
    else:
        return None
    algo.configure(tile=variants[0].tile, stages=variants[0].stages, custom=variants[0].custom)
    clusters = [shape for shape in _CLUSTERS if _accepts(algo, cluster=shape.id)]
    schemes = algo.capability(Capability.REDUCTION_SCHEME_MASK) * bool(
        algo.capability(Capability.SPLITK_SUPPORT)
    )
    return Algorithm(
        id=algorithm_id,
        variants=tuple(variants),
        # An algorithm that takes the automatic shape and all the others too ignores them all.
        clusters=tuple(
            clusters[:1] if clusters[0].id == _AUTOMATIC and len(clusters) > len(_CLUSTERS) / 2 else clusters
        ),
        reductions=tuple(scheme for scheme in (IN_COMPUTE_TYPE, IN_PLACE) if scheme & schemes),
        swizzles=tuple(range(algo.capability(Capability.CTA_SWIZZLING_SUPPORT) + 1)),
    )


def _variants(algo: Algo) -> list[Variant]:
    tiles, stages = (
        algo.capabilities(which) or [0] for which in (Capability.TILE_IDS, Capability.STAGES_IDS)
    )
    declared = min(algo.capability(Capability.CUSTOM_OPTION_MAX) + 1, _MOST_CUSTOM_OPTIONS)
    # An algorithm with hundreds of tiles declares far more custom options than it has, and trying all takes
    # seconds. So try the first few, and go further only while some are accepted.
    options_to_try = declared if len(tiles) * len(stages) <= _FEW_TILES else _FIRST_OPTIONS
    found = []
    for tile, stage in product(tiles, stages):
        algo.configure(tile=tile, stages=stage)
        for custom in range(min(options_to_try, declared)):
            if _accepts(algo, custom=custom):
                found.append(Variant(tile, *_TILES.get(tile, (0, 0)), stage, custom))
                options_to_try = max(options_to_try, custom + 3)
    return found


def _accepts(algo: Algo, **values: int) -> bool:
    try:
        algo.configure(**values)
    except lt.cuBLASLtError:
        return False
    return algo.workspace_bytes() is not None
