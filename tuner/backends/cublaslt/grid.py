"""Every configuration worth considering for a problem, with a rough estimate of its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmtune.model import ITEM_BYTES, Config, Problem
from gemmtune.tuner.backends.cublaslt.catalog import IN_PLACE, Algorithm, is_lossy

CONFIG_FIELDS = tuple(Config.model_fields)
ROW = np.dtype(
    [(field, np.int32) for field in (*CONFIG_FIELDS, "tile_m", "tile_n", "cluster_m", "cluster_n")]
    + [("estimate_ns", np.float64)]
)
Rows = NDArray[np.void]

_SPLITS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 64, 128)
_SHORTEST_SLICE = 128

# Round figures for a recent data-centre GPU. Only their ratios matter, and only as a first guess.
_MEMORY_BYTES_PER_NS = 2800
_SM_BYTES_PER_NS = 100
_SM_FLOPS_PER_NS = {"f64": 400, "f32": 400, "tf32": 3000, "16-bit": 6000, "8-bit": 11000}
_LAUNCH_NS, _WAVE_NS, _REDUCE_NS = 2500, 400, 1500


@dataclass(frozen=True, slots=True)
class Grid:
    problem: Problem
    multiprocessors: int
    algorithms: Sequence[Algorithm]
    workspace_bytes: int
    allow_lossy: bool

    def layouts(self, algorithm: Algorithm) -> Rows:
        """A row for each variant and way to split K; cluster and swizzle are left to `expand`."""
        variants = np.array(algorithm.variants).T
        splits = np.array([(1, 0), *self._splits(algorithm)]).T
        rows = np.zeros((len(algorithm.variants), splits.shape[1]), ROW)
        rows["id"], rows["cluster_m"], rows["cluster_n"] = algorithm.id, 1, 1
        for field, values in zip(algorithm.variants[0]._fields, variants, strict=True):
            rows[field] = values[:, None]
        rows["split_k"], rows["reduction"] = splits
        return self.estimated(rows.ravel())

    def expand(self, algorithm: Algorithm, layouts: Rows) -> Rows:
        options = [(*cluster, swizzle) for cluster in algorithm.clusters for swizzle in algorithm.swizzles]
        rows = np.repeat(layouts[:, None], len(options), axis=1)
        rows["cluster"], rows["cluster_m"], rows["cluster_n"], rows["swizzle"] = np.array(options).T
        return self.estimated(rows.ravel())

    def row(self, config: Config) -> Rows:
        """The row of a hint or a heuristic pick, which need not be on the grid."""
        row = np.zeros(1, ROW)
        row["cluster_m"] = row["cluster_n"] = 1
        for field, value in config:
            row[field] = value
        for algorithm in (algorithm for algorithm in self.algorithms if algorithm.id == config.id):
            if variant := next((each for each in algorithm.variants if each.tile == config.tile), None):
                row["tile_m"], row["tile_n"] = variant.tile_m, variant.tile_n
            if cluster := next((each for each in algorithm.clusters if each.id == config.cluster), None):
                row["cluster_m"], row["cluster_n"] = cluster.m, cluster.n
        return self.estimated(row)

    def estimated(self, rows: Rows) -> Rows:
        """Fill in `estimate_ns`: the time of all waves of tiles, or of the memory traffic if that is more."""
        problem, item_bytes = self.problem, ITEM_BYTES[self.problem.a_type]
        tile_m, tile_n = (np.where(rows[side] > 0, rows[side], 32.0) for side in ("tile_m", "tile_n"))
        split, cluster_m, cluster_n = rows["split_k"].clip(1), rows["cluster_m"], rows["cluster_n"]
        clusters = np.ceil(problem.m / tile_m / cluster_m) * np.ceil(problem.n / tile_n / cluster_n)
        # A cluster must fit in one group of multiprocessors, so large ones leave some idle.
        size = cluster_m * cluster_n
        at_once = np.maximum(1, self.multiprocessors * np.where(size > 2, 0.93, 1.0) // size)
        waves = np.ceil(clusters * problem.batch * split / at_once)
        loaded_bytes = (np.minimum(tile_m, problem.m) + np.minimum(tile_n, problem.n)) * item_bytes
        step_ns = _soft_max(loaded_bytes / _SM_BYTES_PER_NS, 2 * tile_m * tile_n / self._sm_flops_per_ns())
        tiles_ns = waves * (step_ns * problem.k / split + _WAVE_NS)
        partial_bytes = 4.0 * split * problem.m * problem.n * problem.batch
        reduce_ns = np.where(split > 1, _REDUCE_NS + partial_bytes / _MEMORY_BYTES_PER_NS, 0)
        memory_ns = problem.traffic_bytes / _MEMORY_BYTES_PER_NS
        rows["estimate_ns"] = _LAUNCH_NS + _soft_max(tiles_ns, memory_ns) + reduce_ns
        return rows

    def _splits(self, algorithm: Algorithm) -> list[tuple[int, int]]:
        problem = self.problem
        slice_bytes = problem.m * problem.n * problem.batch * max(4, ITEM_BYTES[problem.d_type])
        return [
            (split, reduction)
            for split in _SPLITS
            for reduction in algorithm.reductions
            if problem.k >= split * _SHORTEST_SLICE
            and (self.allow_lossy or not is_lossy(problem, split, reduction))
            and (reduction == IN_PLACE or split * slice_bytes <= self.workspace_bytes)
        ]

    def _sm_flops_per_ns(self) -> int:
        bits = 8 * ITEM_BYTES[self.problem.a_type]
        return _SM_FLOPS_PER_NS[f"{bits}-bit" if bits <= 16 else self.problem.compute_type]


def to_config(row: Any) -> Config:
    return Config(**dict(zip(CONFIG_FIELDS, row.item(), strict=False)))


def _soft_max(a: Any, b: Any) -> NDArray[np.float64]:
    """A little over the larger of two times when they are close, as the two never overlap perfectly."""
    return np.asarray(np.sqrt(np.sqrt(np.square(np.square(a)) + np.square(np.square(b)))))
