"""Whether stored results fit a library on this machine. Nothing is launched."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gemmtune.errors import NotFound
from gemmtune.model import StoredResult, Target
from gemmtune.model.store import ResultStore
from gemmtune.tuner.confirmation import Validity, examine, examine_best
from gemmtune.tuner.providers import Providers


class Examined(NamedTuple):
    """`validity` is that of the Lt winner, and `best` that of another provider's, if there is one.

    Where the library has no kernel, both are that of `best`, since there is nothing to fall back on.
    """

    result: StoredResult
    validity: Validity
    best: Validity | None

    @property
    def falls_back(self) -> bool:
        """Whether clients here run the Lt winner, though another provider's is stored."""
        return self.validity.status == "valid" and self.best is not None and self.best.status == "invalid"


@dataclass(frozen=True, slots=True)
class VerifyReport:
    """`here` is the target of the library that examined the results."""

    here: Target
    examined: tuple[Examined, ...]

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.validity.status for each in self.examined)

    @property
    def needs_retune(self) -> bool:
        """Whether some problem has a stale result and no valid one."""
        return bool(self._problem_keys("stale") - self._problem_keys("valid"))

    @property
    def failed(self) -> bool:
        return self.needs_retune or self.counts["invalid"] > 0

    def _problem_keys(self, status: str) -> set[str]:
        return {result.problem.key for result, validity, _ in self.examined if validity.status == status}


def verify_results(results: ResultStore, targets: Iterable[Target], providers: Providers) -> VerifyReport:
    """Examine these targets' current results. Having none is an error, so that it cannot pass for success."""
    providers.lt.runtime.make_current()
    examined = tuple(
        _examine(providers, result)
        for target in targets
        for result in results.current(target.id, allow_unverified=True)
    )
    if not examined:
        raise NotFound("there are no results to verify; start with `gemmtune tune 1024x128x1024`")
    return VerifyReport(providers.lt.target, examined)


def _examine(providers: Providers, result: StoredResult) -> Examined:
    best = examine_best(providers, result)
    return Examined(
        result, best if best and not result.has_lt_kernel else examine(providers.lt, result), best
    )
