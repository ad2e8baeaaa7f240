"""Follows growing files through half-written lines, rotation, truncation and rewriting."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from os import fstat
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from betatrail.stream import times
from betatrail.stream.errors import InputError
from betatrail.stream.files import Recording, read_file, read_more
from betatrail.stream.sources.background import Stopped
from betatrail.stream.sources.base import Context, Delivery, Gap, Move, Pull, SourceError
from betatrail.stream.sources.bookmarks import UNREAD, Bookmark, Entry, list_files, locate, tail_checksum
from betatrail.stream.sources.messages import decode
from betatrail.stream.sources.settings import FileStream

PIECE = 8 << 20  # bytes in one delivery
LONGEST_QUOTE = 1 << 16  # beyond this, an open quote is a stray one
REWRITE_TIME = 60 * times.SECOND  # for which a rewrite may still be going on
# Compressed, binary and UTF-16 files and JSON arrays, none of which grows by whole lines.
NOT_LINES = re.compile(rb"\A(BZh|(\xef\xbb\xbf)?\s*(\[\s*[{\]]|\{\s*\n))|\0")


def pull(stream: FileStream, context: Context) -> Pull:
    """Each bookmark is a cursor, named by a serial number."""
    cursors = context.stored.cursors()
    marks = {name: Bookmark(**cursor) for name, cursor in cursors.items() if name.isdigit()}
    matches = list_files(stream.path, context.folder)
    if not (matches or marks or ("*" in stream.path and not context.once)):
        raise SourceError(f"No file matches {context.folder / stream.path}.")
    plan = _plan(marks, stream.path, matches, context)
    for name, mark in marks.items():
        if name not in plan and not mark.gone:
            reason = f"{mark.path} went away with an unfinished last line"
            gaps = [Gap("", None, None, reason)] if mark.size > mark.offset > 0 else []
            move = Move(cursors[name], asdict(replace(mark, gone=True)))
            yield Delivery(cursors={name: move}, gaps=gaps)
    for name, (mark, entry) in plan.items():
        yield from Follower(stream, context, name, marks.get(name), mark, entry).follow()


def _plan(
    marks: dict[str, Bookmark], pattern: str, matches: list[Entry], context: Context
) -> dict[str, tuple[Bookmark, Entry]]:
    """Where to start in each file. Known files come first, as a rotated one has the older rows."""
    plan = {
        name: (replace(marks[name], pattern=pattern, path=entry.path, gone=False), entry)
        for name, entry in locate(marks, pattern, matches, context.folder).items()
    }
    known = {entry.identity for _, entry in plan.values()}
    overwritten = {mark.path: name for name, mark in marks.items() if name not in plan}
    serials = map(str, count(max(map(int, marks), default=0) + 1))
    for entry in (entry for entry in matches if entry.identity not in known):
        name = overwritten.get(entry.path) or next(serials)
        mark, old = Bookmark(pattern, entry.path, entry.inode), marks.get(name)
        # Without times, equal rows in a file that has shrunk are more likely new events.
        if old and (old.timed or old.rewritten or 0 < old.offset <= entry.size):
            mark = replace(mark, rewritten=times.now())
        plan[name] = mark, entry
    return plan


@dataclass
class Follower:
    """Takes what is new in one file."""

    stream: FileStream
    context: Context
    name: str
    committed: Bookmark | None
    mark: Bookmark
    entry: Entry

    def follow(self) -> Pull:
        path = self.context.folder / self.entry.path
        try:
            if not self.mark.is_current(self.entry):
                # A file that is rotated at this moment is found again by the next pull.
                with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                    if fstat(file.fileno()).st_ino == self.entry.inode:
                        yield from self._read(file)
        except (InputError, OSError) as error:
            yield SourceError(str(error))
        if self.mark != self.committed:
            yield Delivery(cursors=self._move())

    def _read(self, file: IO[bytes]) -> Pull:
        self.mark = replace(self.mark, inode=self.entry.inode, size=UNREAD)
        by_lines = not NOT_LINES.search(file.read(1024))
        if self.mark.rewritten or not by_lines:
            yield from self._read_from_top(file, self.entry.size, by_lines, may_repeat=True)
        elif not self.mark.offset:
            try:
                yield from self._read_from_top(file, enough=1)
            except InputError:  # later rows may settle a format that the first leave open
                yield from self._read_from_top(file, self.entry.size)
        if self.mark.offset and by_lines:
            yield from self._read_on(file)
        self.mark = replace(self.mark, size=self.entry.size, modified=self.entry.modified)

    def _read_from_top(
        self, file: IO[bytes], enough: int, by_lines: bool = True, may_repeat: bool = False
    ) -> Pull:
        """Read whole pieces until there are `enough` bytes, and learn the file's dialect."""
        mark = replace(self.mark, offset=0, lines=0, checksum=0)
        with TemporaryFile() as copy:  # the file may change under the reader
            while mark.offset < enough and (piece := self._piece(file, mark.offset, by_lines)):
                copy.write(piece)
                mark = mark.after(piece)
            if not mark.offset:
                return
            mark = replace(mark, tail=tail_checksum(copy, mark.offset))
            copy.seek(0)
            recording = read_file(copy, self.stream, self.context.needed, name=mark.path)
        if mark.rewritten and times.now() > mark.rewritten + REWRITE_TIME:
            mark = replace(mark, rewritten=None)
        with recording:
            if recording.rows:  # until then, nothing shows how the file is written
                yield self._delivery(recording, mark, may_repeat)

    def _read_on(self, file: IO[bytes]) -> Pull:
        while (dialect := self.mark.dialect) and (piece := self._piece(file, self.mark.offset)):
            mark = self.mark.after(piece)
            mark = replace(mark, tail=tail_checksum(file, mark.offset))
            if not self.mark.tail_fits(file):
                return  # truncated just now
            with read_more(
                piece,
                dialect,
                self.stream,
                self.context.needed,
                name=mark.path,
                first_line=self.mark.lines + 1,
            ) as recording:
                yield self._delivery(recording, mark)

    def _piece(self, file: IO[bytes], start: int, by_lines: bool = True) -> bytes:
        if self.context.stop.is_set():
            raise Stopped
        file.seek(start)
        data = file.read(max(min(PIECE, self.entry.size - start), 0))
        piece = complete_lines(data) if by_lines else data
        if not piece and len(data) == PIECE:
            raise InputError(f"{self.entry.path} has a line of over {PIECE >> 20} MiB.")
        return piece

    def _delivery(self, recording: Recording, mark: Bookmark, may_repeat: bool = False) -> Delivery:
        self.mark = replace(mark, dialect=recording.dialect, timed=recording.timed)
        if mark.offset == self.entry.size:
            self.mark = replace(self.mark, size=self.entry.size, modified=self.entry.modified)
        return Delivery(recording.batches(), self._move(), recording.rejects, may_repeat=may_repeat)

    def _move(self) -> dict[str, Move]:
        move = Move(asdict(self.committed) if self.committed else None, asdict(self.mark))
        self.committed = self.mark
        return {self.name: move}


def complete_lines(data: bytes) -> bytes:
    """The data without a last row that is still being written."""
    end = data.rfind(b"\n") + 1
    if data[end:].rstrip().endswith(b"}") and isinstance(decode([data[end:]])[0], dict):
        return data  # a JSON object shows its own end
    if b'"' in data and data.count(b'"', 0, end) % 2:
        # A quoted field may hold line breaks, so go back to the last one outside quotes.
        codes = np.frombuffer(data, np.uint8, end)
        quoted = np.logical_xor.accumulate(codes == ord('"'))
        start = int(np.flatnonzero((codes == ord("\n")) & ~quoted).max(initial=-1)) + 1
        opening = data.index(b'"', start)
        starts_field = opening == start or data[opening - 1] in b",;\t|"
        if starts_field and end - start < LONGEST_QUOTE:
            end = start
    return data[:end]
