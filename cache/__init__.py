"""SQL only: results, jobs and tokens, in SQLite or PostgreSQL."""

from gemmtune.cache.database import Database
from gemmtune.cache.results import Snapshot

__all__ = ["Database", "Snapshot"]
