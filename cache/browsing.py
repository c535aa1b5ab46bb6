"""What a person who pages through lists needs, and a program does not: counts, menus and a way back."""

from collections.abc import Sequence

from sqlalchemy import select

from gemmtune.cache import listing
from gemmtune.cache.connection import Sql
from gemmtune.cache.job_queries import read_item_page
from gemmtune.cache.labels import label_names
from gemmtune.cache.pagination import decode_cursor, encode_cursor
from gemmtune.cache.schema import jobs
from gemmtune.model import JobItem, ResultFilter

MOST_COUNTED = 10_000


class Browsing:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def count(self, where: ResultFilter) -> listing.Matches:
        return listing.count(self._sql, where, MOST_COUNTED)

    def families(self, where: ResultFilter, limit: int) -> list[str]:
        return listing.families(self._sql, where, limit)

    def label_names(self) -> list[str]:
        return label_names(self._sql)

    def results_before(self, where: ResultFilter, cursor: str, limit: int) -> str | None:
        """The cursor of the page before the one at `cursor`. The first page has none."""
        return listing.cursor_before(self._sql, where, cursor, limit)

    def jobs_before(self, cursor: str, limit: int) -> str | None:
        """As `results_before`, for the list of all jobs."""
        query = select(jobs.c.seq).where(jobs.c.seq >= decode_cursor(cursor, "jobs", [int])[0])
        rows = self._sql.read(query.order_by(jobs.c.seq).offset(limit).limit(1))
        return encode_cursor("jobs", rows[0]) if rows else None

    def job_items(self, job_id: str, *, offset: int, limit: int) -> Sequence[JobItem]:
        return read_item_page(self._sql, job_id, offset=offset, limit=limit)
