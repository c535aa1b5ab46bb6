"""SQL only: results, jobs and tokens, in SQLite or PostgreSQL."""

from gemmtune.cache.database import Database

__all__ = ["Database"]
