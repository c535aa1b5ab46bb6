"""The problems that the tuner is measured on, named `dtype_TATB_m_n_k`."""

import json
from collections.abc import Sequence
from pathlib import Path

from gemmtune.model import Config, Problem, Solution

RECORDINGS = Path(__file__).parent / "recordings" / "h100"

# The search was never developed against these. The first group's sizes are from Baidu's DeepBench.
_HELD_OUT = """
    f16_NN_2048_32_2048 f16_NN_2560_7000_2560 f16_TN_4096_16_4096 f16_NN_5124_9124_1760 f16_NN_35_8457_2560
    f16_TN_7680_64_2560 f16_NT_3072_7435_1024 f16_NN_512_8_500000 f16_TN_8448_32_2816 f16_NN_3072_1500_128
    f16_NT_1024_32_512 f32_NN_1024_700_512 f32_TN_1760_64_1760 f32_NN_7680_4_2560

    bf16_TN_28672_7_4096 bf16_TN_4096_77_4096 bf16_TN_6144_333_4096 bf16_TN_128256_3_4096
    bf16_TN_1280_24_5120 bf16_TN_5120_45_1024 bf16_TN_6400_131_5120 bf16_TN_5120_9_3200 bf16_TN_18992_17_5120
    bf16_TN_576_96_7168 bf16_TN_1536_250_7168 bf16_TN_3072_1576_768 f16_TN_768_384_3072 f16_TN_30522_128_768
    bf16_TN_2880_61_4096 f8_TN_6144_48_4096 f8_TN_7168_1024_8192
    bf16_TT_1024_520_4096 f16_TT_2000_72_1000

    bf16_TN_14336_8192_4096 bf16_NN_4096_8192_14336 bf16_NT_4096_14336_8192 bf16_NT_768_3072_12608
"""
# Unaligned sizes and outputs of few tiles, for which the library has no good kernel.
_AWKWARD = """
    f16_TN_50257_64_768 bf16_TN_32003_8_4096 bf16_TN_28996_256_1024 bf16_TN_1280_576_3420
    bf16_TN_2048_128_2731 bf16_NN_999_64_2048 bf16_TN_256_48_7168 bf16_TN_128_8_2048 bf16_TN_32_16_2880
    bf16_TN_512_24_4096
"""
# More of that kind, which nothing was developed against.
_AWKWARD_HELD_OUT = (
    "f16_TN_51865_5_1024",  # Whisper medium's head, for five beams
    "bf16_TN_92553_16_2048",  # InternVL2-2B's head
    "f16_TN_50265_4096_768",  # RoBERTa's head, for 8 x 512 tokens
    "bf16_TN_21843_32_768",  # ViT's classifier for ImageNet-21k
    "bf16_TN_2730_257_1024",  # EVA-02 large's projection up, for one image
    "bf16_TN_1024_1028_2730",  # its projection down, for four
    "bf16_NN_768_512_50257",  # GPT-2's head: the gradient of its input
    "bf16_NT_1280_3420_2304",  # Qwen2.5-VL's vision MLP: the gradient of a weight
    "bf16_TN_8_64_4096",  # Mixtral's router
    "bf16_TN_60_200_2048",  # Qwen1.5-MoE's router
    "bf16_TN_16_40_5120",  # a LoRA adapter of rank 16
    "bf16_NT_4096_8_2048",  # one of rank 8: the gradient of its weight
)


def names_in(group: str) -> Sequence[str]:
    """The problems of a group. Any other text is the name of one problem."""
    groups: dict[str, Sequence[str]] = {
        "recorded": list(recorded_best()),
        "held-out": _HELD_OUT.split(),
        "awkward": _AWKWARD.split(),
        "awkward-held-out": _AWKWARD_HELD_OUT,
    }
    return groups.get(group, [group])


def parse_name(name: str) -> Problem:
    dtype, trans, m, n, k = name.split("_")
    return Problem.model_validate(
        {"dtype": dtype, "trans_a": trans[0], "trans_b": trans[1], "m": m, "n": n, "k": k}
    )


def recorded_best() -> dict[str, list[Solution]]:
    """The 16 fastest configurations of each recorded problem, from an exhaustive search on an H100."""
    rows = json.loads((RECORDINGS / "best.json").read_text())
    return {name: [Solution(config=to_config(values)) for values in best] for name, best in rows.items()}


def to_config(values: Sequence[int]) -> Config:
    return Config(**dict(zip(Config.model_fields, values, strict=True)))
