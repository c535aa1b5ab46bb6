"""The queue as workers see it, whether they come over HTTP or run in this process."""

import logging

from gemmtune.cache import Database
from gemmtune.model import Assignment, Result, StoredResult, Worker
from gemmtune.model.features import FEATURES, Features
from gemmtune.service.metrics import Metrics
from gemmtune.service.response_cache import ResponseCache

logger = logging.getLogger(__name__)


class Leases:
    def __init__(
        self, database: Database, metrics: Metrics, responses: ResponseCache, lease_s: float
    ) -> None:
        self._queue = database.queue
        self._metrics = metrics
        self._responses = responses
        self._lease_s = lease_s

    def claim(self, worker: Worker, features: Features = FEATURES) -> Assignment | None:
        return self._queue.claim(worker, lease_s=self._lease_s, features=features)

    def renew(self, lease: str) -> None:
        self._queue.renew(lease, lease_s=self._lease_s)

    def finish(self, lease: str, result: Result) -> StoredResult:
        stored = self._queue.finish(lease, result)
        self._responses.forget()
        self._metrics.tuning_s.observe(result.tuning_s)
        fields = {"result": stored.id, "target": result.target.id, "problem": str(result.problem)}
        logger.info("result stored", extra=fields)
        return stored

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None:
        self._queue.fail(lease, reason, permanent=permanent)
        self._metrics.failures.inc()
        logger.warning("tuning failed", extra={"reason": reason, "permanent": permanent})

    def release(self, lease: str) -> None:
        self._queue.release(lease)
