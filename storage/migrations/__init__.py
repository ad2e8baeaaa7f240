"""Alembic migrations. A new store is made from `schema` and stamped; an older one is upgraded."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from betatrail.storage import schema

FOLDER = Path(__file__).parent


def _config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config


def known_formats() -> set[str]:
    return {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}


def bring_up_to_date(connection: Connection, found: str | None) -> None:
    """Within the caller's transaction, so that a failure leaves the store as it was."""
    if found is None:
        schema.metadata.create_all(connection)
        command.stamp(_config(connection), "head")
    else:
        command.upgrade(_config(connection), "head")
