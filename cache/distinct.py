"""The few different values of an indexed column that has very many rows."""

from sqlalchemy import ColumnElement, select

from gemmtune.cache.connection import Sql


def distinct_values(
    sql: Sql, column: ColumnElement[str], *conditions: ColumnElement[bool], limit: int
) -> list[str]:
    """Steps through the column's index from one value to the next, where DISTINCT would read every row."""
    least = select(column).where(*conditions).order_by(column).limit(1)
    found = select(least.scalar_subquery().label("value")).cte("found", recursive=True)
    following = least.where(column > found.c.value).correlate(found).scalar_subquery()
    found = found.union_all(select(following).where(found.c.value.is_not(None)))
    return [row.value for row in sql.read(select(found).limit(limit)) if row.value is not None]
