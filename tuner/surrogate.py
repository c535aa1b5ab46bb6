"""A Gaussian process over a fixed pool, updated one observation at a time."""

import math

import numpy as np
from numpy.typing import NDArray

_NOISE = 0.007  # of one observation; values are logarithms of times, so this is 0.7%
_OPTIMISM = 3.0  # standard deviations


class Surrogate:
    """Predicts a value for each member of a pool. An update takes (pool size x observations so far) steps."""

    def __init__(self, mean: NDArray[np.floating], *, variance: float, capacity: int) -> None:
        self._mean = mean.astype(np.float32)
        self._variance = np.full(len(mean), variance, np.float32)
        self._taken = np.zeros(len(mean), np.float32)
        # A Cholesky factor, grown row by row. Row i is observation i's part in the variance of each member.
        self._explained = np.empty((capacity, len(mean)), np.float32)
        self.observations = 0

    def observe(self, position: int, value: float, covariance: NDArray[np.float32]) -> None:
        earlier = self._explained[: self.observations]
        spread = math.sqrt(max(self._variance[position], 0) + _NOISE**2)
        # einsum stays on one thread; BLAS would wake a pool that competes with the timing process.
        row = (covariance - np.einsum("i,ij->j", earlier[:, position].copy(), earlier)) / spread
        self._mean += row * ((value - self._mean[position]) / spread)
        self._variance -= row * row
        self._explained[self.observations] = row
        self.observations += 1

    def exclude(self, members: int | NDArray[np.bool_]) -> None:
        self._taken[members] = np.inf

    def take_most_promising(self) -> int:
        """The member with the lowest plausible value, never the same twice; -1 when none is left."""
        bound = self._mean - _OPTIMISM * np.sqrt(self._variance.clip(0)) + self._taken
        position = int(bound.argmin())
        if self._taken[position]:
            return -1
        self.exclude(position)
        return position
