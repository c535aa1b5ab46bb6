"""The parts of `Api` for targets, results, backups and guesses."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from more_itertools import chunked

from gemmtune.client.api_routes import CompatibleRoutes, one_each, plain_result
from gemmtune.client.api_snapshots import fetch_changes
from gemmtune.client.connection import segment
from gemmtune.errors import NotFound
from gemmtune.model import (
    Guess,
    Guidance,
    Page,
    Problem,
    Result,
    ResultFilter,
    StoredResult,
    Target,
    TargetSummary,
    wire,
)
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.wire import MAX_BATCH, Items

# Results carry their evidence, so fewer of them fit a request.
_RESULTS_A_REQUEST = 200


class Targets(CompatibleRoutes):
    def add(self, target: Target) -> None:
        self._http.send("POST", "/v1/targets", target)

    def all(self) -> list[Target]:
        return self._http.get(Items[Target], "/v1/targets").items

    def resolve(self, id_or_prefix: str | None) -> Target:
        return self._http.get(Target, f"/v1/targets/{segment(id_or_prefix or 'default')}")

    def summaries(self) -> list[TargetSummary]:
        return self._http.get(Items[TargetSummary], "/v1/summaries").items


class Results(CompatibleRoutes):
    def add(self, result: Result) -> StoredResult:
        return self._http.post(StoredResult, "/v1/solutions", self._sendable(plain_result(result)))

    def lookup(
        self,
        target_id: str,
        problems: Sequence[Problem],
        *,
        workspace_bytes: int | None = None,
        allow_unverified: bool = False,
    ) -> list[Result | None]:
        """Unlike `Api.solve`, this counts and queues nothing."""
        found = []
        for chunk in chunked(problems, MAX_BATCH):
            request = wire.LookupRequest(
                target=target_id,
                problems=chunk,
                workspace_bytes=workspace_bytes,
                allow_unverified=allow_unverified,
            )
            found += one_each(
                self._http, self._http.post(Items[Result | None], "/v1/lookup", request).items, chunk
            )
        return found

    def snapshot(self, target_id: str, held: Snapshot | None = None, *, evidence: bool = False) -> Snapshot:
        """With unchecked results only if the service was started with --allow-unverified."""
        return fetch_changes(self._http, target_id, held or Snapshot(), evidence, self.withdrawn_on)

    def current(
        self, target_id: str, *, allow_unverified: bool = False, label: str | None = None
    ) -> Iterator[StoredResult]:
        self._check_label(label)
        path = f"/v1/targets/{segment(target_id)}/solutions"
        return self._http.lines(StoredResult, path, allow_unverified=allow_unverified, label=label)

    def page(
        self, where: ResultFilter | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Page[StoredResult]:
        self._check_label(where.label if where else None)
        filters = where.model_dump(exclude_defaults=True) if where else {}
        return self._http.get(Page[StoredResult], "/v1/solutions", **filters, cursor=cursor, limit=limit)

    def get(self, id_or_prefix: str) -> StoredResult:
        return self._http.get(StoredResult, f"/v1/solutions/{segment(id_or_prefix)}")

    def history(self, target_id: str, problem: Problem) -> list[StoredResult]:
        request = wire.ProblemRequest(target=target_id, problem=problem)
        return self._http.post(Items[StoredResult], "/v1/history", request).items

    def guidance(self, target: Target, problem: Problem) -> Guidance:
        return self._http.post(Guidance, "/v1/guidance", wire.GuidanceRequest(target=target, problem=problem))

    def quarantine(self, result_id: str, reason: str = "") -> StoredResult | None:
        return self._change_standing(result_id, "quarantine", wire.Withdrawal(reason=reason))

    def rollback(self, result_id: str, reason: str = "") -> StoredResult | None:
        return self._change_standing(result_id, "rollback", wire.Withdrawal(reason=reason))

    def release(self, result_id: str) -> StoredResult | None:
        return self._change_standing(result_id, "release", None)

    def withdrawn(self, limit: int = 100) -> list[StoredResult]:
        return self._http.get(Items[StoredResult], "/v1/withdrawn", limit=limit).items

    def withdrawn_on(self, target_id: str) -> list[StoredResult]:
        with suppress(NotFound):
            return list(self._http.lines(StoredResult, f"/v1/targets/{segment(target_id)}/withdrawn"))
        # A 0.1 service lacks that route, and lists only the latest withdrawals. Its backup has them all.
        found = self.withdrawn(MAX_PAGE)
        everything = found if len(found) < MAX_PAGE else self._http.lines(StoredResult, "/v1/backup")
        return [each for each in everything if each.target.id == target_id and each.standing != "active"]

    def _change_standing(self, result_id: str, verb: str, why: wire.Withdrawal | None) -> StoredResult | None:
        return self._http.post(wire.Current, f"/v1/solutions/{segment(result_id)}/{verb}", why).current


class Backup(CompatibleRoutes):
    def dump(self, target_id: str | None = None, *, label: str | None = None) -> Iterator[StoredResult]:
        self._check_label(label)
        return self._http.lines(StoredResult, "/v1/backup", target=target_id, label=label)

    def restore(self, results: Iterable[Result]) -> int:
        stored = (each if isinstance(each, StoredResult) else StoredResult(**dict(each)) for each in results)
        return sum(
            self._http.post(wire.Added, "/v1/backup", self._whole(wire.RestoreRequest(results=chunk))).added
            for chunk in chunked(stored, _RESULTS_A_REQUEST)
        )


class Guesses(CompatibleRoutes):
    def add(self, guesses: Iterable[Guess]) -> int:
        return sum(
            self._http.post(wire.Added, "/v1/guesses", self._whole(wire.GuessesRequest(guesses=chunk))).added
            for chunk in chunked(guesses, MAX_BATCH)
        )

    def all(self) -> Iterator[Guess]:
        return self._http.lines(Guess, "/v1/guesses")
