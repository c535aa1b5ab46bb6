"""Prometheus metrics. Counters are this replica's; gauges come from the database and are the fleet's."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable

_REQUEST_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
_TUNING_BUCKETS_S = (0.25, 0.5, 1, 2, 4, 8, 30, 120, 600, 3600)
_FLEET_GAUGES = (
    ("gemmtune_results", "results", "Problems with a current result."),
    ("gemmtune_queue_depth", "queued", "Problems waiting for a worker."),
    ("gemmtune_running", "running", "Problems being tuned."),
    ("gemmtune_workers", "live_workers", "Live workers."),
)


class Metrics:
    def __init__(self, database: Database) -> None:
        self.registry = registry = CollectorRegistry()
        self.hits = Counter("gemmtune_hits", "Problems that lookups found.", registry=registry)
        self.misses = Counter("gemmtune_misses", "Problems that lookups did not find.", registry=registry)
        self.failures = Counter("gemmtune_tuning_failures", "Failed attempts to tune.", registry=registry)
        self.waiting = Gauge("gemmtune_waiting_requests", "Requests waiting for a job.", registry=registry)
        self.tuning_s = Histogram(
            "gemmtune_tuning_seconds", "Time to tune a problem.", buckets=_TUNING_BUCKETS_S, registry=registry
        )
        requests_s = Histogram(
            "gemmtune_request_seconds",
            "Time to answer a request.",
            ["route", "status"],
            buckets=_REQUEST_BUCKETS_S,
            registry=registry,
        )
        self._requests_s = cache(requests_s.labels)
        registry.register(_Fleet(database))
        ProcessCollector(registry=registry)

    def count_request(self, route: str, status: int, duration_s: float) -> None:
        self._requests_s(route, status).observe(duration_s)


class _Fleet(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        try:
            summaries, is_up = self._database.targets.summaries(), True
        except (DatabaseUnavailable, DatabaseUnusable):
            summaries, is_up = [], False
        yield GaugeMetricFamily("gemmtune_database_up", "Whether the database answers.", value=is_up)
        is_writable = is_up and not self._database.writes.fault
        yield GaugeMetricFamily("gemmtune_database_writable", "Whether it takes writes.", value=is_writable)
        for name, field, description in _FLEET_GAUGES:
            gauge = GaugeMetricFamily(name, description, labels=["target"])
            for summary in summaries:
                gauge.add_metric([summary.target.id], getattr(summary, field))
            yield gauge
