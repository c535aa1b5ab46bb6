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
from gemmtune.formats.exports.migraphx_keys import WORKSPACE_BYTES, WORKSPACE_SHAPE, Json, ordinary_keys
from gemmtune.formats.readers.migraphx import parse_key, sections
from gemmtune.model import Problem, Result, Solution, Target
from gemmtune.units import counted

_NOT_IN_KEY = ("alpha", "alignment", "reduction")


class Migraphx:
    falls_back: ClassVar[bool] = False
    takes_only_listed = False

    def __init__(self, target: Target, options: ExportOptions) -> None:
        self._workspace_bytes = options.workspace_up_to(WORKSPACE_BYTES)
        caches = [_read_cache(file, target) for file in options.files]
        self._document: list[Any] = []
        self._pairs = self._document
        if options.merge in options.files:
            self._document, self._pairs = caches[0]
        self.merged_rows = {_canonical(key): _merged_row(key, solution) for key, solution in self._pairs}

        # Every shape also has some empty lists, and releases differ in which.
        self._shape_extras: Json = {"sub_shapes": [], "dynamic_dimensions": []}
        self._spellings: dict[str, dict[str, Problem]] = defaultdict(dict)
        for _, pairs in caches:
            for key, _ in pairs:
                with suppress(ValueError):
                    self._learn_spelling(key)

    def lookups(self, problem: Problem) -> list[Lookup]:
        if problem.compute_type not in ("f32", "i32"):
            raise NoRow("no_key", "MIGraphX always computes in f32, or in i32 for integers")
        keys = list(ordinary_keys(problem, self._shape_extras))
        parsed = parse_back(lambda: parse_key(keys[0]), problem, _NOT_IN_KEY)
        # The user's keys show the tensors that the model really has.
        spellings = self._spellings.get(parsed.key) or dict.fromkeys(map(_canonical, keys), parsed)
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
        problems = {pick.problem for pick in rows.values()}
        # By the rows and not by the user's keys, which may be those of an earlier export.
        uncaptured = sum(
            all(_canonical(key) in rows for key in ordinary_keys(problem, self._shape_extras))
            for problem in problems
        )
        if not uncaptured:
            return []
        return [
            f"no key was captured for {counted(uncaptured, 'problem')}, so the rows are for ordinary tensors "
            "of rank 2 to 4. MIGraphX will not find them for a higher rank, for most sliced or permuted "
            "batches, or for an input such as [8, 64, K] that was tuned as 512 tokens and not as a batch. "
            "To be sure, pass a cache that MIGraphX wrote with --like"
        ]

    def render(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        pairs = {_canonical(key): [key, solution] for key, solution in self._pairs}
        pairs |= {key: [json.loads(key), pick.solution.index] for key, pick in rows.items()}
        self._pairs[:] = [pair for key, pair in pairs.items() if key not in removed]
        return json.dumps(self._document, indent=4) + "\n"

    def _learn_spelling(self, key: Json) -> None:
        parse_key(key)
        shapes = list(key["problem"])
        self._shape_extras = {name: [] for name in shapes[0] if name not in WORKSPACE_SHAPE}
        if key["name"] == "rocblas":  # the same GEMM, as it is looked up once hipBLASLt is the provider
            shapes.insert(-2, WORKSPACE_SHAPE | self._shape_extras)
        ours = {"name": "hipblaslt", "problem": shapes}
        problem = parse_key(ours)
        self._spellings[problem.key][_canonical(ours)] = problem


def _canonical(key: Json) -> str:
    return json.dumps(key, sort_keys=True)


def _merged_row(key: Json, solution: object) -> MergedRow:
    if key.get("name") == "hipblaslt" and isinstance(solution, int) and solution:
        with suppress(ValueError):
            return MergedRow(parse_key(key), Solution(index=solution))
    return MergedRow()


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
