"""What the real library answered on an H100, read from `benchmarks/recordings/h100`."""

import csv
import lzma
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

_FOLDER = Path(__file__).parents[3] / "benchmarks" / "recordings" / "h100"
UNALIGNED = "f16_TN_50257_64_768"
# By input type. A problem that was not recorded borrows the first of its type, and other types borrow f16's.
NAMES = {
    "bf16": ("bf16_TN_4096_1100_4096", "bf16_TN_2304_197_768"),
    "f8": ("f8_TN_8192_16_3584",),
    "f16": (UNALIGNED,),
}
# These accept every cluster shape and ignore it. Only eleven shapes were recorded.
IGNORE_CLUSTERS = range(16, 25)


class Config(NamedTuple):
    """In the order of the recordings' columns, and of cublasLtMatmulAlgoConfigAttributes_t."""

    id: int
    tile: int
    split_k: int
    reduction: int
    swizzle: int
    custom: int
    stages: int
    inner_shape: int
    cluster: int


class Row(NamedTuple):
    workspace_bytes: int
    readings_us: str

    @property
    def time_us(self):
        return median(map(float, self.readings_us.split()))


class Recording(NamedTuple):
    rows: dict[Config, Row]
    heuristic: list[Config]

    def find(self, config):
        if config.id in IGNORE_CLUSTERS and config not in self.rows:
            config = config._replace(cluster=0)
        return self.rows.get(config)

    @property
    def best_us(self):
        return min(row.time_us for row in self.rows.values())


@cache
def recording(name):
    rows, ranks = {}, {}
    with lzma.open(_FOLDER / f"{name}.csv.xz", "rt") as file:
        next(file)
        for cells in csv.reader(file):
            config = Config._make(map(int, cells[:9]))
            rows[config] = Row(int(cells[9]), cells[14])
            if cells[10] != "-1":
                ranks[config] = int(cells[10])
    return Recording(rows, sorted(ranks, key=ranks.get))


def recording_for(family, transposes, m, n, k):
    name = f"{family}_{transposes}_{m}_{n}_{k}"
    return recording(name if name in NAMES[family] else NAMES[family][0])


@cache
def algorithms(family):
    """For each algorithm's id, a Config of sorted lists: the values that each attribute was seen with."""
    by_id = defaultdict(list)
    for name in NAMES[family]:
        for config in recording(name).rows:
            by_id[config.id].append(config)
    return {
        algorithm_id: Config._make(sorted(set(column)) for column in zip(*configs, strict=True))
        for algorithm_id, configs in by_id.items()
    }


def alignment_bytes(algorithm_id):
    """Not recorded. We take it that an algorithm needs 16 bytes unless it ran with an odd number of rows."""
    return 1 if algorithm_id in algorithms("f16") else 16
