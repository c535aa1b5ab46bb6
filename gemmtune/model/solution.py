"""One way for a library to compute a problem."""

from collections.abc import Hashable

from pydantic import Field

from gemmtune.model.value import BigCount, Count, Text, Value


class Config(Value):
    """The nine CUBLASLT_ALGO_CONFIG_* values, from which cuBLASLt rebuilds an algorithm."""

    id: Count
    tile: Count = 0
    split_k: int = Field(
        default=1, ge=-(2**31), lt=2**31, description="Negative: the kernel divides K itself."
    )
    reduction: Count = 0
    swizzle: Count = 0
    custom: Count = 0
    stages: Count = 0
    inner_shape: Count = 0
    cluster: Count = 0


class Solution(Value):
    """Meaningful on one target only. The CPU backend has neither index nor config: its name says it all."""

    index: int | None = Field(
        default=None, ge=-(2**31), lt=2**31, description="hipBLASLt; 0 is a legal index."
    )
    config: Config | None = Field(default=None, description="cuBLASLt.")
    name: Text = ""
    workspace_bytes: BigCount = 0
    lossy_reduction: bool = Field(default=False, description="Split-K sums in low precision or with atomics.")

    @property
    def kernel(self) -> Hashable:
        """Equal for solutions that launch the same code, whatever their workspace. Twins share a name."""
        return self.config or self.name or self.index

    def __str__(self) -> str:
        return self.name if self.index is None else f"index {self.index}"
