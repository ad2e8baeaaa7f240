"""Alembic runs this file, on the connection that `bring_up_to_date` hands it."""

from alembic import context

from betatrail.storage.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True
)
context.run_migrations()
