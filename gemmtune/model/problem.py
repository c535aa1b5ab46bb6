"""One matrix product, and the key under which its results are stored."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import BeforeValidator, Field, model_validator

from gemmtune.model.dtypes import ITEM_BYTES, DType, SpelledComputeType, SpelledDType, is_fp8
from gemmtune.model.groups import busy_groups, row_range
from gemmtune.model.matrix import Matrix, fields_from_strides
from gemmtune.model.operands import matrices_of
from gemmtune.model.scales import BLOCK_MODES, ScaleMode
from gemmtune.model.value import INT64_MAX, BigCount, Count, Value, optional, refuse

KEY_VERSION = 1
# No kernel asks for more than this, so larger alignments share a key.
KERNEL_ALIGNMENT_BYTES = 16

_TRANSPOSES = {"n": "N", "t": "T", "c": "T"}  # without complex types, conjugating changes nothing
Transpose = Annotated[Literal["N", "T"], BeforeValidator(lambda op: _TRANSPOSES.get(str(op).lower(), op))]
Epilogue = Literal["none", "bias", "relu", "relu_bias", "gelu", "gelu_bias"]


def _derived(description: str) -> Any:
    """A field whose default depends on the others; `Problem._complete` fills it in."""
    return Field(default_factory=lambda: None, description=description)


class Problem(Value):
    """D = epilogue(alpha * op(A) * op(B) + beta * C) in column-major BLAS terms: D is m x n."""

    m: Count
    n: Count
    k: Count
    dtype: SpelledDType | None = Field(
        default=None,
        exclude=True,
        repr=False,
        description="Shorthand for the four types. With fp8, C and D are bf16; with i8, they are i32.",
    )
    a_type: SpelledDType = _derived("Default: dtype.")
    b_type: SpelledDType = _derived("Default: dtype, or a_type.")
    c_type: SpelledDType = _derived("Default: d_type, or bf16 if that is fp8.")
    d_type: SpelledDType = _derived("Default: c_type, or what dtype implies.")
    compute_type: SpelledComputeType = _derived("Default: f64 for f64, i32 for i8, otherwise f32.")
    trans_a: Transpose = "N"
    trans_b: Transpose = "N"
    lda: BigCount = _derived("Default: packed.")
    ldb: BigCount = _derived("Default: packed.")
    ldc: BigCount = _derived("Default: ldd, or packed.")
    ldd: BigCount = _derived("Default: ldc, or packed.")
    batch: Count = 1
    batch_mode: Literal["strided", "pointer_array"] = "strided"
    groups: Count = optional(0, "A holds this many weights, among which `offsets` divide the n columns.")
    stride_a: BigCount = _derived("Elements between batch entries or groups; 0 broadcasts. Default: packed.")
    stride_b: BigCount = _derived("As stride_a.")
    stride_c: BigCount = _derived("Default: stride_d, or packed.")
    stride_d: BigCount = _derived("Default: stride_c, or packed.")
    alpha: float = 1.0
    beta: float = 0.0
    in_place: bool = Field(default=False, description="C and D are the same memory.")
    alignment: Count = Field(default=256, description="Bytes to which all operand pointers are aligned.")
    epilogue: Epilogue = "none"
    bias_type: SpelledDType | None = Field(default=None, description="Default with a bias: c_type.")
    scale_a: ScaleMode = _derived(
        "`row` is one f32 for each of D's m rows, `block` one for each 128 of K in such a row, and `block2d` "
        "one for each 128 by 128. Default: scalar for fp8."
    )
    scale_b: ScaleMode = _derived("As scale_a, for D's n columns.")
    reduction: Literal["default", "precise", "any"] = Field(
        default="default",
        description="Low-precision or atomic split-K sums: if the default has them, never, or freely.",
    )

    @classmethod
    def linear(
        cls,
        tokens: int,
        in_features: int,
        out_features: int,
        dtype: object,
        *,
        bias: bool = False,
        **more: Any,
    ) -> Self:
        """The row-major layer y[tokens, out] = x[tokens, in] @ W[out, in].T; the weight is A."""
        layer = {"m": out_features, "n": tokens, "k": in_features, "trans_a": "T", "dtype": dtype}
        return cls.model_validate({**layer, "epilogue": "bias" if bias else "none", **more})

    @classmethod
    def from_strides(
        cls,
        a_shape: Sequence[int],
        a_strides: Sequence[int],
        b_shape: Sequence[int],
        b_strides: Sequence[int],
        dtype: object,
        *,
        out_strides: Sequence[int] | None = None,
        **more: Any,
    ) -> Self:
        """The row-major `a @ b`, with strides in elements. The problem's A is `b`, and its B is `a`."""
        layout = fields_from_strides((a_shape, a_strides), (b_shape, b_strides), out_strides)
        return cls.model_validate({**layout, "dtype": dtype, **more})

    def replace(self, **changes: Any) -> Self:
        """A validated copy. A field set to None takes its default again."""
        return self.model_validate({**self.model_dump(), **changes})

    def with_n(self, n: int) -> Self:
        """The same layer at another token count: packed distances stay packed, padded ones are kept."""
        changes: dict[str, Any] = {"n": n}
        if self.trans_b == "T" and (self.b.ld == self.n or self.ldb < n):
            changes["ldb"] = None
        for name, matrix in (("b", self.b), ("c", self.c), ("d", self.d)):
            if matrix.cols == 1:
                changes[f"ld{name}"] = None
            if self.batch == 1 or matrix.stride == matrix.ld * matrix.cols:
                changes[f"stride_{name}"] = None
        return self.replace(**changes)

    def as_tuned(self) -> Self:
        """What is timed for this key. A grouped problem is tuned at the most rows of its range."""
        return self.with_n(row_range(self.n)[1]) if self.groups else self

    def allows_lossy(self, default_is_lossy: bool) -> bool:
        """Whether a solution may sum split K in low precision or with atomics."""
        return self.reduction == "any" or (self.reduction == "default" and default_is_lossy)

    @property
    def a(self) -> Matrix:
        rows, cols = (self.m, self.k) if self.trans_a == "N" else (self.k, self.m)
        matrix = self._matrix(self.a_type, rows, cols, self.lda, self.stride_a)
        return matrix._replace(stride=self.stride_a, batch=self.groups) if self.groups > 1 else matrix

    @property
    def b(self) -> Matrix:
        rows, cols = (self.k, self.n) if self.trans_b == "N" else (self.n, self.k)
        return self._matrix(self.b_type, rows, cols, self.ldb, self.stride_b)

    @property
    def c(self) -> Matrix:
        """With beta 0 nothing reads C, so it is described to the library as lying like D."""
        ld, stride = (self.ldc, self.stride_c) if self.beta else (self.ldd, self.stride_d)
        return self._matrix(self.c_type, self.m, self.n, ld, stride)

    @property
    def d(self) -> Matrix:
        return self._matrix(self.d_type, self.m, self.n, self.ldd, self.stride_d)

    @property
    def matrix_types(self) -> tuple[DType, DType, DType, DType]:
        return self.a_type, self.b_type, self.c_type, self.d_type

    @property
    def has_bias(self) -> bool:
        return self.epilogue.endswith("bias")

    @property
    def has_block_scales(self) -> bool:
        return self.scale_a in BLOCK_MODES

    @property
    def may_lack_lt_kernel(self) -> bool:
        """Whether it is of a kind that is tuned and run even where the Lt library has no kernel for it."""
        return bool(self.groups) or self.has_block_scales

    @property
    def uses_pointer_arrays(self) -> bool:
        return self.batch_mode == "pointer_array" and self.batch > 1

    @property
    def is_empty(self) -> bool:
        """Nothing is multiplied, so there is nothing to tune."""
        return not self.flops

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    @property
    def traffic_bytes(self) -> int:
        """The least that must cross the memory bus: each matrix once."""
        others = (matrix.data_bytes for name, matrix in matrices_of(self).items() if name != "a")
        return self.read_bytes_of_a + sum(others)

    @property
    def read_bytes_of_a(self) -> int:
        """A group that gets no rows is not read."""
        share = busy_groups(self.groups, self.n) / self.groups if self.groups and self.stride_a else 1
        return round(self.a.data_bytes * share)

    @property
    def key(self) -> str:
        """Equal for problems that the same kernels serve equally well, however they were spelled."""
        return f"v{KEY_VERSION} {self}"

    @property
    def family(self) -> str:
        """Equal for problems that differ only in n and in how their operands lie in memory."""
        sizes = f"{self.m}x*x{self.k}" + (f" batch={self.batch}" if self.batch != 1 else "")
        return " ".join([f"v{KEY_VERSION}", self._kind(), sizes, *self._options()])

    def __str__(self) -> str:
        # This text is the stored key: a change to it needs a new KEY_VERSION and a migration.
        n = "..".join(map(str, dict.fromkeys(row_range(self.n)))) if self.groups else self.n
        words = [self._kind(), f"{self.m}x{n}x{self.k}"]
        if self.batch != 1:
            words.append(f"batch={self.batch}")
        for name, matrix in (("a", self.a), ("b", self.b), *[("c", self.c)] * bool(self.beta), ("d", self.d)):
            if matrix.ld != matrix.rows:
                words.append(f"ld{name}={matrix.ld}")
            if matrix.batch > 1 and matrix.stride != matrix.ld * matrix.cols:
                words.append(f"stride_{name}={matrix.stride}")
        return " ".join(words + self._options())

    def _kind(self) -> str:
        types = (self.a_type, self.b_type, self.c_type, self.d_type)
        output = _usual_output(self.a_type)
        usual = types == (self.a_type, self.a_type, output, output)
        return f"{self.a_type if usual else ','.join(types)} {self.trans_a}{self.trans_b}"

    def _options(self) -> list[str]:
        scales = (self.scale_a, self.scale_b)
        options = (
            self.groups != 0 and f"groups={self.groups}",
            self.compute_type != _usual_compute(self.a_type) and f"compute={self.compute_type}",
            self.uses_pointer_arrays and "pointer_array",
            self.alpha != 1 and "alpha",
            self.beta != 0 and ("beta,in_place" if self.in_place else "beta"),
            self.alignment < KERNEL_ALIGNMENT_BYTES and f"align={self.alignment}",
            self.epilogue != "none" and self.epilogue,
            self.has_bias and self.bias_type != self.c_type and f"bias_type={self.bias_type}",
            scales != (_usual_scale(self.a_type), _usual_scale(self.b_type)) and f"scales={','.join(scales)}",
            self.reduction != "default" and f"reduction={self.reduction}",
        )
        return [option for option in options if option]

    def _matrix(self, dtype: DType, rows: int, cols: int, ld: int, stride: int) -> Matrix:
        # An unused ld or stride, as with one column, becomes the packed one, which every library accepts.
        ld = ld if cols > 1 else rows
        if self.batch == 1 or self.batch_mode == "pointer_array":
            stride = ld * cols
        return Matrix(dtype, rows, cols, ld, stride, self.batch)

    @model_validator(mode="before")
    @classmethod
    def _drop_extras(cls, data: Any) -> Any:
        """A null takes the default. `calls` is passed over, so a workload's line reads as a problem."""
        if isinstance(data, dict) and ("calls" in data or None in data.values()):
            return {name: value for name, value in data.items() if value is not None and name != "calls"}
        return data

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _fill_types(self.__dict__)
        _fill_layout(self.__dict__)
        self._check_layout()
        self._check_arithmetic()
        self._check_block_scales()
        self._check_groups()
        return self

    def _check_layout(self) -> None:
        for name, matrix in (("a", self.a), ("b", self.b), ("d", self.d), ("c", self.c)):
            if matrix.span and matrix.ld < matrix.rows:
                # Where one of ldc and ldd was copied from the other, blame the one that was given.
                given = "ldc" if name == "d" and "ldd" not in self.model_fields_set else f"ld{name}"
                self._refuse(
                    given, f"is {matrix.ld}, below the {matrix.rows} rows of {name.upper()} as stored"
                )
            if matrix.span_bytes > INT64_MAX or getattr(self, f"stride_{name}") > INT64_MAX:
                fields = ("m", "n", "k", "batch", "groups", f"ld{name}", f"stride_{name}")
                largest = max(
                    (f for f in fields if f in self.model_fields_set), key=lambda f: getattr(self, f)
                )
                self._refuse(largest, f"makes the size of {name.upper()} overflow 64 bits")
        if self.d.overlaps_itself:
            given = "stride_d" if "stride_d" in self.model_fields_set else "stride_c"
            self._refuse(given, f"is {self.stride_d}, so the outputs of the batch overlap")
        if self.in_place and self.beta and self.c != self.d:
            self._refuse("in_place", "needs C and D to have the same type, leading dimension and stride")
        widest = max(ITEM_BYTES[dtype] for dtype in (self.a_type, self.b_type, self.c_type, self.d_type))
        if self.alignment < widest or self.alignment & (self.alignment - 1):
            self._refuse("alignment", f"must be a power of two, at least the {widest} bytes of an element")

    def _check_arithmetic(self) -> None:
        if self.compute_type == "tf32" and (self.a_type, self.b_type) != ("f32", "f32"):
            self._refuse("compute_type", "tf32 needs f32 inputs")
        for name in ("alpha", "beta"):
            if self.compute_type == "i32" and getattr(self, name) % 1:
                self._refuse(name, "must be a whole number when compute_type is i32")

    def _check_block_scales(self) -> None:
        if not {self.scale_a, self.scale_b} & set(BLOCK_MODES):
            return
        for name, dtype in (("scale_a", self.a_type), ("scale_b", self.b_type)):
            if not is_fp8(dtype):
                self._refuse(name, f"block scales need fp8 inputs, not {dtype}")
            if getattr(self, name) not in BLOCK_MODES:
                self._refuse(name, "must be block or block2d too, as the other operand has block scales")
        if self.batch != 1:
            self._refuse("batch", "must be 1 with block scales")

    def _check_groups(self) -> None:
        plain = {"batch": 1, "trans_b": "N", "beta": 0, "epilogue": "none"}
        for name, value in plain.items() if self.groups else ():
            if getattr(self, name) != value:
                self._refuse(name, f"must be {value} in a grouped problem")
        if self.groups and self.scale_b == "block2d":
            self._refuse("scale_b", "must be block in a grouped problem, as a group can start at any row")

    def _refuse(self, field: str, why: str) -> NoReturn:
        refuse("Problem", field, getattr(self, field), why)


