"""Steps that repeat one of PyTorch's block-scaled or grouped operators, on weights that are never cached."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

_COLD_BYTES, _MOST_WEIGHTS, _ROUTINGS = 512 << 20, 64, 8
_FP8, _BLOCK = torch.float8_e4m3fn, 128

Calls = list[Callable[[], Tensor]]


def block_scales(rows: int, k: int, out_features: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """Of the activations and of the transposed weight, as `torch._scaled_mm` takes them."""
    blocks, row_blocks = math.ceil(k / _BLOCK), math.ceil(out_features / _BLOCK)
    padded = torch.ones(row_blocks, blocks + -blocks % 4, device=device)
    return torch.ones(blocks, rows, device=device).T, padded[:, :blocks].T


@dataclass(frozen=True)
class BlockScaled:
    out_features: int
    tokens: int
    k: int

    def __str__(self) -> str:
        return f"block {self.out_features}x{self.tokens}x{self.k}"

    def calls(self) -> Calls:
        x = _random(self.tokens, self.k).to(_FP8)
        copies = min(_MOST_WEIGHTS, math.ceil(_COLD_BYTES / (self.out_features * self.k)))
        return [
            partial(
                torch._scaled_mm,
                x,
                _random(self.out_features, self.k).to(_FP8).T,
                *block_scales(self.tokens, self.k, self.out_features, x.device),
                out_dtype=torch.bfloat16,
            )
            for _ in range(copies)
        ]


@dataclass(frozen=True)
class Grouped:
    name: str
    experts: int
    top: int  # experts for each token
    out_features: int
    k: int
    tokens: int
    form: str = ""  # "fp8" has row scales, and with "NN" a weight is stored as K by its outputs

    def __str__(self) -> str:
        return " ".join(filter(None, ("grouped", self.name, self.form, f"tokens={self.tokens}")))

    def calls(self) -> Calls:
        x, operator = _random(self.tokens * self.top, self.k), torch._grouped_mm
        weights = [_random(self.experts, self.out_features, self.k).mT for _ in range(4)]
        if self.form == "NN":
            weights = [each.contiguous() for each in weights]
        if self.form == "fp8":
            x, weights = x.to(_FP8), [each.to(_FP8) for each in weights]
            of_rows, of_weights = (
                torch.ones(len(x)).cuda(),
                torch.ones(self.experts, self.out_features).cuda(),
            )
            scales = {"scale_a": of_rows, "scale_b": of_weights, "out_dtype": torch.bfloat16}
            operator = partial(torch._scaled_grouped_mm, **scales)
        routings = [self._offsets() for _ in range(_ROUTINGS)]
        return [partial(operator, x, weight, offs=each) for each, weight in zip(routings, cycle(weights))]

    def _offsets(self) -> Tensor:
        """Each token picks by random scores that favour the first experts. The tuner draws otherwise."""
        scores = torch.rand(self.tokens, self.experts) * torch.linspace(1, 0.8, self.experts)
        counts = torch.bincount(scores.topk(self.top).indices.flatten(), minlength=self.experts)
        return counts.cumsum(0).int().cuda()


def _random(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16, device="cuda")


DEVELOPED_ON = (
    *(BlockScaled(2176, 16, 7168), BlockScaled(3072, 64, 1536), BlockScaled(7168, 32, 2048)),
    *(BlockScaled(4608, 128, 7168), BlockScaled(7168, 8, 2560), BlockScaled(7168, 200, 2048)),
    *(BlockScaled(6144, 48, 4096), BlockScaled(4096, 1024, 4096)),
    *(Grouped("qwen3-30b up", 128, 8, 1536, 2048, tokens) for tokens in (1, 16, 128, 2048)),
    *(Grouped("qwen3-30b down", 128, 8, 2048, 768, tokens) for tokens in (1, 16, 128, 2048)),
    *(Grouped("mixtral tp4 up", 8, 2, 7168, 4096, tokens) for tokens in (4, 64, 1024)),
    *(Grouped("gpt-oss-20b up", 32, 4, 5760, 2880, tokens) for tokens in (2, 32, 512)),
)
# The grouped ones' rows are mostly just above a power of two, and so far from the count that is tuned.
HELD_OUT = (
    *(BlockScaled(10240, 12, 5120), BlockScaled(5120, 100, 8192), BlockScaled(576, 24, 7168)),
    BlockScaled(2560, 4, 9728),
    *(Grouped("deepseek-v2-lite up", 64, 6, 2816, 2048, tokens) for tokens in (3, 90, 700)),
    *(Grouped("qwen3-next down", 512, 10, 2048, 512, tokens) for tokens in (7, 420)),
    Grouped("olmoe up", 64, 8, 2048, 2048, 33, "NN"),
    *(Grouped("glm-4.5-air down", 128, 8, 4096, 1408, tokens, "fp8") for tokens in (5, 270)),
)
