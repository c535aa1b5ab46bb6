"""One running copy of the service: its database, and what it keeps beside it. Routes get it as `Served`."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, NotFound, Refused
from gemmtune.model import Demand, Job, Settings, Target, Token
from gemmtune.model.pruning import Pruned, PruneRequest
from gemmtune.service.body_budget import BodyBudget
from gemmtune.service.errors import HttpError
from gemmtune.service.leases import Leases
from gemmtune.service.metrics import Metrics
from gemmtune.service.response_cache import ResponseCache
from gemmtune.service.settings import ServiceSettings
from gemmtune.service.snapshots import Snapshots
from gemmtune.service.turns import Turns
from gemmtune.service.usage import Usage
from gemmtune.service.waiting import Waiters

Found = TypeVar("Found")

_READERS = 4
_READ_TIMEOUT_S = 20.0

logger = logging.getLogger(__name__)


class ServiceState:
    def __init__(self, database: Database, settings: ServiceSettings) -> None:
        self.database = database
        self.settings = settings
        self.responses = ResponseCache()
        self.metrics = Metrics(database)
        self.usage = Usage(database, self.metrics)
        self.snapshots = Snapshots(database, settings.max_snapshot_bytes, threads=8)
        # A caller can make up hundreds of sets of features, and each needs a reading of its own. Those must
        # neither hold up nor push out the snapshots of this release's clients and of 0.1's.
        self.rare_snapshots = Snapshots(database, settings.max_snapshot_bytes // 4, threads=1)
        self.waiters = Waiters(settings.max_waiting)
        self.heavy_turns = Turns(settings.max_heavy_requests, max_waiting=8)
        # By the caller's name, so that one token cannot keep all turns from the others.
        self.own_heavy_turns = defaultdict[str, Turns](
            partial(Turns, max(settings.max_heavy_requests - 1, 1), 8)
        )
        self.stream_turns = defaultdict[str, Turns](partial(Turns, 4, max_waiting=200))
        self.body_budgets: defaultdict[object, BodyBudget] = defaultdict(BodyBudget)
        self.queue = Leases(database, self.metrics, self.responses, settings.lease_s)
        self.default_target: str | None = None
        self.on_queued: Callable[[], None] = lambda: None
        self._readers = ThreadPoolExecutor(_READERS, "lookup")
        self.metrics.waiting.set_function(lambda: self.waiters.count)

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)
        self.snapshots.close()
        self.rare_snapshots.close()

    def changed(self) -> None:
        """Call after a write to results or targets. Other replicas notice by themselves."""
        self.responses.forget()

    async def read(self, query: Callable[[], Found]) -> Found:
        """Run a quick query on threads that no write, page or export can occupy."""
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                return await asyncio.get_running_loop().run_in_executor(self._readers, query)
        except TimeoutError as error:
            raise DatabaseUnavailable(f"the database did not answer in {_READ_TIMEOUT_S:g} s") from error

    async def authenticate(self, secret: str) -> Token | None:
        token = await self.read(lambda: self.database.tokens.authenticate(secret))
        if token:
            self.usage.note_token(token.id)
        return token

    def resolve_target(self, wanted: Target | str | None) -> Target:
        """The target that a request means. One that is given whole need not be known."""
        try:
            if isinstance(wanted, Target):
                with suppress(NotFound):  # it then stands for a target without a digest
                    return self.database.targets.described(wanted) if wanted.is_description else wanted
                return wanted
            return self.database.targets.resolve(wanted or self.default_target)
        except NotFound as error:
            raise HttpError(404, str(error), field="target") from error
        except Refused as error:
            raise HttpError(422, str(error), field="target") from error

    def target_id(self, wanted: Target | str | None) -> str:
        """As `resolve_target`, but an unknown id stands: a first `tune` asks before its target is known."""
        if not isinstance(wanted, str):
            return self.resolve_target(wanted).id
        try:
            return self.database.targets.resolve(wanted).id
        except NotFound:
            return wanted

    def register_target(self, wanted: Target | str | None) -> Target:
        """As `resolve_target`, for a write: afterwards the target is known."""
        target = self.resolve_target(wanted)
        if isinstance(wanted, Target) and target.id not in self.database.targets.revisions():
            self.database.targets.add(target)
            self.changed()
        return target

    def submit(
        self,
        target: Target,
        demands: Sequence[Demand],
        settings: Settings | None = None,
        **options: Any,
    ) -> Job:
        """Takes the options of `Jobs.submit`."""
        job = self.database.jobs.submit(target, demands, settings or self.settings.tuning, **options)
        self.note_submitted(job)
        return job

    def note_submitted(self, job: Job) -> None:
        self.on_queued()
        fields = {"job": job.id, "target": job.target, "problems": job.total, "caller": job.created_by}
        logger.info("job submitted", extra=fields)

    def prune(self, request: PruneRequest, *, caller: str) -> Pruned:
        pruned = self.database.pruning.prune(request)
        if pruned.done:
            self.changed()
            removed = sum(each.current + each.earlier for each in pruned.targets)
            logger.info("pruned", extra={**request.model_dump(), "results": removed, "caller": caller})
        return pruned
