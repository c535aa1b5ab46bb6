"""Logging once when the database stops taking writes, and finding out when it takes them again."""

import asyncio
import logging
from time import monotonic

from gemmtune.cache import Database

WATCH_S = 2.0
# Otherwise an idle service would learn of a full disk only by losing a result.
_TRY_WHILE_WELL_S = 60.0

logger = logging.getLogger(__name__)


class WriteWatch:
    def __init__(self, database: Database) -> None:
        self._writes = database.writes
        self._is_logged = False
        self._tried_at = monotonic()

    async def watch(self) -> None:
        """To be called every WATCH_S."""
        if self._writes.fault and not self._is_logged:
            logger.error("database refuses writes", extra={"cause": self._writes.fault})
            self._is_logged = True
        if self._is_logged or monotonic() - self._tried_at > _TRY_WHILE_WELL_S:
            self._tried_at = monotonic()
            await asyncio.to_thread(self._writes.try_writing)
            if self._is_logged:
                logger.info("database takes writes again")
            self._is_logged = False