def epilogue_of(activation: str | None, *, has_bias: bool) -> str:
    return "_".join(filter(None, (activation, "bias" if has_bias else None))) or "none"


def _usual_output(dtype: DType) -> DType:
    return "bf16" if is_fp8(dtype) else "i32" if dtype == "i8" else dtype


def _usual_compute(dtype: DType) -> str:
    return "f64" if dtype == "f64" else "i32" if dtype in ("i8", "i32") else "f32"


def _usual_scale(dtype: DType) -> ScaleMode:
    return "scalar" if is_fp8(dtype) else "none"


def _default(fields: dict[str, Any], name: str, value: Any) -> None:
    if fields[name] is None:
        fields[name] = value


def _fill_types(fields: dict[str, Any]) -> None:
    dtype = fields["dtype"] or fields["a_type"]
    if dtype is None:
        refuse("Problem", "dtype", None, "is required, for example bf16 (or give a_type)")
    _default(fields, "a_type", dtype)
    _default(fields, "b_type", dtype)
    _default(fields, "d_type", fields["c_type"] or _usual_output(dtype))
    _default(fields, "c_type", "bf16" if is_fp8(fields["d_type"]) else fields["d_type"])
    _default(fields, "compute_type", _usual_compute(fields["a_type"]))
    _default(fields, "scale_a", _usual_scale(fields["a_type"]))
    _default(fields, "scale_b", _usual_scale(fields["b_type"]))
    if fields["epilogue"].endswith("bias"):
        _default(fields, "bias_type", fields["c_type"])
    fields["dtype"] = fields["a_type"]  # so that a problem given by dtype equals one given by its four types


def _fill_layout(fields: dict[str, Any]) -> None:
    m, n, k = fields["m"], fields["n"], fields["k"]
    for name, (rows, cols) in (
        ("a", (m, k) if fields["trans_a"] == "N" else (k, m)),
        ("b", (k, n) if fields["trans_b"] == "N" else (n, k)),
    ):
        _default(fields, f"ld{name}", rows)
        _default(fields, f"stride_{name}", fields[f"ld{name}"] * cols if cols > 1 else rows)
    _default(fields, "ldd", m if fields["ldc"] is None else fields["ldc"])
    _default(fields, "ldc", fields["ldd"])
    alike = fields["ldc"] == fields["ldd"]
    # C and D take each other's stride, unless it is 0: C may be broadcast, but D may not.
    for name, twin in (("d", "c"), ("c", "d")):
        packed = fields[f"ld{name}"] * n if n > 1 else m
        _default(fields, f"stride_{name}", (alike and fields[f"stride_{twin}"]) or packed)
