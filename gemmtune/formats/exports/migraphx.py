"""MIGraphX's problem cache. A key is a list of row-major shapes and has to match in full."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from gemmtune.formats.exports.exporter import (
    UNLIMITED_BYTES,
    ExportOptions,
    Lookup,
    MergedRow,
    NoRow,
    UsersFile,
    Workspace,
    parse_back,
)
from gemmtune.formats.exports.migraphx_keys import (
    WORKSPACE_BYTES,
    WORKSPACE_SHAPE,
    Json,
    for_library,
    ordinary_keys,
)
from gemmtune.formats.exports.rocblas_rows import RocblasRows, is_rocblas_row, usual_workspace_bytes
from gemmtune.formats.readers.migraphx import parse_key, parse_solution, sections
from gemmtune.model import Problem, Result, Solution, Target
from gemmtune.model.solution import LT
from gemmtune.units import counted

_NOT_IN_KEY = ("alpha", "alignment", "reduction")
_LIBRARIES = ("hipblaslt", "rocblas")


class Migraphx:
    falls_back: ClassVar[bool] = False
    takes_only_listed = False

    def __init__(self, target: Target, options: ExportOptions) -> None:
        self._workspace_bytes = options.workspace_up_to(WORKSPACE_BYTES)
        self._processor = target.arch.partition(":")[0]
        rocblas_bytes = options.workspace_up_to(usual_workspace_bytes(target))
        self.rocblas = RocblasRows(self._rocblas_lookups, rocblas_bytes)
        caches = [_read_cache(file, target) for file in options.files]
        self._document: list[Any] = []
        self._pairs = self._document
        if options.merge in options.files:
            self._document, self._pairs = caches[0]
        self.merged_rows = {_canonical(key): self._merged_row(key, solution) for key, solution in self._pairs}

        # Every shape also has some empty lists, and releases differ in which.
        self._shape_extras: Json = {"sub_shapes": [], "dynamic_dimensions": []}
        self._spellings: dict[tuple[str, str], dict[str, Problem]] = defaultdict(dict)  # by library and key
        for _, pairs in caches:
            for key, _ in pairs:
                with suppress(ValueError):
                    self._learn_spelling(key)

    def lookups(self, problem: Problem, library: str = "hipblaslt") -> list[Lookup]:
        if problem.compute_type not in ("f32", "i32"):
            raise NoRow("no_key", "MIGraphX always computes in f32, or in i32 for integers")
        keys = self._ordinary_keys(problem, library)
        parsed = parse_back(lambda: parse_key(keys[0]), problem, _NOT_IN_KEY)
        # The user's keys show the tensors that the model really has.
        spellings = self._spellings.get((library, parsed.key)) or dict.fromkeys(map(_canonical, keys), parsed)
        return [Lookup(text, plain_problem) for text, plain_problem in spellings.items()]

    def later_keys(self, problem: Problem) -> list[str]:
        return []

    def also_served(self, plain_problem: Problem) -> list[Problem]:
        return [plain_problem.replace(alpha=2)]

    def workspace(self, problem: Problem) -> Workspace:
        # MIGraphX sets the library no limit, and allocates what the kernel then asks for.
        return Workspace(
            most_bytes=WORKSPACE_BYTES,
            row_bytes=self._workspace_bytes,
            offered_bytes=UNLIMITED_BYTES,
            default_bytes=UNLIMITED_BYTES,
        )

    def check_row(self, lookup: Lookup, solution: Solution) -> None:
        if not solution.index:
            raise NoRow("unfit", "its index is 0, which to MIGraphX means no choice")

    def warnings(self, rows: Mapping[str, Result]) -> list[str]:
        return [*self._warn_of_uncaptured(rows), *self._warn_of_provider(rows)]

    def render(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        pairs = {_canonical(key): [key, solution] for key, solution in self._pairs}
        pairs |= {key: [json.loads(key), pick.solution.index] for key, pick in rows.items()}
        self._pairs[:] = [pair for key, pair in pairs.items() if key not in removed]
        return json.dumps(self._document, indent=4) + "\n"

    def _warn_of_provider(self, rows: Mapping[str, Result]) -> list[str]:
        problems = {pick.problem for pick in rows.values() if is_rocblas_row(pick)}
        if not problems or self._processor == "gfx90a":  # where rocBLAS is MIGraphX's own choice
            return []
        return [
            f"rocBLAS won {counted(len(problems), 'problem')}, but MIGraphX reads those rows only with "
            "MIGRAPHX_SET_GEMM_PROVIDER=rocblas, and then none of hipBLASLt's; time the model both ways"
        ]

    def _warn_of_uncaptured(self, rows: Mapping[str, Result]) -> list[str]:
        problems = {
            (pick.problem, "rocblas" if is_rocblas_row(pick) else "hipblaslt") for pick in rows.values()
        }
        # By the rows and not by the user's keys, which may be those of an earlier export.
        uncaptured = {
            problem
            for problem, library in problems
            if all(_canonical(key) in rows for key in self._ordinary_keys(problem, library))
        }
        if not uncaptured:
            return []
        return [
            f"no key was captured for {counted(len(uncaptured), 'problem')}, so the rows are for ordinary "
            "tensors of rank 2 to 4. MIGraphX will not find them for a higher rank, for most sliced or "
            "permuted batches, or for an input such as [8, 64, K] that was tuned as 512 tokens and not as a "
            "batch. To be sure, pass a cache that MIGraphX wrote with --like"
        ]

    def _rocblas_lookups(self, problem: Problem) -> list[Lookup]:
        if self._has_narrow_sums(problem):
            raise NoRow("no_key", "on this GPU MIGraphX asks rocBLAS for 16-bit sums, which other kernels do")
        return self.lookups(problem, "rocblas")

    def _has_narrow_sums(self, problem: Problem) -> bool:
        """With rocBLAS. The key does not show it."""
        sums_in_f32 = self._processor.startswith("gfx9") and self._processor >= "gfx908"
        return problem.a_type in ("f16", "bf16") and not sums_in_f32

    def _merged_row(self, key: Json, solution: object) -> MergedRow:
        with suppress(ValueError):
            if chosen := parse_solution(key, solution):
                problem = parse_key(key)
                if chosen.provider == LT or not self._has_narrow_sums(problem):
                    return MergedRow(problem, chosen)
        return MergedRow()

    def _ordinary_keys(self, problem: Problem, library: str) -> list[Json]:
        return [
            for_library(key, library, self._shape_extras)
            for key in ordinary_keys(problem, self._shape_extras)
        ]

    def _learn_spelling(self, key: Json) -> None:
        """One library's key shows the other's too."""
        parse_key(key)
        self._shape_extras = {name: [] for name in key["problem"][0] if name not in WORKSPACE_SHAPE}
        for library in _LIBRARIES:
            spelled = for_library(key, library, self._shape_extras)
            problem = parse_key(spelled)
            self._spellings[library, problem.key][_canonical(spelled)] = problem


def _canonical(key: Json) -> str:
    return json.dumps(key, sort_keys=True)


def _read_cache(file: UsersFile, target: Target) -> tuple[list[Any], list[Any]]:
    """The whole document, and within it the list of the target's pairs."""
    try:
        document = json.loads(file.text)
        devices = sections(document)
    except (ValueError, RecursionError) as error:
        raise file.refusal(f"is not a MIGraphX problem cache ({error})") from error
    for device, pairs in devices:
        if device is None or _is_target(device, target):
            return document, pairs
    raise file.refusal(f"is divided by device, and has no part for {target}")


def _is_target(device: Json, target: Target) -> bool:
    gfx = str(device.get("gfx_name")).partition(":")[0]
    return (gfx, device.get("cu_count")) == (target.arch.partition(":")[0], target.compute_units)
