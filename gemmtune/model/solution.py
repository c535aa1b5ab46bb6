"""One way for a library to compute a problem."""

from collections.abc import Hashable

from pydantic import Field

from gemmtune.model.value import BigCount, Count, Label, Text, Value, optional

# The provider that every target has: hipBLASLt, cuBLASLt, or the CPU backend in their place.
LT = "lt"
REPACK, ROCBLAS, TRITON = "repack", "rocblas", "triton"
PROVIDER_NAMES = (LT, REPACK, ROCBLAS, TRITON)


class ProviderBuild(Value):
    """A provider and its version, which decides its kernels. `lt` needs none: the target names its build."""

    name: Label
    version: Label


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

    provider: Label = optional(LT, "Whose kernel it is. `lt` is the target's own library.")
    index: int | None = Field(
        default=None, ge=-(2**31), lt=2**31, description="hipBLASLt; 0 is a legal index."
    )
    config: Config | None = Field(default=None, description="cuBLASLt.")
    name: Text = ""
    workspace_bytes: BigCount = 0
    lossy_reduction: bool = Field(default=False, description="Split-K sums in low precision or with atomics.")

    @property
    def kernel(self) -> Hashable:
        """Equal for solutions that launch the same code, whatever their workspace.

        hipBLASLt can list one kernel under several indices, so a name counts before an index.
        """
        if self.provider == LT:
            return self.config or self.name or self.index
        return self.provider, self.name or self.config or self.index

    def matches(self, other: "Solution") -> bool:
        """Whether both are the same kernel, also where one is from a file that has an index and no name.

        Each library ignores the others' fields, so adding one must not hide a kernel from its quarantine.
        """
        if self.provider != other.provider:
            return False
        if self.name and other.name:
            return self.name == other.name or self.kernel == other.kernel
        return self.kernel == other.kernel or (self.index is not None and self.index == other.index)

    def __str__(self) -> str:
        return self.name if self.index is None else f"index {self.index}"


# Stands in `Result.solution` where the Lt library cannot compute the problem. It never runs.
NO_LT_KERNEL = Solution(name="none")
