"""Format 1: the first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_targets()
    _create_problems()
    _create_results()
    _create_jobs()
    _create_queue()
    _create_tokens()


def _required(kind: sa.types.TypeEngine[object] | type, *names: str) -> list[sa.Column[object]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _target_id() -> sa.Column[str]:
    return sa.Column("target_id", sa.Text, sa.ForeignKey("targets.id"), nullable=False)


def _partial_index(name: str, table: str, columns: list[str], where: str, *, unique: bool = False) -> None:
    clause = sa.text(where)
    op.create_index(name, table, columns, unique=unique, sqlite_where=clause, postgresql_where=clause)


def _create_targets() -> None:
    op.create_table(
        "targets",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "backend", "body"),
        *_required(sa.BigInteger, "revision", "hits", "misses", "results", "faster"),
        *_required(sa.Double, "log_speedup", "called_time_us", "called_default_time_us"),
    )


def _create_problems() -> None:
    op.create_table(
        "problems",
        sa.Column("id", SERIAL, primary_key=True),
        _target_id(),
        sa.Column("key", KEY, nullable=False),
        *_required(sa.Text, "family"),
        *_required(sa.BigInteger, "m", "n", "k", "batch"),
        *_required(sa.Text, "dtype", "trans"),
        *_required(sa.Double, "flops"),
        *_required(sa.BigInteger, "calls", "misses"),
        sa.Column("result_seq", sa.BigInteger),
        sa.Column("speedup", sa.Double),
        sa.Column("time_us", sa.Double),
        sa.Column("is_default", sa.Boolean),
        sa.Column("verified", sa.Boolean),
        sa.Column("failure", sa.Text),
        sa.Column("retry_at_us", sa.BigInteger),
        *_required(sa.Text, "body"),
    )
    op.create_index("problems_by_key", "problems", ["key", "target_id"], unique=True)
    _partial_index("problems_by_misses", "problems", ["misses"], "misses > 0")
    listed_by = "target_id m n k batch dtype trans flops calls speedup time_us is_default verified"
    for name, columns in {
        "result": ["result_seq"],
        "family": ["family", "n", "result_seq"],
        "shape": ["m", "n", "k"],
        "likeness": ["target_id", "dtype", "trans", "n", "m"],
        **{column: [column, "result_seq"] for column in listed_by.split()},
    }.items():
        _partial_index(f"problems_by_{name}", "problems", columns, "result_seq IS NOT NULL")


def _create_results() -> None:
    op.create_table(
        "results",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("problem_id", sa.BigInteger, sa.ForeignKey("problems.id"), nullable=False),
        *_required(sa.BigInteger, "ranked_at_us"),
        *_required(sa.Text, "standing", "reason"),
        sa.Column("decided_at_us", sa.BigInteger),
        *_required(sa.Double, "speedup", "time_us"),
        *_required(sa.Boolean, "is_default", "verified"),
        *_required(sa.BigInteger, "workspace_bytes"),
        *_required(sa.Text, "brief"),
        sa.Column("with_evidence", sa.Text),
    )
    op.create_index("results_by_problem", "results", ["problem_id"])
    _partial_index("results_withdrawn", "results", ["decided_at_us"], "standing != 'active'")
    op.create_table(
        "guesses",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("digest", KEY, primary_key=True),
        *_required(sa.Text, "backend", "body"),
    )


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        _target_id(),
        *_required(sa.Text, "state", "title"),
        *_required(sa.Integer, "priority"),
        *_required(sa.Text, "settings"),
        *_required(sa.Boolean, "force"),
        sa.Column("lookup", sa.Text, unique=True),
        *_required(sa.Text, "created_by"),
        *_required(sa.BigInteger, "created_at_us"),
        sa.Column("finished_at_us", sa.BigInteger),
    )
    op.create_index("jobs_by_state", "jobs", ["state", "seq"])
    op.create_index("jobs_by_finish", "jobs", ["finished_at_us"])
    op.create_table(
        "job_items",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("problem_id", sa.BigInteger, sa.ForeignKey("problems.id"), primary_key=True),
        *_required(sa.Integer, "position"),
        *_required(sa.Text, "state"),
        *_required(sa.Integer, "attempts"),
        sa.Column("error", sa.Text),
        sa.Column("result_id", sa.Text),
    )
    op.create_index("job_items_by_state", "job_items", ["job_id", "state"])
    _partial_index("job_items_open", "job_items", ["problem_id"], "state = 'open'")


def _create_queue() -> None:
    op.create_table(
        "tasks",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("problem_id", sa.BigInteger, sa.ForeignKey("problems.id"), nullable=False, unique=True),
        _target_id(),
        *_required(sa.Integer, "priority"),
        *_required(sa.BigInteger, "misses"),
        *_required(sa.Text, "settings"),
        *_required(sa.Integer, "attempts"),
        sa.Column("error", sa.Text),
        sa.Column("lease", sa.Text, unique=True),
        sa.Column("worker_id", sa.Text),
        *_required(sa.BigInteger, "expires_at_us"),
    )
    op.create_index("tasks_by_expiry", "tasks", ["expires_at_us"])
    op.create_index(
        "tasks_by_urgency", "tasks", ["target_id", sa.text("priority DESC"), sa.text("misses DESC"), "seq"]
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, primary_key=True),
        _target_id(),
        *_required(sa.Text, "host", "device"),
        *_required(sa.BigInteger, "seen_at_us"),
    )
    op.create_index("workers_by_target", "workers", ["target_id", "seen_at_us"])


def _create_tokens() -> None:
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "name", "role"),
        sa.Column("secret_sha256", sa.Text, nullable=False, unique=True),
        *_required(sa.BigInteger, "created_at_us"),
        sa.Column("revoked_at_us", sa.BigInteger),
    )
    _partial_index("tokens_by_live_name", "tokens", ["name"], "revoked_at_us IS NULL", unique=True)
