"""How far each followed file has been read, and where that file is now.

A name does not identify a file, since rotation renames it. Nor does an inode, since those are
reused and a copy gets a new one. So a bookmark also holds checksums of the bytes it has passed.
"""

import glob
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from stat import S_ISREG
from typing import IO, NamedTuple
from zlib import crc32

from betatrail.stream.files import Dialect

UNREAD = -1
TAIL = 4096  # bytes
FULLY_CHECKED = 4 << 20  # in a longer file that has only grown, the tail is checked alone
BACKUPS = ("~", ".bak")  # what editors leave behind is no rotated log


class Entry(NamedTuple):
    """A file as it is now."""

    path: str  # relative where the setting is
    device: int
    inode: int
    size: int
    modified: int

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode


@dataclass(frozen=True)
class Bookmark:
    pattern: str
    path: str
    inode: int
    size: int = UNREAD  # these two as of the last complete read
    modified: int = 0
    offset: int = 0
    lines: int = 0
    checksum: int = 0  # of all bytes before the offset
    tail: int = 0  # of the last of them
    dialect: Dialect | None = None
    timed: bool = False
    rewritten: int | None = None  # when it was found to start afresh with rows we may have
    gone: bool = False

    def after(self, piece: bytes) -> "Bookmark":
        return replace(
            self,
            offset=self.offset + len(piece),
            lines=self.lines + piece.count(b"\n"),
            checksum=crc32(piece, self.checksum),
        )

    def is_current(self, entry: Entry) -> bool:
        return (self.inode, self.size, self.modified) == (entry.inode, entry.size, entry.modified)

    def tail_fits(self, file: IO[bytes]) -> bool:
        return tail_checksum(file, self.offset) == self.tail

    def fits(self, entry: Entry, folder: Path) -> bool:
        """Does the file begin with the bytes that were read?"""
        if self.is_current(entry):
            return True
        with suppress(OSError), (folder / entry.path).open("rb") as file:
            if entry.size < self.offset or not self.tail_fits(file):
                return False
            if entry.inode == self.inode and entry.size > self.offset > FULLY_CHECKED:
                return True
            file.seek(0)
            checksum = 0
            for start in range(0, self.offset, FULLY_CHECKED):
                checksum = crc32(file.read(min(FULLY_CHECKED, self.offset - start)), checksum)
            return checksum == self.checksum
        # An unreadable file keeps its bookmark, and reading it reports the cause.
        return entry.inode == self.inode


def tail_checksum(file: IO[bytes], end: int) -> int:
    file.seek(start := max(end - TAIL, 0))
    return crc32(file.read(end - start))


def list_files(pattern: str, folder: Path) -> list[Entry]:
    """The files that match, oldest first. One that has several names is listed once."""
    pattern = str(Path(pattern).expanduser())
    is_plain = (folder / pattern).is_file()  # a name may hold brackets
    paths = [pattern] if is_plain else glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    entries: dict[tuple[int, int], Entry] = {}
    for path in sorted(paths):
        with suppress(FileNotFoundError):
            if S_ISREG((stat := (folder / path).stat()).st_mode):
                entry = Entry(path, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns)
                entries.setdefault(entry.identity, entry)
    return sorted(entries.values(), key=lambda entry: (entry.modified, entry.path))


def locate(
    bookmarks: dict[str, Bookmark], pattern: str, matches: list[Entry], folder: Path
) -> dict[str, Entry]:
    """The file in which each bookmark can carry on, if there is one."""
    by_path = {entry.path: entry for entry in matches}
    by_inode = {entry.inode: entry for entry in matches}
    listing = cache(partial(list_files, folder=folder))

    def in_place(mark: Bookmark) -> Iterator[Entry]:
        entry = by_path.get(mark.path)
        if entry and (mark.offset or entry.inode == mark.inode):
            yield entry

    def moved(mark: Bookmark) -> Iterator[Entry]:
        # A freed inode may go to a file with equal rows, but hardly with equal times.
        if mark.inode in by_inode and (mark.timed or not mark.gone):
            yield by_inode[mark.inode]
        if mark.pattern == pattern and not mark.gone:
            path = Path(mark.path)
            namesakes = listing(glob.escape(str(path.with_name(path.stem))) + "*")
            for entry in sorted(namesakes, key=lambda entry: entry.inode != mark.inode):
                could_be_copy = mark.offset and entry.modified >= mark.modified
                is_backup = entry.path.endswith(BACKUPS)
                if (entry.inode == mark.inode or could_be_copy) and not is_backup:
                    yield entry

    found: dict[str, Entry] = {}
    taken: set[tuple[int, int]] = set()
    furthest_first = sorted(bookmarks.items(), key=lambda item: (item[1].gone, -item[1].offset))
    for candidates in (in_place, moved):
        for name, mark in furthest_first:
            for entry in candidates(mark) if name not in found else ():
                if entry.identity not in taken and mark.fits(entry, folder):
                    found[name] = entry
                    taken.add(entry.identity)
                    break
    return found
