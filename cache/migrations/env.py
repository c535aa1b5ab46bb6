"""Run by Alembic, inside the transaction that `bring_up_to_date` has opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
