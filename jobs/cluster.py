"""Replay on Dask. Workers run the very same fold, so they give the same bits."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from betatrail.jobs.replay_inputs import Rows, file_rows
from betatrail.jobs.replays import Replay
from betatrail.stream import engine
from betatrail.stream.design import SetAside
from betatrail.stream.errors import BetatrailError, InputError, import_extra
from betatrail.stream.folds import Fold, Folded, LearnerFold
from betatrail.stream.inference.summary import estimates_by_key
from betatrail.stream.layout import Layout
from betatrail.stream.learners import parse_model
from betatrail.stream.learners.average import AverageFold
from betatrail.stream.observations import KEY, column_name
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged
from betatrail.stream.times import Precision
from betatrail.stream.writers import write_parquet

log = logging.getLogger(__name__)
Client = Any


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Client]:
    if workers and scheduler:
        raise InputError("Give --workers or --scheduler, not both.")
    distributed = import_extra("distributed", "dask")
    local = {"n_workers": workers, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    try:
        client = (
            distributed.Client(scheduler, timeout=10)
            if scheduler
            else distributed.Client(**local, silence_logs=logging.CRITICAL)
        )
    except (OSError, ValueError) as error:
        raise BetatrailError(f"Cannot reach the Dask scheduler: {error}") from None
    with client:
        yield client


def spread(fold: Fold, client: Client) -> Fold:
    """The same fold, with its keys and its members learned on the workers."""
    if isinstance(fold, LearnerFold):
        return _SpreadKeys(fold, client)
    if isinstance(fold, AverageFold):
        fold.members = [spread(member, client) for member in fold.members]
        fold.map = ThreadPoolExecutor(len(fold.members)).map
    else:
        log.warning("A River model keeps its state in one process, so it is learned here.")
    return fold


class _SpreadKeys(LearnerFold):
    def __init__(self, fold: LearnerFold, client: Client) -> None:
        super().__init__(fold.model, fold.found, detailed=True)
        self.client = client

    def run(self, batch: pa.Table, pieces: Pieces, saved: Ragged) -> Folded:
        if not len(batch) or self._has_new_labels(batch, pieces, saved):
            return super().run(batch, pieces, saved)
        tasks, starts = [], []
        for share in pieces.shares(max(len(self.client.nthreads()), 1)):
            start, stop = pieces.offsets[share.start], pieces.offsets[share.stop]
            own = Pieces(pieces.offsets[share.start : share.stop + 1] - start, pieces.begins_key[share])
            states = saved.take(np.unique(pieces.key_numbers[share])).to_bytes()
            # A slice would travel whole.
            rows = batch.drop_columns(KEY).take(np.arange(start, stop))
            work = self.client.scatter(
                [(self.model.dump(), self.found, rows, own, states)], hash=False, direct=True
            )
            tasks.append(self.client.submit(_learn_share, *work, pure=False))
            starts.append(start)
        return _joined(self.client.gather(tasks, direct=True), starts, pieces)

    def _has_new_labels(self, batch: pa.Table, pieces: Pieces, saved: Ragged) -> bool:
        """Labels are numbered as they are found, which only one process can do."""
        known = len(self.found)
        if self.model.finds_labels:
            self.design.prepare(batch, pieces, saved.split(2)[0])
        return len(self.found) > known


def _worker_fold(settings: dict[str, Any], found: list[str], detailed: bool) -> Fold:
    engine.CORES = 1  # Dask has given the other cores to other tasks
    return parse_model(settings).fold(list(found), detailed)


def _learn_share(work: tuple[dict[str, Any], list[str], pa.Table, Pieces, list[bytes]]) -> Folded:
    settings, found, batch, pieces, states = work
    return _worker_fold(settings, found, detailed=True).run(batch, pieces, Ragged.from_bytes(states))


def _joined(shares: list[Folded], starts: list[int], pieces: Pieces) -> Folded:
    placed = list(zip(shares, starts, strict=True))
    positions = np.concatenate([share.positions + start for share, start in placed])
    return Folded(
        positions,
        np.hstack([share.steps for share in shares]),
        np.hstack([share.rows for share in shares]),
        np.hstack([share.estimates for share in shares]),
        {name: np.concatenate([share.verdicts[name] for share in shares]) for name in shares[0].verdicts},
        pieces.among(positions),
        [SetAside(rows + start, reason) for share, start in placed for rows, reason in share.set_aside],
        Ragged.from_bytes([state for share in shares for state in share.states.to_bytes()]),
    )


def partitions(source: str, layout: Layout) -> dict[str, Path]:
    """By key, the folders of a Parquet dataset that is partitioned by its key; otherwise none."""
    folders = (
        [path for path in sorted(Path(source).iterdir()) if path.name[0] not in "._"]
        if Path(source).is_dir()
        else []
    )
    names = [folder.name.partition("=") for folder in folders]
    if not all(
        folder.is_dir() and column_name(name[0]) == layout.key
        for folder, name in zip(folders, names, strict=True)
    ):
        return {}
    return {unquote(name[2]): folder.resolve() for folder, name in zip(folders, names, strict=True)}


def replay_partitions(
    client: Client, parts: Mapping[str, Path], fold: Fold, layout: Layout, out: Path | None
) -> dict[str, Any]:
    """Each worker reads its own keys and writes their trajectories; only summaries come back."""
    if out and out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Name a new folder, so that old parts do not mix with new.")
    shared = {"settings": fold.model.dump(), "layout": layout.model_copy(update={"key": None}), "pure": False}
    surveys = client.gather(client.map(_survey_partition, list(parts.items()), **shared))
    precision = max((found for found, _ in surveys if found is not None), default=None)
    labels = sorted({label for _, found in surveys for label in found})
    if out:
        out.mkdir(parents=True, exist_ok=True)
    targets = [out and out.resolve() / f"part-{number:05}.parquet" for number in range(len(parts))]
    results = client.gather(
        client.map(
            _replay_partition, list(parts.items()), targets, precision=precision, labels=labels, **shared
        )
    )
    total = Replay(fold, Rows(list, 0, precision))
    total.set_aside = sum((aside for _, aside in results), Counter())
    total.warn()
    return {
        "keys": sorted((row for row, _ in results if row["n"]), key=lambda row: row["key"]),
        "set_aside": dict(total.set_aside),
    }


@contextmanager
def _partition(
    part: tuple[str, Path], settings: dict[str, Any], layout: Layout, labels: list[str]
) -> Iterator[Replay]:
    key, folder = part
    fold = _worker_fold(settings, labels, detailed=False)
    with file_rows(folder, layout, fold, {}) as rows:

        def keyed() -> Iterator[pa.Table]:
            for batch in rows.batches():
                yield batch.drop_columns(KEY).append_column(KEY, pa.repeat(key, len(batch)))

        yield Replay(fold, replace(rows, batches=keyed))


def _survey_partition(
    part: tuple[str, Path], settings: dict[str, Any], layout: Layout
) -> tuple[Precision | None, list[str]]:
    """What every part must agree on, so that they have the same columns and types."""
    with _partition(part, settings, layout, []) as run:
        run.find_labels()
        return run.rows.precision, run.fold.found


def _replay_partition(
    part: tuple[str, Path],
    target: Path | None,
    settings: dict[str, Any],
    layout: Layout,
    precision: Precision | None,
    labels: list[str],
) -> tuple[dict[str, Any], Counter[str]]:
    with _partition(part, settings, layout, labels) as run:
        run.rows.precision = precision
        if target:
            with target.open("wb") as file:
                write_parquet(run.listing(), file)
        else:
            deque(run.learn(), maxlen=0)
    [row] = estimates_by_key(run.fold, {part[0]: Ragged.from_bytes([run.states.get(part[0], b"")])})
    return row, run.set_aside
