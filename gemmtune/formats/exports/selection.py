"""Which result becomes the row for each of a tool's keys, and why the others do not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from gemmtune.errors import Unfit, Untunable
from gemmtune.formats.exports.exporter import Exporter, ExportOptions, Lookup, NoRow, equal_apart_from
from gemmtune.formats.exports.report import Omission, Reason
from gemmtune.model import Problem, Result, Solution, StoredResult
from gemmtune.model.history import offers_any, quarantined_solutions
from gemmtune.tuner.backends.protocols import Library, Plan
from gemmtune.tuner.confirmation import confirm
from gemmtune.units import format_bytes

# Neither library considers these when it decides whether a solution supports a problem.
_NEVER_DECIDE_SUPPORT = ("alpha", "beta", "in_place", "reduction")
_FAULTS = ("wrong_result", "launch_failed", "crashed", "hung")
_ANY_WORKSPACE_BYTES = 1 << 40


@dataclass(slots=True)
class RowSelector:
    """Chooses one export's rows. `library` is the target's own, or None if this machine lacks it."""

    exporter: Exporter
    options: ExportOptions
    library: Library | None
    get_with_evidence: Callable[[str], Result]
    rows: dict[str, Result] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    left_out: list[Omission] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _withdrawn_by_key: dict[str, list[StoredResult]] = field(default_factory=dict)

    def select(self, current: Iterable[StoredResult], withdrawn: Iterable[StoredResult]) -> None:
        for result in withdrawn:
            with suppress(NoRow):
                for lookup in self.exporter.lookups(result.problem):
                    self._withdrawn_by_key.setdefault(lookup.key, []).append(result)
        by_lookup: dict[Lookup, list[StoredResult]] = defaultdict(list)
        for result in sorted(map(_lt_only, current), key=lambda result: _by_size(result.problem)):
            try:
                for lookup in self.exporter.lookups(result.problem):
                    by_lookup[lookup].append(result)
            except NoRow as why:
                self._omit(result, why.reason, str(why))
        for lookup, results in by_lookup.items():
            self._choose_row(lookup, results)
        for key, row in self.exporter.merged_rows.items():
            if row.problem and row.solution and key not in self.rows and key not in self.removed:
                self._check_merged_row(key, row.problem, row.solution)

    def _choose_row(self, lookup: Lookup, results: list[StoredResult]) -> None:
        # Problems that share a key get one row. The most called one decides, even if its default won.
        first, *others = sorted(
            results, key=lambda result: (not self._trusted(result), -result.calls, len(result.problem.key))
        )
        try:
            self.rows[lookup.key] = self._pick(lookup, first, others)
        except NoRow as why:
            self._omit(first, why.reason, str(why))
            if why.reason == "default_won":
                self._remove(lookup.key, "the default won")
        outcome = "whose row serves both" if lookup.key in self.rows else "and neither gets a row"
        for other in others:
            self._omit(other, "collision", f"it collides on the format's key with {first.problem}, {outcome}")

    def _pick(self, lookup: Lookup, stored: Result, others: Sequence[StoredResult]) -> Result:
        """`stored` with its fastest solution that fits the tool's workspace. Raises NoRow."""
        if not self._trusted(stored):
            raise NoRow(
                "unverified", "its numbers were not checked; tune it again, or allow unverified results"
            )
        pick, room = stored.within(lookup.workspace_bytes), format_bytes(lookup.workspace_bytes)
        if pick is None:
            needed = format_bytes(stored.solution.workspace_bytes)
            raise NoRow("workspace", f"it needs {needed} of workspace, and nothing checked fits in {room}")
        if pick.is_default:
            within = "" if pick is stored else f" within {room} of workspace"
            raise NoRow("default_won", f"the library's default won{within}")
        _require_identifier(pick)
        merged = self.exporter.merged_rows.get(lookup.key)
        if merged and merged.other_library and not self.options.replace:
            raise NoRow(
                "other_library", f"kept the file's row for {merged.other_library}, which we did not time"
            )
        self.exporter.check_row(lookup, pick, stored)
        self._require_no_fault(lookup, pick.solution, others)
        served = [pick.problem]
        if lookup.plain_problem:
            served += [lookup.plain_problem, *(other.problem for other in others)]
        for problem in {problem.key: problem for problem in served}.values():
            self._require_fit(pick, problem, lookup.workspace_bytes)
        return pick

    def _require_no_fault(self, lookup: Lookup, solution: Solution, others: Sequence[StoredResult]) -> None:
        """Refuse a kernel that failed for another problem with this key. The library would accept it."""
        failed_for = [
            other.problem
            for other in others
            for rejection in self.get_with_evidence(other.id).rejections
            if rejection.reason in _FAULTS and solution.matches(rejection.solution)
        ] + [
            other.problem
            for other in self._withdrawn_by_key.get(lookup.key, ())
            if any(map(solution.matches, quarantined_solutions([other])))
        ]
        if failed_for:
            raise NoRow("unfit", f"its row would also serve {failed_for[0]}, where this solution failed")

    def _require_fit(self, pick: Result, problem: Problem, workspace_bytes: int) -> None:
        also = f"its row would also serve {problem}"
        if why := self._why_refused(problem, lambda plan: confirm(plan, pick.solution, workspace_bytes)):
            raise NoRow("unfit", why if problem.key == pick.problem.key else f"{also}: {why}")
        if self.library is None and not equal_apart_from(pick.problem, problem, _NEVER_DECIDE_SUPPORT):
            raise NoRow("unfit", f"{also}; export on the target's own GPU, where that can be checked")

    def _check_merged_row(self, key: str, problem: Problem, solution: Solution) -> None:
        """The merged file may be an earlier export, made before a quarantine or for another build."""
        if any(offers_any(result, [solution]) for result in self._withdrawn_by_key.get(key, ())):
            self._remove(key, "its result was withdrawn")
        # A file's row has no kernel name to confirm, so ask only whether the library supports it.
        elif why := self._why_refused(problem, lambda plan: plan.rebuild(solution, _ANY_WORKSPACE_BYTES)):
            self.warnings.append(
                f"kept the file's row for {problem}, but it is unfit here: {why} (--overwrite drops it)"
            )

    def _why_refused(self, problem: Problem, ask: Callable[[Plan], object]) -> str | None:
        """The library's objection, if it has one. None if this machine has no library to ask."""
        if self.library is None:
            return None
        try:
            with closing(self.library.plan(problem)) as plan:
                ask(plan)
        except (Unfit, Untunable) as error:
            return str(error)
        return None

    def _remove(self, key: str, why: str) -> None:
        merged = self.exporter.merged_rows.get(key)
        if merged and merged.solution:
            self.removed.add(key)
            self.warnings.append(f"removed the file's row for {merged.problem} ({merged.solution}): {why}")

    def _trusted(self, result: Result) -> bool:
        return result.verified or self.options.allow_unverified

    def _omit(self, result: Result, reason: Reason, detail: str) -> None:
        self.left_out.append(Omission(problem=result.problem, reason=reason, detail=detail))


def _lt_only(result: StoredResult) -> StoredResult:
    """Other tools run only the Lt library's kernels, so another provider's must not affect an export."""
    return result.model_copy(update={"best": None}) if result.best else result


def _require_identifier(pick: Result) -> None:
    """Every format names a cuBLASLt kernel by its config, and a hipBLASLt kernel by its index."""
    needed = "config" if pick.target.backend == "cublaslt" else "index"
    if getattr(pick.solution, needed) is None:
        raise NoRow("unfit", f"its solution has no {needed}, so the file cannot name it")


def _by_size(problem: Problem) -> tuple[int, int, int, str]:
    """An order that keeps a layer's token counts together, and makes equal results give equal files."""
    return problem.m, problem.k, problem.n, problem.key
