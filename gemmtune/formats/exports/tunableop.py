"""PyTorch's TunableOp results, which it looks up by exact text.

At a row that does not fit, PyTorch skips the GEMM without an error and leaves the output unwritten.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import ClassVar

from gemmtune.formats.exports.exporter import (
    ExportOptions,
    Lookup,
    MergedRow,
    NoRow,
    UsersFile,
    Workspace,
    parse_back,
)
from gemmtune.formats.exports.pytorch import (
    other_installed_release,
    pytorch_version,
    validators_for,
)
from gemmtune.formats.exports.pytorch_workspace import PytorchWorkspace
from gemmtune.formats.exports.rocblas_rows import RocblasRows, is_rocblas_row
from gemmtune.formats.exports.variants import with_epilogues, with_other_batch_strides, with_padded_columns
from gemmtune.formats.readers.tunableop import (
    CONFIG_WORDS,
    TYPE_NAMES,
    Row,
    parse_problem,
    parse_row,
    parse_solution,
    parse_validator,
)
from gemmtune.model import ITEM_BYTES, Problem, Result, Solution, Target
from gemmtune.model.checks import with_other_scalars
from gemmtune.model.dtypes import is_fp8
from gemmtune.model.solution import LT
from gemmtune.units import counted

# The fields of a problem that may vary under one key.
_NOT_IN_KEY = {
    "Gemm": ("alpha", "beta", "in_place"),
    "GemmStridedBatched": ("alpha", "beta", "in_place", "stride_a", "stride_b", "stride_c", "stride_d"),
    "GemmAndBias": ("alpha", "epilogue"),
    "ScaledGemm": (),
}
_NEVER_IN_KEY = ("alignment", "reduction")
_NOT_IN_KEY_BEFORE_2_7 = ("lda", "ldb", "ldc", "ldd")
_ARCHS_WITH_TF32 = ("gfx94", "gfx95")
# hipBLASLt's kernels use 32-bit offsets within a tile. They refuse a larger leading dimension than this,
# even for a matrix of one column, where it is never used.
_SAFE_LD_BYTES = 4 << 20


class TunableOp:
    falls_back: ClassVar[bool] = False

    def __init__(self, target: Target, options: ExportOptions) -> None:
        shown = [row for file in options.files for row in _rows(file)]
        self._on_rocm = target.backend == "hipblaslt"
        self.takes_only_listed = self._on_rocm
        self._has_tf32 = not self._on_rocm or target.arch.startswith(_ARCHS_WITH_TF32)
        self._validators = validators_for(target, options)
        self._version = pytorch_version(self._validators)
        # A fork of an older PyTorch may already use 2.7's keys and names, so the user's rows decide first.
        self._has_ld = self._version >= (2, 7) or any("_ld_" in row.params for row in shown)
        named = [row.solution for row in shown if row.solution and "Hipblaslt" in row.solution]
        self._names_trans = bool(re.search("_[NT]{2}_", named[0])) if named else not self._has_ld
        self._spellings = _spellings(row for row in shown if ("_ld_" in row.params) == self._has_ld)

        self._users_rows: dict[str, Row] = {}
        self._warnings: list[str] = []
        if options.ask_pytorch and (installed := other_installed_release(self._validators)):
            theirs = self._validators["PT_VERSION"]
            self._warnings.append(f"the file is for PyTorch {theirs}; the {installed} here would ignore it")
        if options.merge:
            self._keep_rows_of(options.merge)
        self.merged_rows = {key: _merged_row(row) for key, row in self._users_rows.items()}

        self._workspace = PytorchWorkspace(target, self._version, options)
        self.rocblas: RocblasRows | None = None
        if self._on_rocm:
            rocblas_bytes = options.workspace_up_to(self._workspace.rocblas_bytes())
            self.rocblas = RocblasRows(self._lookups, rocblas_bytes, self._validators["ROCBLAS_VERSION"])

    def lookups(self, problem: Problem) -> list[Lookup]:
        lookups = self._lookups(problem)
        if problem.a_type == "f64" and self._on_rocm and self._version < (2, 13):
            raise NoRow("no_key", "PyTorch is not known to take hipBLASLt's f64 kernels before 2.13")
        return lookups

    def _lookups(self, problem: Problem) -> list[Lookup]:
        kind = self._kind(problem)
        op, params = self._op(kind, problem), self._params(kind, problem)
        not_in_key = (*_NOT_IN_KEY[kind], *_NEVER_IN_KEY)
        if not self._has_ld:
            not_in_key += _NOT_IN_KEY_BEFORE_2_7 + ("epilogue", "bias_type") * (kind == "ScaledGemm")
        parsed = parse_back(lambda: parse_problem(op, params), problem, not_in_key)
        spellings = {f"{op},{params}": parsed, **self._spellings.get(parsed.key, {})}
        return [Lookup(key, plain_problem) for key, plain_problem in spellings.items()]

    def later_keys(self, problem: Problem) -> list[str]:
        return []

    def also_served(self, plain_problem: Problem) -> list[Problem]:
        served = [*with_other_scalars(plain_problem), *with_other_batch_strides(plain_problem)]
        if is_fp8(plain_problem.a_type):
            served += [] if self._has_ld else with_epilogues(plain_problem, "bias")
        elif plain_problem.has_bias:
            served += with_epilogues(plain_problem, "relu_bias", "gelu_bias")
        return served if self._has_ld else [*served, with_padded_columns(plain_problem, "abcd")]

    def workspace(self, problem: Problem) -> Workspace:
        return self._workspace.of(problem)

    def check_row(self, lookup: Lookup, solution: Solution) -> None:
        if self._on_rocm and _has_huge_unused_ld(lookup.plain_problem):
            raise NoRow("unfit", "PyTorch passes on a leading dimension so large that kernels refuse it")

    def warnings(self, rows: Mapping[str, Result]) -> list[str]:
        lt_solutions = (pick.solution for pick in rows.values() if not is_rocblas_row(pick))
        return [*self._warnings, *self._workspace.warnings(lt_solutions)]

    def render(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        choices = {key: _choice(row.solution, row.time_ms) for key, row in self._users_rows.items()}
        choices |= {
            key: _choice(self._solution_name(pick), pick.time_us / 1000) for key, pick in rows.items()
        }
        lines = [f"Validator,{key},{value}\n" for key, value in self._validators.items()]
        lines += [f"{key},{choice}\n" for key, choice in choices.items() if key not in removed]
        return "".join(lines)

    def _keep_rows_of(self, file: UsersFile) -> None:
        rows = list(_rows(file))
        validators = sum(map(bool, map(parse_validator, file.lines)))
        chosen = [row for row in rows if row.solution]
        if rows and not chosen and not validators:
            raise file.refusal("lists untuned GEMMs, which --like takes, and has no results to keep")
        if chosen and not validators:
            raise file.refusal("has results but no Validator lines, so their build is unknown")
        for row in chosen:
            self._users_rows.setdefault(_key(row), row)  # as in PyTorch, the first wins
        if useless := len(file.lines) - validators - len(chosen):
            self._warnings.append(f"dropped {counted(useless, 'line')} of {file.name} that chose no kernel")

    def _kind(self, problem: Problem) -> str:
        if problem.c != problem.d:
            raise NoRow("no_key", "PyTorch keeps C and D in one tensor, but here they differ")
        if not {problem.a_type, problem.b_type, problem.d_type, problem.bias_type or "f32"} <= set(
            TYPE_NAMES
        ):
            raise NoRow("no_key", "TunableOp does not cover integer GEMMs")
        if problem.compute_type == "tf32" and self._version < (2, 8):
            raise NoRow("no_key", "before 2.8 PyTorch does not tell TF32 from f32")
        if problem.compute_type == "tf32" and not self._has_tf32:
            raise NoRow("unfit", "this GPU runs TF32 with f32 kernels, which TunableOp refuses for it")
        if is_fp8(problem.a_type):
            if not self._on_rocm or self._version < (2, 4):
                raise NoRow("no_key", "this PyTorch takes no kernels for scaled GEMMs")
            return "ScaledGemm"
        if problem.batch > 1:
            return "GemmStridedBatched"
        if problem.has_bias and self._version < (2, 5):
            raise NoRow("no_key", "before 2.5 PyTorch has no op for a GEMM with a bias")
        return "GemmAndBias" if problem.has_bias else "Gemm"

    def _op(self, kind: str, problem: Problem) -> str:
        types = (
            (problem.a_type, problem.b_type, problem.d_type) if kind == "ScaledGemm" else (problem.a_type,)
        )
        names = "tf32" if problem.compute_type == "tf32" else "_".join(TYPE_NAMES[dtype] for dtype in types)
        return f"{kind}TunableOp_{names}_{problem.trans_a}{problem.trans_b}"

    def _params(self, kind: str, problem: Problem) -> str:
        params = f"{problem.trans_a}{problem.trans_b}_{problem.m}_{problem.n}_{problem.k}".lower()
        if kind == "GemmStridedBatched":
            params += f"_B_{problem.batch}"
        if not self._has_ld:
            return params
        params += f"_ld_{problem.lda}_{problem.ldb}_{problem.ldd}"
        if kind == "ScaledGemm":
            bias = TYPE_NAMES[problem.bias_type] if problem.has_bias and problem.bias_type else "None"
            # The bias is named as a ScalarType, which has a capital where the op says `float`.
            params += f"_rw_{int(problem.scale_a == 'row')}_bias_{bias[0].upper()}{bias[1:]}"
        return params

    def _solution_name(self, result: Result) -> str:
        if is_rocblas_row(result):
            return f"Gemm_Rocblas_{result.solution.index}"
        if config := result.solution.config:
            numbers = (f"{word}_{getattr(config, field)}" for word, field in CONFIG_WORDS.items())
            return "_".join(["Gemm_Cublaslt", *numbers])
        trans = f"{result.problem.trans_a}{result.problem.trans_b}_" if self._names_trans else ""
        return f"Gemm_Hipblaslt_{trans}{result.solution.index}"


def _rows(file: UsersFile) -> Iterator[Row]:
    lines = [line for line in file.lines if "TunableOp_" in line.partition(",")[0]]
    if file.lines and not lines and not any(map(parse_validator, file.lines)):
        raise file.refusal("is not a TunableOp file")
    for line in lines:
        with suppress(ValueError):
            row = parse_row(line)
            if re.fullmatch(r"\w+TunableOp_\S+", row.op):
                yield row


def _spellings(rows: Iterable[Row]) -> dict[str, dict[str, Problem]]:
    """PyTorch's keys, grouped by our key for the same problem. A one-token layer can have dozens."""
    spellings: dict[str, dict[str, Problem]] = defaultdict(dict)
    for row in rows:
        with suppress(ValueError):
            problem = parse_problem(row.op, row.params)
            spellings[problem.key][_key(row)] = problem
    return spellings


def _key(row: Row) -> str:
    return f"{row.op},{row.params}"


def _choice(solution: str | None, time_ms: float | None) -> str:
    return f"{solution}" if time_ms is None else f"{solution},{time_ms:g}"


def _merged_row(row: Row) -> MergedRow:
    name = row.solution or ""
    with suppress(ValueError):
        if solution := parse_solution(name):
            other_library = "" if solution.provider == LT else name
            return MergedRow(parse_problem(row.op, row.params), solution, other_library)
    # `Default` is what PyTorch would run without a row, so we may replace it.
    return MergedRow(other_library="" if name == "Default" else name)


def _has_huge_unused_ld(problem: Problem) -> bool:
    spelled = ((problem.a, problem.lda), (problem.b, problem.ldb), (problem.d, problem.ldd))
    return any(ld != matrix.ld and ld * ITEM_BYTES[matrix.dtype] > _SAFE_LD_BYTES for matrix, ld in spelled)
