"""What a replay goes through: a file or a frame, or a stored stream."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from betatrail.jobs.progress import prefetched, progress_bar
from betatrail.stream.errors import InputError
from betatrail.stream.files import Recording, read_file
from betatrail.stream.folds import Fold
from betatrail.stream.layout import Layout
from betatrail.stream.observations import KEY, TIME, column_name, concatenate, join_by_time, no_observations
from betatrail.stream.times import Precision

log = logging.getLogger(__name__)
BATCH_CELLS = 4_000_000


@dataclass
class Rows:
    """Observations that can be gone through more than once."""

    batches: Callable[[], Iterable[pa.Table]]
    count: int
    precision: Precision | None  # None where they have no times


@contextmanager
def file_rows(source: Any, layout: Layout, fold: Fold, joins: Mapping[str, Any]) -> Iterator[Rows]:
    """`joins` maps a prefix to another file or frame, whose columns are matched by time."""
    source = source.to_frame() if isinstance(source, pd.Series) else source
    prefixes = {f"{column_name(prefix)}_": other for prefix, other in joins.items()}
    own = [column for column in fold.columns if not column.startswith(tuple(prefixes))]
    with ExitStack() as opened:
        with progress_bar("Reading"):
            recording = opened.enter_context(read_file(source, layout, sorted(own), only_needed=True))
        _warn_of_troubles(recording, fold)
        partners = {}
        for prefix, other in prefixes.items():
            theirs = [column.removeprefix(prefix) for column in fold.columns if column.startswith(prefix)]
            with read_file(other, Layout(timezone=layout.timezone), theirs, only_needed=True) as partner:
                partners[prefix[:-1]] = rows = concatenate(partner.batches())
            if not (partner.timed and recording.timed) or len(rows[KEY].unique()) > 1:
                raise InputError("A join needs times in both inputs, and one series in the joined one.")

        def batches() -> Iterator[pa.Table]:
            for batch in prefetched(recording.batches(BATCH_CELLS // (16 + 4 * len(fold.terms)))):
                for prefix, rows in partners.items():
                    batch = join_by_time(batch, prefix, rows)
                yield batch

        yield Rows(batches, recording.rows, recording.precision if recording.timed else None)


def _warn_of_troubles(recording: Recording, fold: Fold) -> None:
    for place, reason, _ in recording.rejects[:10]:
        log.warning("Set aside: %s: %s", place, reason)
    if len(recording.rejects) > 10:
        log.warning("In all, %s rows could not be read.", f"{len(recording.rejects):,}")
    if recording.repeats:
        log.warning("%s rows are overruled by later ones with their id.", f"{recording.repeats:,}")
    if fold.looks_back and recording.timed:
        sample = next(recording.batches(10_000), no_observations())
        if 2 * len(sample.group_by([KEY, TIME]).aggregate([])) + 10 < len(sample):
            log.warning(
                "Most rows share their time, so lags may run from one series into another. "
                "If the file holds several, name the column that tells them apart with --key."
            )


@contextmanager
def stored_rows(path: Path, name: str, fold: Fold) -> Iterator[Rows]:
    """The current rows of a stream, with its joins, from the store of the config at `path`."""
    from betatrail.jobs.config import Config
    from betatrail.jobs.config_file import ConfigFile
    from betatrail.storage import Store, catalog
    from betatrail.storage.log import Log, Partners
    from betatrail.storage.status import row_count

    config = Config(ConfigFile(path))
    joins = config.joins.get(name, [])
    with Store(config.file.store) as store, store.database.reading() as connection:
        stream, partners = catalog.stream(connection, name), Partners(connection, joins)
        if problem := catalog.unknown_column(fold.columns, stream, joins, catalog.streams(connection)):
            raise InputError(problem)
        keys = dict.fromkeys(catalog.key_ids(connection, stream.id).values())
        reader = Log(connection, stream, columns=fold.columns)
        yield Rows(
            lambda: map(partners.join, reader.after(keys)),
            row_count(connection, stream),
            Precision(stream.precision),
        )
