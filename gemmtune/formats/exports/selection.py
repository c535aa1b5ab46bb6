"""Which result becomes the row for each of a tool's keys, and why the others do not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gemmtune.errors import Unfit, Untunable
from gemmtune.formats.exports.choices import beats_default, choices_of
from gemmtune.formats.exports.exporter import Exporter, ExportOptions, Lookup, NoRow, equal_apart_from
from gemmtune.formats.exports.report import Omission, Reason
from gemmtune.formats.exports.rocblas_rows import RocblasRows, rocblas_pick, rocblas_raced
from gemmtune.formats.exports.row_checks import RowChecks
from gemmtune.formats.exports.sharing import Sharing
from gemmtune.model import Problem, Result, Settings, Solution, StoredResult
from gemmtune.model.history import offers_any, quarantined_solutions
from gemmtune.model.solution import LT, ROCBLAS
from gemmtune.units import counted, format_bytes

# Neither library considers these when it decides whether a solution supports a problem.
_NEVER_DECIDE_SUPPORT = ("alpha", "beta", "in_place", "reduction")


@dataclass(slots=True)
class RowSelector:
    """Chooses one export's rows. `checks` is None if this machine lacks the target's GPU and library."""

    exporter: Exporter
    options: ExportOptions
    checks: RowChecks | None
    get_with_evidence: Callable[[str], Result]
    rows: dict[str, Result] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    left_out: list[Omission] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _withdrawn_by_key: dict[str, list[StoredResult]] = field(default_factory=dict)
    _falling_to_key: dict[str, list[StoredResult]] = field(default_factory=dict)  # if they get no own row

    def select(self, current: Sequence[StoredResult], withdrawn: Iterable[StoredResult]) -> None:
        # Their keys would be those of plain problems, so they must neither give a row nor affect one.
        current = sorted(current, key=lambda result: _by_size(result.problem))
        self._omit_keyless([result for result in current if _in_no_key(result.problem)])
        current = [result for result in current if not _in_no_key(result.problem)]
        self._select_plain(current, (result for result in withdrawn if not _in_no_key(result.problem)))

    def _omit_keyless(self, results: Sequence[StoredResult]) -> None:
        for result in results:
            self._omit(result, "no_key", f"the format has no key for {_in_no_key(result.problem)}")
        if results:  # as text too, since a caller that does not know such problems is not sent the omissions
            self.warnings.append(
                f"left out {counted(len(results), 'result')} with groups or block scales; "
                "only `gemmtune run` and Client apply those, and jsonl holds them"
            )

    def _select_plain(self, current: Sequence[StoredResult], withdrawn: Iterable[StoredResult]) -> None:
        for result in withdrawn:
            keys = [lookup.key for lookup in self._rocblas_lookups(result)]
            with suppress(NoRow):
                keys += [lookup.key for lookup in self.exporter.lookups(result.problem)]
                # Without its own row, a problem could get the quarantined kernel from another's.
                keys += self.exporter.later_keys(result.problem) if result.standing == "quarantined" else []
            for key in dict.fromkeys(keys):
                self._withdrawn_by_key.setdefault(key, []).append(result)
        if self.exporter.rocblas:
            self._choose_rocblas_rows(self.exporter.rocblas, current)
        lookups: dict[str, Lookup] = {}
        sharing = Sharing()
        by_key: dict[str, list[StoredResult]] = defaultdict(list)
        for result in map(_lt_only, current):
            try:
                for lookup in self.exporter.lookups(result.problem):
                    sharing.shrink(lookup.plain_problem)
                    lookups[lookup.key] = lookup
                    by_key[lookup.key].append(result)
                for key in set(self.exporter.later_keys(result.problem)):
                    if result not in by_key.get(key, ()):
                        self._falling_to_key.setdefault(key, []).append(result)
            except NoRow as why:
                if not any(lookup.key in self.rows for lookup in self._rocblas_lookups(result)):
                    self._omit(result, why.reason, str(why))
        for key, results in by_key.items():
            self._choose_row(lookups[key], results)
        self._review_merged_rows()
        self._warn_of_small_workspaces()

    def _choose_rocblas_rows(self, rocblas: RocblasRows, current: Sequence[StoredResult]) -> None:
        """They go first. Where one is refused, the Lt winner can still have its row."""
        # Making keys is slow, and only problems with the same m and k can share one.
        layers = {(result.problem.m, result.problem.k) for result in current if rocblas_pick(result)}
        lookups: dict[str, Lookup] = {}
        by_key: dict[str, list[StoredResult]] = defaultdict(list)
        refused: dict[str, dict[Problem, None]] = defaultdict(dict)  # by reason
        for result in (each for each in current if (each.problem.m, each.problem.k) in layers):
            try:
                for lookup in rocblas.lookups(result.problem):
                    lookups[lookup.key] = lookup
                    by_key[lookup.key].append(result)
            except NoRow as why:
                if rocblas_pick(result):
                    refused[str(why)][result.problem] = None
        for key, results in by_key.items():
            first, *others = self._ranked(results)
            if (pick := rocblas_pick(first)) and self._trusted(first):
                try:
                    self._require_usable_rocblas(rocblas, lookups[key], pick, first, others)
                except NoRow as why:
                    refused[str(why)][first.problem] = None
                    merged = self.exporter.merged_rows.get(key)
                    if self.checks and merged and merged.solution and pick.solution.matches(merged.solution):
                        self._remove(key, "this export refuses it")
                else:
                    self.rows[key] = pick
        self.warnings += (
            f"rocBLAS won but gets no row for {counted(len(problems), 'problem')}, such as "
            f"{next(iter(problems))}: {why}. Only the Lt winner is exported"
            for why, problems in refused.items()
        )

    def _require_usable_rocblas(
        self,
        rocblas: RocblasRows,
        lookup: Lookup,
        pick: Result,
        stored: Result,
        others: Sequence[StoredResult],
    ) -> None:
        rocblas.check_row(pick.solution)
        if self.checks is None:
            # The target does not say which rocBLAS it has, and a solution's support can depend on beta.
            raise NoRow("unfit", "no GPU here can confirm it")
        self._require_replaceable(lookup, stored)
        self.exporter.check_row(lookup, pick.solution)
        self._require_sound(lookup, pick.solution, stored, others)

    def _rocblas_lookups(self, result: Result) -> list[Lookup]:
        with suppress(NoRow):
            if self.exporter.rocblas:
                return self.exporter.rocblas.lookups(result.problem)
        return []

    def _ranked(self, results: list[StoredResult]) -> list[StoredResult]:
        """Problems that share a key get one row. The most called one decides, even if its default won."""
        return sorted(
            results, key=lambda result: (not self._trusted(result), -result.calls, len(result.problem.key))
        )

    def _choose_row(self, lookup: Lookup, results: list[StoredResult]) -> None:
        first, *others = self._ranked(results)
        try:
            if lookup.key not in self.rows:  # else it is rocBLAS's
                self.rows[lookup.key] = self._pick(lookup, first, others)
                self.removed.discard(lookup.key)
        except NoRow as why:
            self._omit(first, why.reason, str(why))
            merged = self.exporter.merged_rows.get(lookup.key)
            if why.reason == "default_won" and not (merged and merged.other_library):
                self._remove(lookup.key, "the default won")
            elif (
                why.reason != "unverified"
                and merged
                and merged.solution
                and offers_any(first, [merged.solution])
            ):
                self._remove(lookup.key, "this export refuses it")  # an earlier one may have written it
        outcome = "whose row serves both" if lookup.key in self.rows else "and neither gets a row"
        for other in others:
            self._omit(other, "collision", f"it collides on the format's key with {first.problem}, {outcome}")

    def _pick(self, lookup: Lookup, stored: Result, others: Sequence[StoredResult]) -> Result:
        """`stored` with the fastest of its solutions that the tool can use. Raises NoRow for the fastest."""
        if not self._trusted(stored):
            raise NoRow(
                "unverified", "its numbers were not checked; tune it again, or allow unverified results"
            )
        row_bytes = self.exporter.workspace(stored.problem).row_bytes
        room, refusals = format_bytes(max(row_bytes, 0)), []
        for pick in (each for each in choices_of(stored) if each.solution.workspace_bytes <= row_bytes):
            if pick.is_default:
                within = "" if pick is stored else f" within {room} of workspace"
                refusals.append(NoRow("default_won", f"the library's default won{within}"))
                break
            try:
                self._require_usable(lookup, pick, stored, others)
            except NoRow as why:
                refusals.append(why)
            else:
                return pick
        if refusals:
            raise refusals[0]
        needed = format_bytes(stored.solution.workspace_bytes)
        raise NoRow("workspace", f"it needs {needed} of workspace, and nothing checked fits in {room}")

    def _require_usable(
        self, lookup: Lookup, pick: Result, stored: Result, others: Sequence[StoredResult]
    ) -> None:
        _require_identifier(pick)
        self._require_replaceable(lookup, stored)
        workspace = self.exporter.workspace(stored.problem)
        if pick is not stored and not beats_default(pick, stored, workspace.default_bytes):
            room = format_bytes(workspace.row_bytes)
            raise NoRow("workspace", f"nothing within {room} of workspace beats the tool's own default")
        self.exporter.check_row(lookup, pick.solution)
        self._require_sound(lookup, pick.solution, stored, others)

    def _require_replaceable(self, lookup: Lookup, stored: Result) -> None:
        merged = self.exporter.merged_rows.get(lookup.key)
        if merged is None or not merged.other_library or self.options.replace or lookup.key in self.removed:
            return
        if not (merged.solution and merged.solution.provider == ROCBLAS and rocblas_raced(stored)):
            raise NoRow(
                "other_library", f"kept the file's row for {merged.other_library}, which we did not time"
            )

    def _require_sound(
        self, lookup: Lookup, solution: Solution, stored: Result, others: Sequence[StoredResult]
    ) -> None:
        """For every problem that the key serves."""
        self._require_no_fault(lookup, solution, others)
        known = [stored.problem, lookup.plain_problem, *(other.problem for other in others)]
        if self.checks:
            self.checks.require_runs_as_timed(stored.problem, solution)
            served = [*known, *self.exporter.also_served(lookup.plain_problem)]
            self.checks.require_right(stored, solution, list({each.key: each for each in served}.values()))
        elif not self.exporter.falls_back:
            _require_alike(stored.problem, known)

    def _require_no_fault(self, lookup: Lookup, solution: Solution, others: Sequence[StoredResult]) -> None:
        """Refuse a kernel that failed for another problem that the key serves. The library accepts it."""
        failed_for = [
            other.problem
            for other in (*others, *self._falling_to_key.get(lookup.key, ()))
            if self.get_with_evidence(other.id).saw_fail(solution)
        ] + [
            other.problem
            for other in self._withdrawn_by_key.get(lookup.key, ())
            if any(map(solution.matches, quarantined_solutions([other])))
        ]
        if failed_for:
            raise NoRow("unfit", f"its row would also serve {failed_for[0]}, where this solution failed")

    def _review_merged_rows(self) -> None:
        """The merged file may be an earlier export, made before a quarantine or for another build."""
        kept = 0
        for key, row in self.exporter.merged_rows.items():
            if row.problem and row.solution and key not in self.rows and key not in self.removed:
                self._review_merged_row(key, row.problem, row.solution, row.other_library)
                kept += key not in self.removed and row.solution.provider == LT
        if kept:
            unknown = "their output was not checked" if self.checks else "no GPU here could confirm them"
            self.warnings.append(f"of the file's rows for the Lt library, kept {kept:,}; {unknown}")

    def _review_merged_row(self, key: str, problem: Problem, solution: Solution, other_library: str) -> None:
        if any(offers_any(result, [solution]) for result in self._withdrawn_by_key.get(key, ())):
            self._remove(key, "its result was withdrawn")
        elif self.checks and not other_library:
            try:
                # A file's row has no name to recognise, so the library can only say whether it fits.
                with suppress(Untunable):
                    self.checks.needed_bytes(problem, solution)
            except Unfit as error:
                if error.reason == "unavailable":  # there is no rocBLAS here to ask
                    return
                if not self.exporter.falls_back:
                    self._remove(key, str(error))
                    return
                self.warnings.append(
                    f"kept the file's row for {problem}, but it is unfit here: {error} (--overwrite drops it)"
                )

    def _warn_of_small_workspaces(self) -> None:
        def had_far_less(row: Result) -> bool:
            tools_bytes = self.exporter.workspace(row.problem).default_bytes
            usual_bytes = min(tools_bytes, Settings().workspace_on(row.target))
            return row.settings.workspace_on(row.target) < usual_bytes / 2

        if cramped := list(filter(had_far_less, self.rows.values())):
            self.warnings.append(
                f"{counted(len(cramped), 'row')} tuned with far less workspace than the tool's default gets "
                f"may be slower than it, such as {cramped[0].problem}; tune again without --workspace"
            )

    def _remove(self, key: str, why: str) -> None:
        merged = self.exporter.merged_rows.get(key)
        if merged and merged.solution:
            self.removed.add(key)
            self.warnings.append(f"removed the file's row for {merged.problem} ({merged.solution}): {why}")

    def _trusted(self, result: Result) -> bool:
        return result.verified or self.options.allow_unverified

    def _omit(self, result: Result, reason: Reason, detail: str) -> None:
        self.left_out.append(Omission(problem=result.problem, reason=reason, detail=detail))


def _in_no_key(problem: Problem) -> str:
    """What the problem has that no other tool's file can say, if anything."""
    kinds = {"groups": bool(problem.groups), "block scales": problem.has_block_scales}
    return " or ".join(kind for kind, is_used in kinds.items() if is_used)


def _lt_only(result: StoredResult) -> StoredResult:
    """Another provider's solution must not affect the choice among the Lt library's."""
    return result.model_copy(update={"best": None}) if result.best else result


def _require_identifier(pick: Result) -> None:
    """Every format names a cuBLASLt kernel by its config, and a hipBLASLt kernel by its index."""
    needed = "config" if pick.target.backend == "cublaslt" else "index"
    if getattr(pick.solution, needed) is None:
        raise NoRow("unfit", f"its solution has no {needed}, so the file cannot name it")


def _require_alike(tuned: Problem, served: Iterable[Problem]) -> None:
    """With no library to ask, a kernel is only known to support what it was tuned for."""
    for problem in served:
        if not equal_apart_from(tuned, problem, _NEVER_DECIDE_SUPPORT):
            raise NoRow(
                "unfit",
                f"its row would also serve {problem}; export on the target's own GPU, which can check that",
            )


def _by_size(problem: Problem) -> tuple[int, int, int, str]:
    """An order that keeps a layer's token counts together, and makes equal results give equal files."""
    return problem.m, problem.k, problem.n, problem.key
