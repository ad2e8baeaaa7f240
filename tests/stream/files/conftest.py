import io
from datetime import datetime, timedelta

import pytest

from betatrail.stream.files import delimited, objects, raw, read_file, spool
from betatrail.stream.layout import Layout
from betatrail.stream.observations import concatenate


class Result:
    """A recording in plain Python values."""

    def __init__(self, recording):
        with recording:
            self.table = concatenate(recording.batches())
        self.recording = recording
        self.rejects = [(reject.place.split(", ")[-1], reject.reason) for reject in recording.rejects]
        self.names = [name for name in self.table.column_names if name[0] != "_" and ":" not in name]

    def __getitem__(self, name):
        """The cells of a column, numbers and text together."""
        rows = self.table.to_pylist()
        return [row.get(f"{name}:text") if row[name] is None else row[name] for row in rows]

    @property
    def times(self):
        moments = (datetime(1970, 1, 1) + timedelta(microseconds=time) for time in self["_time"])
        return [str(moment).removesuffix(" 00:00:00") for moment in moments]


@pytest.fixture(scope="session")
def result():
    return Result


@pytest.fixture(scope="session")
def read():
    """Read text, bytes, a path or a frame, with the layout's settings as keywords."""

    def read(source, *needed, only_needed=False, **settings):
        source = source.encode() if isinstance(source, str) else source
        source = io.BytesIO(source) if isinstance(source, bytes) else source
        return Result(read_file(source, Layout(**settings), needed, only_needed=only_needed))

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few rows take the paths of a huge file: many blocks, a spool and a sort on disk."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 60)
    monkeypatch.setattr(objects, "BLOCK_BYTES", 200)
    monkeypatch.setattr(raw, "CHUNK_ROWS", 7)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 300)
