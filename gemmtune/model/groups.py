"""The rows of a grouped GEMM: which counts share a result, and how many groups they keep busy."""

from gemmtune.model.value import INT32_MAX


def row_range(rows: int) -> tuple[int, int]:
    """The fewest and the most rows that share a key with this count. A range ends at a power of two."""
    if rows <= 1:
        return rows, rows
    most = 1 << (rows - 1).bit_length()
    return most // 2 + 1, min(most, INT32_MAX)


def busy_groups(groups: int, rows: int) -> float:
    """How many groups get any row, on average, if each row picks its group at random."""
    return groups * (1 - (1 - 1 / groups) ** rows)
