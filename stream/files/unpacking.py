"""From a stream or a compressed file to plain bytes on disk, and from those to blocks of UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from math import inf
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from betatrail.stream.errors import InputError
from betatrail.stream.files import limits
from betatrail.stream.files.spool import Scratch

HEAD_BYTES = 1 << 17
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # in order of preference
NOT_TEXT = (
    "it is not CSV, JSON, Parquet or a workbook. If it is text, name its encoding with "
    "--encoding (the setting encoding)."
)
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
ZIP, OLD_WORKBOOK, PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"

Opener = Callable[[], IO[bytes]]


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise InputError(f"the archive holds {len(names)} files. Unpack the one to read.")
        try:
            return archive.open(names[0])
        except RuntimeError:
            raise InputError("the archive needs a password or another tool. Unpack it.") from None


UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
    ZIP: _only_member,
}


def magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def is_workbook(path: Path) -> bool:
    if not magic(path).startswith(ZIP):
        return magic(path).startswith(OLD_WORKBOOK)
    with zipfile.ZipFile(path) as archive:
        if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return False
        if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
            size = limits.WORKBOOK_BYTES // limits.MB
            raise InputError(f"the workbook unpacks to over {size} MB. Save the sheet as CSV.")
    return True


def saved(stream: IO[bytes], scratch: Scratch) -> Path:
    with (path := scratch.new_path()).open("wb") as file:
        shutil.copyfileobj(stream, file, limits.MB)
    return path


def unpacked(path: Path, scratch: Scratch) -> Path:
    start = magic(path)
    unpack = next((UNPACKERS[mark] for mark in UNPACKERS if start.startswith(mark)), None)
    if unpack is None or is_workbook(path):
        return path
    limit = max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * path.stat().st_size)
    with unpack(path) as packed, (plain := scratch.new_path()).open("wb") as file:
        while block := packed.read(limits.MB):
            if file.tell() + len(block) > limit:
                raise InputError(
                    f"it unpacks to over {limits.UNPACKED_RATIO} times its size. "
                    "If that is meant, unpack it first."
                )
            file.write(block)
    return plain


def detect_encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        head = head.rstrip(bytes(range(0x80, 0x100)))  # half a character would spoil the guess
    # Columns of figures look like noise to it, so every encoding that fits is kept.
    fitting = from_bytes(head, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    if not fitting:
        raise InputError(NOT_TEXT)
    return min((match.encoding for match in fitting), key=ENCODINGS.index)


def decode(data: bytes, encoding: str = "utf-8") -> str:
    """Stray bytes stay visible, so they spoil one cell and never make two labels equal."""
    return data.decode(encoding, "backslashreplace").removeprefix("\ufeff")


def in_utf8(path: Path, encoding: str, scratch: Scratch) -> Path:
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "ascii"):
            return path
        with (
            path.open(encoding=encoding, errors="backslashreplace") as text,
            (recoded := scratch.new_path()).open("w", encoding="utf-8") as file,
        ):
            shutil.copyfileobj(text, file, limits.MB)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{error}. Give --encoding a name such as utf-8 or cp1252.") from None
    return recoded


def blocks(opener: Opener, size: int, start: int = 0, *, quoted: bool = False) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time. With `quoted`, no block ends inside quotes."""
    with opener() as file:
        while True:
            end = file.seek(start + size) + len(_rest_of_line(file))  # spares copying the block
            file.seek(start)
            if not (block := file.read(end - start)):
                return
            if quoted and b'"' in block and block.count(b'"') % 2:
                block += _rest_of_quote(file)
            start += len(block)
            yield block


def _rest_of_line(file: IO[bytes]) -> bytes:
    ahead = file.readline(limits.LINE_BYTES + 1)
    line = b"".join(ahead.splitlines(keepends=True)[:1])  # readline does not stop at a lone CR
    if len(line) > limits.LINE_BYTES:
        raise InputError(f"it has a line of over {limits.LINE_BYTES // limits.MB} MB.")
    file.seek(len(line) - len(ahead), io.SEEK_CUR)
    return line


def _rest_of_quote(file: IO[bytes]) -> bytes:
    start, lines = file.tell(), []
    while file.tell() - start < HEAD_BYTES and (line := _rest_of_line(file)):
        lines.append(line)
        if line.count(b'"') % 2:
            return b"".join(lines)
    file.seek(start)  # a stray quote, which nothing closes
    return b""
