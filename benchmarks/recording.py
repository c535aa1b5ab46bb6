"""An exhaustive recording in the place of a GPU. Its clock advances by what calls cost on the real one."""

import csv
import lzma
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.problems import parse_name, to_config
from gemmtune.model import Result, Settings, Solution, Target
from gemmtune.tuner.backends.cublaslt.catalog import Algorithm, Cluster, Variant, describe
from gemmtune.tuner.backends.cublaslt.grid import Grid
from gemmtune.tuner.backends.cublaslt.guided import GuidedSpace
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.runner import Checked, Rejected, Screened
from gemmtune.tuner.search import Search

_H100 = Target(
    backend="cublaslt", version="130100", arch="sm_90", device_name="Recorded H100", compute_units=132
)
_CLUSTERS = {2: (1, 1), 3: (2, 1), 4: (4, 1), 5: (1, 2), 6: (2, 2), 7: (4, 2), 8: (1, 4), 9: (2, 4)}
_SCREEN_S, _SAMPLE_S, _NOISE = 0.004, 0.0012, 0.004  # screening is mostly the first load of a kernel

Key = tuple[int, ...]


class Recording:
    def __init__(self, path: Path) -> None:
        self.problem = parse_name(path.name.removesuffix(".csv.xz"))
        with (path.parent / "tiles.csv").open() as file:
            self._tiles = {int(tile): (int(m), int(n)) for tile, m, n in list(csv.reader(file))[1:]}
        with lzma.open(path, "rt") as file:
            rows = {tuple(map(int, row[:9])): row for row in list(csv.reader(file))[1:]}
        self._workspaces = {key: int(row[9]) for key, row in rows.items()}
        self._times_us = {key: median(map(float, row[14].split())) for key, row in rows.items()}
        self._heuristic = sorted(
            (key for key in rows if rows[key][10] != "-1"), key=lambda key: int(rows[key][10])
        )
        self.best_us = min(self._times_us.values())
        self._now_s, self._rng = 0.0, Random(0)

    def tune(self, settings: Settings) -> Result:
        budget = Budget(None if settings.exhaustive else settings.budget_s, lambda: self._now_s)
        return Search(self, self.problem, _H100, settings, budget, self._rng).run()

    def recorded_us(self, solution: Solution) -> float:
        return self._times_us[_key(solution)]

    def heuristic(self) -> list[Solution]:
        return [self._solution(key) for key in self._heuristic]

    def default(self, workspace_bytes: int) -> Solution:
        fitting = (
            key for key in (*self._heuristic, *self._times_us) if self._workspaces[key] <= workspace_bytes
        )
        return self._solution(next(fitting, self._heuristic[0]))

    def space(self, hints: Sequence[Solution], exhaustive: bool) -> GuidedSpace:
        heuristic = self.heuristic()
        lossy = self.problem.allows_lossy(heuristic[0].lossy_reduction)
        grid = Grid(self.problem, _H100.compute_units, self._algorithms(), 32 << 20, lossy)
        return GuidedSpace(
            grid, [each.config for each in heuristic if each.config], [], exhaustive=exhaustive
        )

    def screen(
        self, solution: Solution, best_us: float | None, allow_lossy: bool, limit_bytes: int | None
    ) -> Screened:
        if _key(solution) not in self._times_us:
            raise Rejected("unsupported", "it is not in the recording")
        if limit_bytes is not None and self._workspaces[_key(solution)] > limit_bytes:
            raise Rejected("workspace", "it needs more")
        if solution.lossy_reduction and not allow_lossy:
            raise Rejected("lossy_reduction", "it sums in the output type")
        self._now_s += _SCREEN_S
        return Screened(
            self._solution(_key(solution)), self.recorded_us(solution) * self._rng.gauss(1, 2 * _NOISE)
        )

    def time_us(self, solution: Solution) -> float:
        self._now_s += _SAMPLE_S
        return self.recorded_us(solution) * self._rng.gauss(1, _NOISE)

    def times_under_load_us(self, order: Sequence[Solution], warm_up_s: float) -> list[float]:
        self._now_s += warm_up_s
        return [self.time_us(solution) for solution in order]

    def check(self, solution: Solution, other_scalars: bool) -> Checked:
        raise NotImplementedError("a recording holds no outputs; tune it with verify=False")

    def _solution(self, key: Key) -> Solution:
        return describe(self.problem, to_config(key), self._workspaces[key])

    def _algorithms(self) -> list[Algorithm]:
        by_id = defaultdict(list)
        for key in self._times_us:
            by_id[key[0]].append(key)
        return [self._algorithm(algorithm_id, keys) for algorithm_id, keys in by_id.items()]

    def _algorithm(self, algorithm_id: int, keys: list[Key]) -> Algorithm:
        _, tiles, _, reductions, _, customs, stages, _, clusters = zip(*keys, strict=True)
        kernels = sorted(set(zip(tiles, stages, customs, strict=True)))
        shapes = [0] if 0 in clusters else sorted(set(clusters))
        return Algorithm(
            id=algorithm_id,
            variants=tuple(Variant(tile, *self._tiles.get(tile, (0, 0)), *rest) for tile, *rest in kernels),
            clusters=tuple(Cluster(shape, *_CLUSTERS.get(shape, (1, 1))) for shape in shapes),
            reductions=tuple(set(reductions) - {0}),
            swizzles=(0,),
        )


def _key(solution: Solution) -> Key:
    return tuple(value for _, value in solution.config or ())
