"""The kinds of fp8 scales, and how each table of them lies in memory. The layouts are cuBLASLt's."""

from typing import Literal

from gemmtune.model.matrix import Matrix

ScaleMode = Literal["none", "scalar", "row", "block", "block2d"]

BLOCK_MODES = ("block", "block2d")
# Of A and B, that is of the weight and the activations, in DeepSeek's scheme and all that follow it.
USUAL_BLOCK_PAIR: tuple[ScaleMode, ScaleMode] = ("block2d", "block")
# Their numbers in `torch.nn.functional.ScalingType`
PYTORCH_RECIPES: dict[ScaleMode, int] = {"scalar": 0, "row": 1, "block": 4, "block2d": 5}
SCALE_BLOCK = 128  # elements along K, and for `block2d` also rows
_LD_MULTIPLE = 4


def scale_table(mode: ScaleMode, rows: int, k: int, tables: int = 1) -> Matrix | None:
    """For an operand of `rows` by K. A grouped weight has one table for each group, one after another.

    With `block`, the rows' scales for one block of K are contiguous. With `block2d`, the scales along K are,
    and each run of them is padded to a multiple of 4.
    """
    if mode == "none":
        return None
    blocks = _blocks(k)
    run, runs = {
        "scalar": (1, 1),
        "row": (rows, 1),
        "block": (rows, blocks),
        "block2d": (blocks + -blocks % _LD_MULTIPLE, _blocks(rows)),
    }[mode]
    return Matrix("f32", rows=run, cols=runs, ld=run, stride=run * runs, batch=tables)


def _blocks(length: int) -> int:
    return -(-length // SCALE_BLOCK)
