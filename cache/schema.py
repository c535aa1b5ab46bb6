"""The tables. A change here needs a migration; a test compares the two.

Columns ending in `_at_us` are microseconds since 1970. A transaction that changes a target's problems,
results, jobs or tasks first locks that target's row, so those writers never race or deadlock.
Claiming and renewing a lease touch one task each and need no such lock.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

from gemmtune.cache.dialects import UserText

metadata = MetaData()

# SQLite numbers rows by itself only in a column that is declared INTEGER.
_Serial = BigInteger().with_variant(Integer(), "sqlite")
# Sorted by bytes, so that a backup has one order whatever the database's locale.
_Key = Text().with_variant(Text(collation="C"), "postgresql")


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


def _of_tuned(name: str, *columns: str) -> Index:
    return _partial(f"problems_by_{name}", *columns, where="result_seq IS NOT NULL")


targets = Table(
    "targets",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("backend", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("revision", BigInteger, nullable=False, default=0),
    Column("hits", BigInteger, nullable=False, default=0),
    Column("misses", BigInteger, nullable=False, default=0),
    # Running sums over the current results, so that the overview reads no others (see totals.py).
    Column("results", BigInteger, nullable=False, default=0),
    Column("faster", BigInteger, nullable=False, default=0),
    Column("log_speedup", Double, nullable=False, default=0),
    Column("called_time_us", Double, nullable=False, default=0),
    Column("called_default_time_us", Double, nullable=False, default=0),
    Column("used_at_us", BigInteger),
    Column("called_flops", Double, nullable=False, server_default="0"),  # one more running sum
)

_LISTED_BY = "target_id m n k batch dtype trans flops calls speedup time_us is_default verified"

# One row for each problem on each target, tuned or not. It points at the one current result.
problems = Table(
    "problems",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("target_id", UserText, ForeignKey("targets.id"), nullable=False),
    Column("key", _Key, nullable=False),
    Column("family", Text, nullable=False),
    Column("m", BigInteger, nullable=False),
    Column("n", BigInteger, nullable=False),  # like `flops`, of the problem as it is tuned
    Column("k", BigInteger, nullable=False),
    Column("batch", BigInteger, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("trans", Text, nullable=False),
    Column("flops", Double, nullable=False),
    Column("calls", BigInteger, nullable=False, default=0),
    Column("misses", BigInteger, nullable=False, default=0),
    # The current result, and copies of the columns by which it is listed.
    Column("result_seq", BigInteger),
    Column("speedup", Double),
    Column("time_us", Double),
    Column("is_default", Boolean),
    Column("verified", Boolean),
    # Why tuning failed. Lookups do not queue it again before `retry_at_us` (see failures.py).
    Column("failure", UserText),
    Column("retry_at_us", BigInteger),
    Column("body", Text, nullable=False),
    Index("problems_by_key", "key", "target_id", unique=True),
    _partial("problems_by_misses", "misses", where="misses > 0"),
    _partial("problems_untuned", "target_id", where="result_seq IS NULL"),
    _of_tuned("result", "result_seq"),
    _of_tuned("family", "family", "n", "result_seq"),
    _of_tuned("shape", "m", "n", "k"),
    _of_tuned("likeness", "target_id", "dtype", "trans", "n", "m"),
    *(_of_tuned(column, column, "result_seq") for column in _LISTED_BY.split()),
)

# Nothing but a result's standing ever changes, and only pruning removes one.
results = Table(
    "results",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("id", UserText, nullable=False, unique=True),
    Column("problem_id", BigInteger, ForeignKey("problems.id"), nullable=False),
    Column("ranked_at_us", BigInteger, nullable=False),
    Column("standing", Text, nullable=False),
    Column("reason", UserText, nullable=False),
    Column("decided_at_us", BigInteger),
    # These three describe `Result.winner`, and `workspace_bytes` the Lt winner.
    Column("speedup", Double, nullable=False),
    Column("time_us", Double, nullable=False),
    Column("is_default", Boolean, nullable=False),
    Column("verified", Boolean, nullable=False),
    Column("workspace_bytes", BigInteger, nullable=False),
    Column("brief", Text, nullable=False),  # served as it is
    Column("with_evidence", Text),  # NULL where that adds nothing
    Index("results_by_problem", "problem_id"),
    _partial("results_withdrawn", "decided_at_us", where="standing != 'active'"),
)

labels = Table(
    "labels",
    metadata,
    Column("name", _Key, primary_key=True),
    Column("problem_id", BigInteger, ForeignKey("problems.id", ondelete="CASCADE"), primary_key=True),
    Index("labels_by_problem", "problem_id"),
)

# Which problems each of a target's recent revisions changed (see revisions.py).
changes = Table(
    "changes",
    metadata,
    Column("target_id", UserText, ForeignKey("targets.id", ondelete="CASCADE"), primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    Column("previous", BigInteger, nullable=False),
    Column("problem_ids", Text, nullable=False),
)

guesses = Table(
    "guesses",
    metadata,
    Column("key", _Key, primary_key=True),
    Column("digest", _Key, primary_key=True),
    Column("backend", Text, nullable=False),
    Column("body", Text, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("id", UserText, nullable=False, unique=True),
    Column("target_id", UserText, ForeignKey("targets.id"), nullable=False),
    Column("state", Text, nullable=False),  # open, done, failed or cancelled
    Column("title", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("settings", Text, nullable=False),
    Column("force", Boolean, nullable=False),
    # Set while a job that a lookup made is open, so that equal lookups find it.
    Column("lookup", Text, unique=True),
    Column("created_by", UserText, nullable=False),
    Column("created_at_us", BigInteger, nullable=False),
    Column("finished_at_us", BigInteger),
    Column("origin", Text),
    Column("submission", UserText),
    Index("jobs_by_submission", "submission", unique=True),
    Index("jobs_by_state", "state", "seq"),
    Index("jobs_by_finish", "finished_at_us"),
)

job_items = Table(
    "job_items",
    metadata,
    Column("job_id", UserText, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("problem_id", BigInteger, ForeignKey("problems.id"), primary_key=True),
    Column("position", Integer, nullable=False),
    Column("state", Text, nullable=False),  # open, cached, done, failed or cancelled
    Column("attempts", Integer, nullable=False, default=0),
    Column("error", UserText),
    Column("result_id", Text),
    Index("job_items_by_state", "job_id", "state"),
    Index("job_items_by_problem", "problem_id"),
    _partial("job_items_open", "problem_id", where="state = 'open'"),
)

# The work that open job items share: one row for a problem, waiting or running, and none once it has ended.
tasks = Table(
    "tasks",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("problem_id", BigInteger, ForeignKey("problems.id"), nullable=False, unique=True),
    Column("target_id", UserText, ForeignKey("targets.id"), nullable=False),
    Column("priority", Integer, nullable=False),
    Column("misses", BigInteger, nullable=False),
    Column("settings", Text, nullable=False),
    Column("attempts", Integer, nullable=False, default=0),
    Column("error", UserText),
    Column("lease", UserText, unique=True),
    Column("worker_id", UserText),
    Column("expires_at_us", BigInteger, nullable=False, default=0),  # in the past unless it is held
    Index("tasks_by_expiry", "expires_at_us"),
)
Index("tasks_by_urgency", tasks.c.target_id, tasks.c.priority.desc(), tasks.c.misses.desc(), tasks.c.seq)

workers = Table(
    "workers",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("target_id", UserText, ForeignKey("targets.id"), nullable=False),
    Column("host", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("seen_at_us", BigInteger, nullable=False),
    Column("providers", Text),  # NULL for a worker that has only `lt`, and says nothing of others
    Index("workers_by_target", "target_id", "seen_at_us"),
)

clients = Table(
    "clients",
    metadata,
    Column("target_id", UserText, ForeignKey("targets.id", ondelete="CASCADE"), primary_key=True),
    Column("id", UserText, primary_key=True),
    Column("closed", Boolean, nullable=False),
    Column("seen_at_us", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Index("clients_by_time", "seen_at_us"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("name", UserText, nullable=False),
    Column("role", Text, nullable=False),
    Column("secret_sha256", Text, nullable=False, unique=True),
    Column("created_at_us", BigInteger, nullable=False),
    Column("revoked_at_us", BigInteger),
    Column("expires_at_us", BigInteger),
    Column("used_at_us", BigInteger),
    _partial("tokens_by_live_name", "name", where="revoked_at_us IS NULL", unique=True),
)
