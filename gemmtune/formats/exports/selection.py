"""Which result becomes the row for each of a consumer's keys, and why the others do not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from gemmtune.errors import Unfit, Untunable
from gemmtune.formats.exports.exporter import Exporter, ExportOptions, NoRow, Slot, alike
from gemmtune.formats.exports.report import Omission, Reason
from gemmtune.model import Problem, Result, Solution, StoredResult
from gemmtune.tuner.backends.protocols import Library
from gemmtune.units import format_bytes

# Neither library considers these when it decides whether a solution supports a problem.
_NEVER_DECIDE_SUPPORT = ("alpha", "beta", "in_place", "reduction")
_FAULTS = ("wrong_result", "launch_failed", "crashed", "hung")
_ANY_WORKSPACE_BYTES = 1 << 40


@dataclass(slots=True)
class Selection:
    """The rows for one consumer. `library` is the target's own, on a machine that has it."""

    consumer: Exporter
    options: ExportOptions
    library: Library | None
    withdrawn: Sequence[StoredResult]
    with_evidence: Callable[[str], Result]
    rows: dict[str, Result] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    left_out: list[Omission] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _withdrawn_by_key: dict[str, list[StoredResult]] = field(default_factory=dict)

    def fill(self, results: Iterable[StoredResult]) -> None:
        for result in self.withdrawn:
            with suppress(NoRow):
                for slot in self.consumer.slots(result.problem):
                    self._withdrawn_by_key.setdefault(slot.key, []).append(result)
        claims: dict[Slot, list[StoredResult]] = defaultdict(list)
        for result in sorted(results, key=lambda result: _by_size(result.problem)):
            try:
                for slot in self.consumer.slots(result.problem):
                    claims[slot].append(result)
            except NoRow as why:
                self._omit(result, why.reason, str(why))
        for slot, claimants in claims.items():
            self._settle(slot, claimants)
        for key, entry in self.consumer.entries.items():
            if entry.problem and entry.solution and key not in self.rows and key not in self.removed:
                self._review(key, entry.problem, entry.solution)

    def _review(self, key: str, problem: Problem, solution: Solution) -> None:
        """The merged file may be an earlier export, made before a quarantine or for another build."""
        if any(_offers(result, solution) for result in self._withdrawn_by_key.get(key, ())):
            self._remove(key, "its result was withdrawn")
        elif why := self._refusal(problem, solution, _ANY_WORKSPACE_BYTES):
            self.warnings.append(
                f"kept the file's row for {problem}, but it is unfit here: {why} (--overwrite drops it)"
            )

    def _settle(self, slot: Slot, claimants: list[StoredResult]) -> None:
        # One row serves all who share the key, so the most called decides, even in favour of the default.
        decider, *others = sorted(
            claimants,
            key=lambda result: (not self._trusted(result), -result.calls, len(result.problem.key)),
        )
        try:
            self.rows[slot.key] = self._pick(slot, decider, others)
        except NoRow as why:
            self._omit(decider, why.reason, str(why))
            if why.reason == "default_won":
                self._remove(slot.key, "the default won")
        outcome = "whose row serves both" if slot.key in self.rows else "and neither gets a row"
        for other in others:
            self._omit(
                other, "collision", f"it collides on the format's key with {decider.problem}, {outcome}"
            )

    def _pick(self, slot: Slot, stored: Result, others: Sequence[StoredResult]) -> Result:
        if not self._trusted(stored):
            raise NoRow(
                "unverified", "its numbers were not checked; tune it again, or allow unverified results"
            )
        pick = stored.within(slot.workspace_bytes)
        if pick is None:
            needed, room = format_bytes(stored.solution.workspace_bytes), format_bytes(slot.workspace_bytes)
            raise NoRow("workspace", f"it needs {needed} of workspace, and nothing checked fits in {room}")
        if pick.is_default:
            within = "" if pick is stored else f" within {format_bytes(slot.workspace_bytes)} of workspace"
            raise NoRow("default_won", f"the library's default won{within}")
        if self.library and pick.solution.index is not None and not pick.solution.name:
            raise NoRow("unfit", f"{pick.solution} is stored without a name, so it cannot be recognised")
        entry = self.consumer.entries.get(slot.key)
        if entry and entry.other_library and not self.options.replace:
            raise NoRow(
                "other_library", f"kept the file's row for {entry.other_library}, which we did not time"
            )
        self.consumer.vet(slot, pick, stored)
        self._require_no_fault(slot, pick, others)
        served = [pick.problem, *([slot.runs, *(other.problem for other in others)] if slot.runs else [])]
        for problem in {problem.key: problem for problem in served}.values():
            self._require_fit(pick, problem, slot.workspace_bytes)
        return pick

    def _require_no_fault(self, slot: Slot, pick: Result, others: Sequence[StoredResult]) -> None:
        """A library accepts a kernel that is wrong for another problem with this key. Only we know better."""
        failed_for = [
            other.problem
            for other in others
            for rejection in self.with_evidence(other.id).rejections
            if rejection.reason in _FAULTS and _same(rejection.solution, pick.solution)
        ] + [
            other.problem
            for other in self._withdrawn_by_key.get(slot.key, ())
            if other.standing == "quarantined" and _same(other.solution, pick.solution)
        ]
        if failed_for:
            raise NoRow("unfit", f"its row would also serve {failed_for[0]}, where this solution failed")

    def _require_fit(self, pick: Result, problem: Problem, workspace_bytes: int) -> None:
        also = f"its row would also serve {problem}"
        if why := self._refusal(problem, pick.solution, workspace_bytes):
            raise NoRow("unfit", why if problem.key == pick.problem.key else f"{also}: {why}")
        if self.library is None and not alike(pick.problem, problem, _NEVER_DECIDE_SUPPORT):
            raise NoRow("unfit", f"{also}; export on the target's own GPU, where that can be checked")

    def _refusal(self, problem: Problem, solution: Solution, workspace_bytes: int) -> str | None:
        """What this machine's library has against a solution. None if it accepts it, or is not there."""
        if self.library is None:
            return None
        try:
            with closing(self.library.plan(problem)) as plan:
                plan.rebuild(solution, workspace_bytes)
        except (Unfit, Untunable) as error:
            return str(error)
        return None

    def _remove(self, key: str, why: str) -> None:
        entry = self.consumer.entries.get(key)
        if entry and entry.solution:
            self.removed.add(key)
            self.warnings.append(f"removed the file's row for {entry.problem} ({entry.solution}): {why}")

    def _trusted(self, result: Result) -> bool:
        return result.verified or self.options.allow_unverified

    def _omit(self, result: Result, reason: Reason, detail: str) -> None:
        self.left_out.append(Omission(problem=result.problem, reason=reason, detail=detail))


def _same(one: Solution, other: Solution) -> bool:
    """A file's row has no name to compare."""
    return (one.index, one.config) == (other.index, other.config)


def _offers(result: Result, solution: Solution) -> bool:
    picks = (result.solution, *(choice.solution for choice in result.alternatives))
    return any(_same(pick, solution) for pick in picks)


def _by_size(problem: Problem) -> tuple[int, int, int, str]:
    """An order that keeps a layer's token counts together, and makes equal results give equal files."""
    return problem.m, problem.k, problem.n, problem.key
