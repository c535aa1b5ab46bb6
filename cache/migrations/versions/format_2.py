"""Format 2: labels, clients, the log of changes, expiring tokens, jobs' origins and workers' providers.

It also has each target's tuned FLOPs, and is the first that may hold block-scaled and grouped problems.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("targets", sa.Column("used_at_us", sa.BigInteger))
    op.add_column("targets", sa.Column("called_flops", sa.Double, nullable=False, server_default="0"))
    op.execute(
        "UPDATE targets SET called_flops = ("
        "SELECT coalesce(sum(flops * CASE WHEN calls > 0 THEN calls ELSE 1 END), 0) FROM problems "
        "WHERE target_id = targets.id AND result_seq IS NOT NULL)"
    )
    op.add_column("workers", sa.Column("providers", sa.Text))
    for name in ("expires_at_us", "used_at_us"):
        op.add_column("tokens", sa.Column(name, sa.BigInteger))
    for name in ("origin", "submission"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    op.create_index("jobs_by_submission", "jobs", ["submission"], unique=True)
    op.create_index("job_items_by_problem", "job_items", ["problem_id"])
    untuned = sa.text("result_seq IS NULL")
    op.create_index(
        "problems_untuned", "problems", ["target_id"], sqlite_where=untuned, postgresql_where=untuned
    )
    op.create_table(
        "labels",
        sa.Column("name", KEY, primary_key=True),
        sa.Column(
            "problem_id", sa.BigInteger, sa.ForeignKey("problems.id", ondelete="CASCADE"), primary_key=True
        ),
    )
    op.create_index("labels_by_problem", "labels", ["problem_id"])
    op.create_table(
        "changes",
        sa.Column("target_id", sa.Text, sa.ForeignKey("targets.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True),
        sa.Column("previous", sa.BigInteger, nullable=False),
        sa.Column("problem_ids", sa.Text, nullable=False),
    )
    op.create_table(
        "clients",
        sa.Column("target_id", sa.Text, sa.ForeignKey("targets.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("closed", sa.Boolean, nullable=False),
        sa.Column("seen_at_us", sa.BigInteger, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("clients_by_time", "clients", ["seen_at_us"])
