"""Passing a stored result's JSON on to a reader, without what that reader does not know."""

from sqlalchemy import column, select, table

from gemmtune.cache.migrations import FORMATS
from gemmtune.model import Result
from gemmtune.model.compatibility import restrict_json, restrict_own_json
from gemmtune.model.features import Features

# Read with the rows, because a newer release may upgrade the database while this one serves it.
stored_format = select(table("alembic_version", column("version_num"))).scalar_subquery().label("format")


def restricted_json(body: str, database_format: str, known: Features) -> str | None:
    """None if the reader would not understand it."""
    # A format that this release knows holds no feature that it does not know.
    restrict = restrict_own_json if database_format in FORMATS else restrict_json
    return restrict(Result, body, known)
