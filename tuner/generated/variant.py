"""What a generated kernel is: a tiling, for a form of problem. A solution's name spells out both.

A name comes from a database or a service, so it is only ever parsed into these bounded values.
"""

import math
import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field

from gemmtune.errors import Unfit, Untunable
from gemmtune.model import ITEM_BYTES, DType, Matrix, Problem, Value
from gemmtune.model.operands import operands_of
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES, Epilogue
from gemmtune.model.scales import BLOCK_MODES, ScaleMode
from gemmtune.tuner.generated.parameters import FRAGMENT, INBOX_BARRIER_BYTES, INBOX_PADDING

_MOST_PARTS = 32
# A kernel reads all offsets at once, and is compiled for the least of these counts that holds them.
_GROUP_COUNTS = (0, 128, 512, 2048)
_LEAST_ASYNCHRONOUS_BYTES = 4
_INPUT_TYPES = ("f16", "bf16", "f8e4m3", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz")
_OUTPUT_TYPES = ("f16", "bf16", "f32")
# Offsets within a tile have 32 bits, and a grid's last dimension has 16.
_LARGEST_LD, _LARGEST_SIZE, _LARGEST_BATCH = 1 << 21, 1 << 28, 65_535
_NAME = re.compile(r"(\d+)x(\d+)x(\d+) (.*?) for (.*) by (\S+)")


def _power_of_two(value: int) -> int:
    if value & (value - 1):
        raise ValueError("must be a power of two")
    return value


PowerOfTwo = Annotated[int, AfterValidator(_power_of_two)]


class Tiling(Value):
    """How the work is divided. `first` is the operand that the tensor cores take as their first."""

    m: PowerOfTwo = Field(ge=1, le=256)
    n: PowerOfTwo = Field(ge=1, le=256)
    k: PowerOfTwo = Field(ge=32, le=4096)
    split: int = Field(default=1, ge=1, le=_MOST_PARTS)
    join: Literal["workspace", "cluster"] = Field(default="workspace", description="Where the parts meet.")
    stages: int = Field(ge=1, le=12)
    warps: PowerOfTwo = Field(default=4, ge=2, le=8)
    first: Literal["a", "b"] = "a"
    loads: Literal["plain", "tma", "loaders"] = "plain"
    streams: bool = Field(default=False, description="A is fetched early, and leaves the cache first.")

    @property
    def is_for_one_token(self) -> bool:
        return self.n == 1

    @property
    def has_loaders(self) -> bool:
        """Whether it is of the Hopper template, in which some warps only load."""
        return self.loads == "loaders"

    @property
    def uses_maps(self) -> bool:
        return self.loads != "plain"

    @property
    def sides(self) -> tuple[int, int]:
        """The first operand's and the second's."""
        return (self.m, self.n) if self.first == "a" else (self.n, self.m)

    @property
    def owners(self) -> int:
        """How many of a tile's parts write some of it."""
        return 1 << (self.split.bit_length() - 1) if self.join == "cluster" else 1

    @property
    def inbox_bytes(self) -> int:
        """The shared memory in which a part of a cluster receives the sums that it owns."""
        if self.join != "cluster":
            return 0
        if self.has_loaders:
            sums = self.sides[0] * max(FRAGMENT[1], self.sides[1] // self.owners)
        else:
            sums = (self.m + INBOX_PADDING) * self.n // self.owners
        return INBOX_BARRIER_BYTES + 4 * self.split * sums

    def tiles(self, problem: Problem) -> int:
        """With groups, the most that a routing can need: each group may leave a tile all but empty."""
        ends = min(problem.groups or 1, problem.n)
        return math.ceil(problem.m / self.m) * ((problem.n + ends * (self.n - 1)) // self.n)

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {_words(self, 'm', 'n', 'k')}"


class Form(Value):
    """All of a problem that a binary depends on. An `align` is the bytes that can be moved at once."""

    a: DType
    b: DType
    d: DType
    trans: Literal["NN", "NT", "TN", "TT"] = "TN"
    align_a: PowerOfTwo = Field(default=16, ge=1, le=16)
    align_b: PowerOfTwo = Field(default=16, ge=1, le=16)
    align_d: PowerOfTwo = Field(default=16, ge=1, le=16)
    is_batch: bool = False
    has_c: bool = False
    epilogue: Epilogue = "none"
    bias: DType | None = None
    scale_a: ScaleMode = "none"
    scale_b: ScaleMode = "none"
    most_groups: PowerOfTwo = Field(default=0, ge=0, le=_GROUP_COUNTS[-1])

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Raises Untunable if the template cannot compute the problem."""
        if why := _obstacle(problem):
            raise Untunable("no_solution", f"no generated kernel computes {problem}: {why}")
        outputs = (problem.d, problem.c) if problem.beta else (problem.d,)
        return cls.model_validate(
            {
                "a": problem.a_type,
                "b": problem.b_type,
                "d": problem.d_type,
                "trans": problem.trans_a + problem.trans_b,
                "align_a": _alignment_bytes(problem, problem.a),
                "align_b": _alignment_bytes(problem, problem.b),
                "align_d": min(_alignment_bytes(problem, each) for each in outputs),
                "is_batch": problem.batch > 1,
                "has_c": bool(problem.beta),
                "epilogue": problem.epilogue,
                "bias": problem.bias_type if problem.has_bias else None,
                "scale_a": problem.scale_a,
                "scale_b": problem.scale_b,
                "most_groups": next(count for count in _GROUP_COUNTS if count >= problem.groups),
            }
        )

    @property
    def has_block_scales(self) -> bool:
        return self.scale_a in BLOCK_MODES

    @property
    def inputs_are_aligned(self) -> bool:
        return self.align_a == self.align_b == KERNEL_ALIGNMENT_BYTES

    @property
    def is_aligned(self) -> bool:
        return self.inputs_are_aligned and self.align_d == KERNEL_ALIGNMENT_BYTES

    @property
    def a_is_unaligned(self) -> bool:
        """Too much so for asynchronous loads."""
        return self.align_a < _LEAST_ASYNCHRONOUS_BYTES

    @property
    def b_is_unaligned(self) -> bool:
        return self.align_b < _LEAST_ASYNCHRONOUS_BYTES

    def __str__(self) -> str:
        return _words(self)


class Variant(NamedTuple):
    """`build` is Triton's version and the template's digest."""

    tiling: Tiling
    form: Form
    build: str

    @classmethod
    def parse(cls, name: str) -> Self:
        """Raises Unfit."""
        try:
            if not (match := _NAME.fullmatch(name)):
                raise ValueError(name)
            sizes = dict(zip("mnk", match.groups(), strict=False))
            tiling, form = (dict(word.split("=") for word in words.split()) for words in match.group(4, 5))
            return cls(Tiling.model_validate(tiling | sizes), Form.model_validate(form), match[6])
        except ValueError as error:
            raise Unfit("unknown", f"{name[:200]!r} is no kernel of this release's template") from error

    def as_compiled(self) -> Self:
        """Parts that meet in the workspace are counted at run time, up to the next power of two."""
        if self.tiling.join == "cluster":
            return self
        most_parts = 1 << (self.tiling.split - 1).bit_length()
        return self._replace(tiling=self.tiling.model_copy(update={"split": most_parts}))

    def __str__(self) -> str:
        return f"{self.tiling} for {self.form} by {self.build}"


def _words(value: Value, *left_out: str) -> str:
    fields = value.model_dump(exclude_defaults=True, exclude=set(left_out))
    return " ".join(f"{name}={each}" for name, each in fields.items())


def _alignment_bytes(problem: Problem, matrix: Matrix) -> int:
    """What divides the start and the length of every column."""
    elements = math.gcd(matrix.rows, matrix.ld, matrix.stride)
    return math.gcd(KERNEL_ALIGNMENT_BYTES, problem.alignment, elements * ITEM_BYTES[matrix.dtype])


def _obstacle(problem: Problem) -> str | None:
    inputs, width_bytes = (problem.a_type, problem.b_type), ITEM_BYTES[problem.a_type]
    if not set(inputs) <= set(_INPUT_TYPES) or problem.compute_type != "f32":
        return "the inputs must be f16, bf16 or fp8, summed in f32"
    if width_bytes != ITEM_BYTES[problem.b_type] or (width_bytes > 1 and problem.a_type != problem.b_type):
        return "the inputs' types do not go together"
    others = (problem.d_type, problem.bias_type if problem.has_bias else problem.d_type)
    if not set(others) <= set(_OUTPUT_TYPES) or (problem.beta and problem.c_type != problem.d_type):
        return "D and the bias must be f16, bf16 or f32, and C of D's type"
    if problem.uses_pointer_arrays or problem.batch > _LARGEST_BATCH:
        return f"a batch must be strided, with at most {_LARGEST_BATCH:,} entries"
    if problem.groups > _GROUP_COUNTS[-1]:
        return f"it has over {_GROUP_COUNTS[-1]:,} groups"
    if any(
        each.layout.stride > _LARGEST_SIZE for each in operands_of(problem).values() if each.role == "scale"
    ):
        return f"a table has over {_LARGEST_SIZE:,} scales"
    if max(each.ld for each in (problem.a, problem.b, problem.c, problem.d)) > _LARGEST_LD:
        return f"a leading dimension is over {_LARGEST_LD:,}"
    if problem.is_empty or max(problem.m, problem.n, problem.k) > _LARGEST_SIZE:
        return f"its sizes must be from 1 to {_LARGEST_SIZE:,}"
    return None
