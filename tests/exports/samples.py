"""Made-up results and users' files, and an export of such results from a real database."""

import atexit
import sqlite3
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmtune.cache import Database
from gemmtune.formats.exports import ExportOptions, UsersFile, export
from gemmtune.model import Choice, Solution, StoredResult, Target
from tests.factories import LAYER, MI300X, make_result

MIB = 1 << 20


def rocm_validators(version="2.9.1", target=MI300X):
    return (
        f"Validator,PT_VERSION,{version}\n"
        "Validator,HIP_VERSION,702\n"
        f"Validator,HIPBLASLT_VERSION,{target.version}-{target.revision}\n"
        f"Validator,GCN_ARCH_NAME,{target.arch}\n"
        "Validator,ROCBLAS_VERSION,5.2.0.abc123\n"
    )


def like_for(name, target=MI300X):
    """The files that a format cannot do without."""
    return [rocm_validators(target=target)] * (name == "tunableop")


def amd_target(**changes):
    return Target(**{**dict(MI300X), "id": "", **changes})


def solution(index=7, workspace_bytes=0, name=None):
    """Each index has a name of its own, as solutions with one name are one kernel."""
    if name is None:
        name = "Cijk_made_up" if index == 7 else f"Cijk_made_up_{index}"
    return Solution(index=index, name=name, workspace_bytes=workspace_bytes)


def won(problem=LAYER, index=7, *, calls=0, target=MI300X, **changes):
    result = make_result(problem, target, **{"solution": solution(index), **changes})
    return StoredResult(**dict(result), calls=calls)


def withdrawn(result, standing="quarantined"):
    return result.model_copy(update={"standing": standing})


def fallback(pick, limit_bytes=MIB, time_us=45.0, default_time_us=60.0, is_default=False):
    times = {"time_us": time_us, "default_time_us": default_time_us}
    return Choice(workspace_limit_bytes=limit_bytes, solution=pick, is_default=is_default, **times)


def exported(name, *results, merge=None, like=(), gpu=None, **options):
    """`merge` is a file's text, and `like` a list of texts. Unconfirmed rows are allowed by default."""
    options.setdefault("allow_unconfirmed", gpu is None)
    files = {
        "merge": None if merge is None else UsersFile("theirs", merge),
        "like": [UsersFile("example", text) for text in like],
    }
    database = _shared_database()
    with closing(sqlite3.connect(database.location)) as sql:
        sql.executescript("DELETE FROM results; DELETE FROM problems; DELETE FROM targets;")
    database.backup.restore(results)
    return export(database, name, results[0].target, ExportOptions(**files, **options), gpu)


@cache
def _shared_database():
    """Emptying one database is much quicker than making a new one for each export."""
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    folder = cleanup.enter_context(TemporaryDirectory())
    return cleanup.enter_context(Database(Path(folder, "results.db")))


def reasons(export):
    return [omission.reason for omission in export.left_out]
