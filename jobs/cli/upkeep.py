"""Commands that look after a store."""

from pathlib import Path

import click

from betatrail.jobs.cli import options
from betatrail.jobs.cli.text import printable
from betatrail.jobs.progress import progress_bar
from betatrail.stream.errors import BetatrailError, InputError


@click.command()
@options.config
def sync(config: Path) -> None:
    """Learn new and changed models from the stored rows, without pulling.

    `run` and `ingest` do this as they start.
    """
    from betatrail.jobs.sync import synced

    options.start_logging()
    with synced(config):
        click.echo(f"The store matches {config}.")


@click.command()
@click.option("--repair", is_flag=True, help="Rebuild from the log whatever differs.")
@options.config
def verify(repair: bool, config: Path) -> None:
    """Fold the log again, and compare it with the stored states and trajectories."""
    from betatrail.storage import verify as checks

    with options.opened(config) as store:
        with progress_bar("Verifying") as advance:
            faults = checks.verify(store.database, advance)
        for subject, found in faults.items():
            for fault in found[:10] or ["ok"]:
                click.echo(printable(f"{subject}: {fault}"))
        if not any(faults.values()):
            return
        if not repair:
            raise BetatrailError("The store differs from its log. `betatrail verify --repair` rebuilds it.")
        with progress_bar("Repairing"):
            checks.repair(store.database, faults)
        click.echo(
            "Repaired from the log as it now is. Rows that it has lost come back only by "
            "ingesting them again."
        )


@click.command()
@click.argument("file", type=options.path_type)
@options.config
def backup(file: Path, config: Path) -> None:
    """Make a consistent copy in a SQLite file, also while the daemon runs."""
    from betatrail.storage.transfer import back_up

    with options.opened(config) as store, progress_bar("Copying"):
        back_up(store.database, file)
    click.echo(f"Wrote {file}.", err=True)


@click.command()
@click.argument("target")
@options.config
def copy(target: str, config: Path) -> None:
    """Copy the store, with both clocks intact, into an empty database.

    \b
    betatrail copy postgresql+psycopg://user@host/database
    """
    from betatrail.storage import transfer
    from betatrail.storage.database import Database

    with options.opened(config) as store, progress_bar("Copying") as advance:
        transfer.copy(store.database, database := Database.at(target), advance)
    click.echo(f"Copied to {database.name}. Point `store` at it.", err=True)


@click.command()
@click.option("--model", "models", multiple=True, help="A model, with all its versions.")
@click.option("--stream", "streams", multiple=True, help="A stream, with its whole log.")
@click.confirmation_option(prompt="This cannot be undone. Delete?", help="Do not ask.")
@options.config
def delete(models: tuple[str, ...], streams: tuple[str, ...], config: Path) -> None:
    """Delete models or streams from the store for good."""
    from betatrail.storage import transfer

    if not models and not streams:
        raise InputError("Name a --model or a --stream.")
    with options.opened(config) as store, store.database.writing() as transaction:
        for name in models:
            transfer.delete_model(transaction, name)
        for name in streams:
            transfer.delete_stream(transaction, name)
    click.echo(f"Deleted {', '.join([*models, *streams])}.", err=True)


COMMANDS = (sync, verify, backup, copy, delete)
