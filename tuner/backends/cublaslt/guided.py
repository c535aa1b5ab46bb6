"""A guided walk through cuBLASLt's tens of thousands of configurations.

The grid's estimate picks a pool and gives each member a first guess. A Gaussian process then learns from
each timing how wrong that guess is for similar configurations, and proposes the one that could be fastest.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gemmtune.model import Config, Solution
from gemmtune.tuner.backends.cublaslt.catalog import describe
from gemmtune.tuner.backends.cublaslt.grid import CONFIG_FIELDS, Grid, Rows, to_config
from gemmtune.tuner.surrogate import Surrogate

# The heuristic's first picks show which algorithms were written for this GPU. Those are favoured: the library
# keeps the others for older GPUs, so they get a small part of the pool and a worse first guess.
_POOL_OF_FAVOURED, _POOL_OF_OTHER = 12_000, 100
_HANDICAP_OF_OTHER = 0.15
_ALGORITHM_EFFECT = 0.1
_TRUST_IN_ESTIMATE = 0.5
_MOST_GUIDED = 1000
_WORST_LOG_RATIO = 0.15


class GuidedSpace:
    def __init__(
        self, grid: Grid, heuristic: Sequence[Config], hints: Sequence[Config], *, exhaustive: bool
    ) -> None:
        self._grid = grid
        self._seeds = list(dict.fromkeys([*heuristic, *hints]))
        self._favoured = {config.id for config in heuristic[:3]}
        self._exhaustive = exhaustive
        self._positions: dict[Config | None, int] = {}
        self._reference_us: float | None = None
        self._times_us: defaultdict[int, list[float]] = defaultdict(list)

    def propose(self) -> Solution | None:
        config = next(self._proposals, None)
        return None if config is None else describe(self._grid.problem, config)

    def learn(self, proposal: Solution, time_us: float | None) -> None:
        position = self._positions.get(proposal.config)
        if position is None or time_us is None or self._model.observations >= _MOST_GUIDED:
            return
        self._reference_us = self._reference_us or time_us
        value = _cap_slowness(np.array(math.log(time_us / self._reference_us)))
        self._model.observe(position, float(value), self._covariance(position))
        algorithm_id = int(self._pool["id"][position])
        self._times_us[algorithm_id].append(time_us)
        if algorithm_id not in self._favoured and self._is_far_slower(algorithm_id):
            self._model.exclude(self._pool["id"] == algorithm_id)

    def _is_far_slower(self, algorithm_id: int) -> bool:
        """The model sees capped times only, so by itself it would keep trying a far slower algorithm."""
        own_us, best_us = self._times_us[algorithm_id], min(map(min, self._times_us.values()))
        return min(own_us) > best_us * (1.15 + 2 / len(own_us) ** 2)

    @cached_property
    def _proposals(self) -> Iterator[Config]:
        """Made on first use, like all the working state, so that a new space is small and can be pickled."""
        for position, seed in enumerate(self._seeds):
            self._positions[seed] = position
            self._model.exclude(position)
            yield seed
        while (position := self._model.take_most_promising()) >= 0:
            config = to_config(self._pool[position])
            if config not in self._positions:
                self._positions[config] = position
                yield config
        for algorithm in self._grid.algorithms if self._exhaustive else ():
            rest = map(to_config, self._grid.expand(algorithm, self._grid.layouts(algorithm)))
            yield from (config for config in rest if config not in self._positions)

    @cached_property
    def _pool(self) -> Rows:
        grid = self._grid
        seeds = np.concatenate([grid.row(seed) for seed in self._seeds])
        parts = [seeds]
        for algorithm in grid.algorithms:
            size = _POOL_OF_FAVOURED if algorithm.id in self._favoured else _POOL_OF_OTHER
            layouts = grid.layouts(algorithm)
            options = len(algorithm.clusters) * len(algorithm.swizzles)
            chosen = np.isin(layouts["tile"] * 1024 + layouts["split_k"], _layouts_of(seeds, algorithm.id))
            chosen[np.argsort(layouts["estimate_ns"], kind="stable")[: max(1, size // options)]] = True
            parts.append(grid.expand(algorithm, layouts[chosen]))
        return np.concatenate(parts)

    @cached_property
    def _log_estimates(self) -> NDArray[np.float32]:
        """The logarithm of each member's estimate over the best estimate."""
        estimate = np.log(self._pool["estimate_ns"], dtype=np.float32)
        return np.asarray(estimate - estimate.min())

    @cached_property
    def _model(self) -> Surrogate:
        handicap = np.where(np.isin(self._pool["id"], list(self._favoured)), 0, _HANDICAP_OF_OTHER)
        mean = _cap_slowness(_TRUST_IN_ESTIMATE * (self._log_estimates - self._log_estimates[0]) + handicap)
        return Surrogate(mean, variance=float(self._covariance(0)[0]), capacity=_MOST_GUIDED)

    @cached_property
    def _columns(self) -> dict[str, NDArray[np.float32]]:
        pool, problem = self._pool, self._grid.problem
        tile_m, tile_n, split_k = (pool[size].clip(1) for size in ("tile_m", "tile_n", "split_k"))
        blocks = np.ceil(problem.m / tile_m) * np.ceil(problem.n / tile_n) * split_k
        sizes = {"log_m": tile_m, "log_n": tile_n, "log_split": split_k, "log_blocks": blocks}
        columns = {name: np.log(size) for name, size in sizes.items()} | {"guess": self._log_estimates}
        return {name: values.astype(np.float32) for name, values in columns.items()} | {
            field: pool[field].astype(np.float32) for field in CONFIG_FIELDS
        }

    def _covariance(self, position: int) -> NDArray[np.float32]:
        """The covariance of one member's error with every member's: a sum of effects that they share."""
        columns = self._columns
        same = {field: columns[field] == columns[field][position] for field in CONFIG_FIELDS}

        def near(reach: float, *names: str) -> NDArray[np.float32]:
            distance = sum(np.square(columns[name] - columns[name][position]) for name in names)
            return np.asarray(np.exp(distance * np.float32(-0.5 / reach**2)))

        shape = near(0.35, "log_m", "log_n", "log_split")
        layout = same["tile"] & same["split_k"] & same["stages"] & same["reduction"]
        cluster = same["cluster"] & same["swizzle"]
        effects = (  # each with its typical size, as a share of the time
            (0.05, near(0.15, "guess")),
            (0.04, shape),
            (0.03, near(0.2, "log_blocks") * same["split_k"]),
            (0.02, same["split_k"]),
            (0.02, layout),
            (0.02, cluster),
            (0.02, cluster * shape),
            (0.015, cluster & layout),
            (0.015, same["custom"]),
            (0.015, same["custom"] & layout),
            (0.012, same["custom"] & layout & cluster),
        )
        shared = sum(np.float32(size**2) * effect for size, effect in effects) + np.float32(
            _ALGORITHM_EFFECT**2
        )
        return np.asarray(shared * same["id"], np.float32)


def _layouts_of(rows: Rows, algorithm_id: int) -> NDArray[np.int32]:
    own = rows[rows["id"] == algorithm_id]
    return np.asarray(own["tile"] * 1024 + own["split_k"])


def _cap_slowness(log_ratio: NDArray[np.floating]) -> NDArray[np.floating]:
    """Cap how slow a loser looks. Large values would drown the small differences among the best."""
    return np.where(log_ratio > 0, _WORST_LOG_RATIO * np.tanh(log_ratio / _WORST_LOG_RATIO), log_ratio)
