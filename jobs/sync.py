"""Brings a store in line with the config. Nothing is ever deleted here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from betatrail.jobs.advance import Advancer, isolated
from betatrail.jobs.config import Config
from betatrail.jobs.config_file import ConfigFile
from betatrail.jobs.progress import progress_bar
from betatrail.storage import Store, catalog
from betatrail.storage.database import Database, Transaction
from betatrail.storage.status import row_count
from betatrail.storage.tracker import Tracker
from betatrail.stream.errors import InputError, suggest

log = logging.getLogger(__name__)


@contextmanager
def synced(path: Path) -> Iterator[Advancer]:
    """The config's store, made or brought up to date, for a command that writes."""
    config = Config(ConfigFile(path))
    with Store(config.file.store, create=True) as store:
        sync(store.database, config, retire=False)
        yield Advancer(store.database, config)


def sync(database: Database, config: Config, retire: bool) -> None:
    """Create what is new and rebuild what changed, in one commit.

    With `retire`, models that left the config stop learning. Only the daemon asks for that, so an
    `ingest` under another config cannot stop the daemon's models.
    """
    with database.writing() as transaction:
        for name in config.streams:
            _sync_stream(transaction, config, name)
        for name in config.models:
            _sync_model(transaction, config, name)
        _check_alert_keys(transaction, config)
        for model in catalog.live_models(transaction.connection):
            if retire and model.name not in config.models:
                catalog.retire_model(transaction, model)
                log.info("%s has left the config and stops learning; its history stays.", model.name)


def _check_alert_keys(transaction: Transaction, config: Config) -> None:
    for name, alert in config.alerts.items():
        if alert.model and alert.key is not None:
            stream = catalog.stream(transaction.connection, config.models[alert.model].stream)
            if (keys := catalog.key_ids(transaction.connection, stream.id)) and alert.key not in keys:
                log.warning("%s: there is no key %r yet. %s", name, alert.key, suggest(alert.key, keys))


def _sync_stream(transaction: Transaction, config: Config, name: str) -> None:
    stream = config.streams[name]
    layout = stream.model_dump(include={"time", "key", "id", "interval"}) | {"identity": stream.identity}
    if (stored := catalog.streams(transaction.connection).get(name)) is None:
        return catalog.create_stream(transaction, name, layout)
    # Naming a time column, or renaming any, leaves the stored rows' meaning as it is.
    meanings = [(was["identity"], bool(was["key"]), was.get("interval")) for was in (stored.layout, layout)]
    if stored.timed is not None and meanings[0] != meanings[1]:
        was = ", ".join(
            f"{role}: {value}" for role, value in stored.layout.items() if value and role != "identity"
        )
        raise InputError(
            f"The stored rows of {name} were identified with {was or 'no key and no id'}, "
            "which cannot change. "
            f"Restore that, give the stream a new name, or run `betatrail delete --stream {name}`."
        )
    catalog.update_stream(transaction, stored, layout=layout)


def _sync_model(transaction: Transaction, config: Config, name: str) -> None:
    model, streams = config.models[name], catalog.streams(transaction.connection)
    fold, stream, written = model.fold([]), streams[model.stream], config.file.model_text(name)
    joins = [
        list(j) for j in config.joins[model.stream] if any(c.startswith(f"{j.prefix}_") for c in fold.columns)
    ]
    stored = catalog.models(transaction.connection)
    if (
        (same := stored.get(name))
        and not same.removed
        and (repr(same.settings), same.joins) == (repr(model.dump()), joins)
    ):
        return catalog.update_model(transaction, same, written=written)
    if clash := next((other for other in stored if other != name and other.lower() == name.lower()), None):
        raise InputError(f"SQL cannot tell {name} from the stored model {clash}. Choose another name.")

    described = {"settings": model.dump(), "terms": model.terms(), "has_labels": model.has_labels}
    record = catalog.create_model(
        transaction, name=name, stream=stream.id, written=written, joins=joins, **described
    )
    problems: dict[str, str] = {}
    if rows := row_count(transaction.connection, stream):
        log.info("%s is %s: learning from %s stored rows.", name, "rebuilt" if same else "new", f"{rows:,}")
        with isolated(transaction, record, problems), progress_bar(name, rows) as advance:
            tracker = Tracker(transaction, stream, record, fold)
            for stretch in tracker.rebuild():
                advance(len(stretch.batch))
            tracker.finish()
    if problem := problems.get(name) or catalog.unknown_column(fold.columns, stream, joins, streams):
        log.error("%s: %s", name, problem)
