"""Recognising an input by its content, whatever its name."""

import glob
import os
import sys
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias, cast

from betatrail.stream.errors import InputError
from betatrail.stream.files import delimited, objects, raw, typed, unpacking
from betatrail.stream.files.spool import Scratch
from betatrail.stream.layout import Layout

if TYPE_CHECKING:
    import pandas as pd

Input: TypeAlias = "str | os.PathLike[str] | IO[bytes] | pd.DataFrame"


def name_of(source: Input) -> str:
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    return "the frame" if hasattr(source, "iloc") else "the input"


def open_source(source: Input, layout: Layout, needed: Collection[str], scratch: Scratch) -> raw.Source:
    if hasattr(source, "iloc"):  # asking pandas would import it
        return typed.open_frame(cast("pd.DataFrame", source))
    if not isinstance(source, str | os.PathLike):
        path = unpacking.saved(source, scratch)
    elif source == "-":
        path = unpacking.saved(sys.stdin.buffer, scratch)
    elif (path := Path(source).expanduser()).is_dir() or not path.exists():
        return _open_dataset(path)
    elif not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe:
            path = unpacking.saved(pipe, scratch)
    path = unpacking.unpacked(path, scratch)
    if unpacking.magic(path).startswith(unpacking.PARQUET):
        return typed.open_parquet([path], path.parent)
    if unpacking.is_workbook(path):
        return typed.open_workbook(path, layout.sheet, needed)
    encoding = layout.encoding or unpacking.detect_encoding(path)
    return replace(_open_text(unpacking.in_utf8(path, encoding, scratch), layout), encoding=encoding)


def _open_text(path: Path, layout: Layout) -> raw.Source:
    def opener() -> IO[bytes]:
        return path.open("rb")

    with opener() as file:
        start = file.read(unpacking.HEAD_BYTES)
    if b"\0" in start[:16]:
        raise InputError(unpacking.NOT_TEXT)
    if objects.ARRAY.match(start):
        return objects.open_document(opener)
    if objects.LINES.match(start):
        return objects.open_lines(opener)
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b"%pdf")):
        raise InputError("it is a web page or a document, not a table. Export the data as CSV.")
    head = next(unpacking.blocks(opener, unpacking.HEAD_BYTES, quoted=True), b"")
    return delimited.open_delimited(opener, head, layout.separator)


def _open_dataset(path: Path) -> raw.Source:
    """A folder or a glob of Parquet files. Writers leave markers such as _SUCCESS among them."""
    if path.is_dir():
        root, found = path, path.rglob("*")
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        if root == path:
            raise InputError("there is no such file.")
        found = root.glob(str(path.relative_to(root)))
    paths = [
        file
        for file in sorted(found)
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(root).parts)
    ]
    parquet = [file for file in paths if unpacking.magic(file).startswith(unpacking.PARQUET)]
    if not parquet:
        raise InputError("it holds no Parquet files. Other formats are read one file at a time.")
    if damaged := [file for file in paths if file.suffix == ".parquet" and file not in parquet]:
        raise InputError(f"{damaged[0]} is not a Parquet file. Remove it or write it again.")
    return typed.open_parquet(parquet, root)
