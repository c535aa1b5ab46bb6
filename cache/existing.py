"""Opening a database only to look at it."""

import os

from gemmtune.cache.connection import Sql
from gemmtune.cache.database import Database
from gemmtune.cache.location import describe, parse_location


def open_existing(location: str | None) -> Database | None:
    """None where there is none yet. Nothing is created or upgraded, so the format may be an older one."""
    url = parse_location(location, make_folder=False)
    if url.drivername == "sqlite" and not os.path.exists(describe(url)):
        return None
    probe = Sql(location, upgrade=False)
    try:
        return Database(location, upgrade=False) if probe.has_schema() else None
    finally:
        probe.close()
