"""JSON objects as columns, whether they come from a file or one push at a time."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from betatrail.stream.errors import InputError
from betatrail.stream.files import limits, raw
from betatrail.stream.files.unpacking import Opener, blocks, decode
from betatrail.stream.observations import Ints, column_name

BLOCK_BYTES = limits.MB
ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*[{\]]|\{[ \t]*[\r\n])")
LINES = re.compile(rb'(\xef\xbb\xbf)?\s*([^\r\n]*[\r\n]+){0,2}?\s*\{\s*["}]')
NOTHING: dict[str, Any] = {}

_name_of = lru_cache(maxsize=4096)(column_name)


class UnfitError(Exception):
    """Some record breaks a limit or holds what cannot be stored."""


def to_chunk(records: Sequence[Any], lines: Ints) -> raw.Chunk:
    """Records are taken together, and looked at singly only when one of them is unfit."""
    with suppress(UnfitError):
        return raw.Chunk(_columns(records), lines)
    faults, fit, names = [], [], set[str]()
    for row, record in enumerate(records):
        try:
            fields = _columns([record]).keys()
            if len(names) + len(fields - names) > limits.COLUMNS:
                raise UnfitError(f"with it the records have over {limits.COLUMNS:,} fields")
        except UnfitError as error:
            faults.append(raw.Fault(int(lines[row]), str(error), _excerpt(record)))
        else:
            fit.append(row)
            names |= fields
    return raw.Chunk(_columns([records[row] for row in fit]), lines[fit], faults)


def _excerpt(record: object) -> str:
    try:
        return json.dumps(record, default=str)[:1000]
    except (ValueError, TypeError, RecursionError):
        return ""


def _columns(records: Sequence[Any]) -> dict[str, pa.Array]:
    if not all(map(isinstance, records, repeat(dict))):
        raise UnfitError("it is not a JSON object")
    fields: dict[str, list[Any]] = {}
    try:
        _flatten(records, "", 1, fields)
        columns = {name: raw.from_values(values) for name, values in fields.items()}
    except (ValueError, TypeError, pa.ArrowException):
        raise UnfitError("it holds broken Unicode, or a value too large or too deep") from None
    for column in columns.values():
        text = column.field("text") if column.type == raw.MIXED else column
        if text.type == pa.string():
            data = raw.characters(text)
            if not data.all():
                raise UnfitError("it holds a NUL character")
            if len(data) > limits.LINE_BYTES and raw.longest(text) > limits.LINE_BYTES:
                raise UnfitError(f"it holds a text of over {limits.LINE_BYTES // limits.MB} MB")
    return columns


def _flatten(
    records: Sequence[dict[Any, Any]], prefix: str, depth: int, fields: dict[str, list[Any]]
) -> None:
    if depth > limits.JSON_DEPTH:
        raise UnfitError(f"it is nested over {limits.JSON_DEPTH} deep")
    for key in dict.fromkeys(chain.from_iterable(records)):
        if len(path := f"{prefix}{key}") > limits.LABEL_CHARACTERS:
            raise UnfitError(f"it has a field name of over {limits.LABEL_CHARACTERS:,} characters")
        values = list(map(dict.get, records, repeat(key)))
        if dict in set(map(type, values)):
            inner = [value if type(value) is dict else NOTHING for value in values]
            _flatten(inner, f"{path}.", depth + 1, fields)
            values = [None if type(value) is dict else value for value in values]
            if values.count(None) == len(values):
                continue
        if name := _name_of(path):
            fields[name] = list(map(_either, fields[name], values)) if name in fields else values
        if len(fields) > limits.COLUMNS:
            raise UnfitError(f"it has over {limits.COLUMNS:,} fields")


def _either(one: object, other: object) -> object:
    """Two fields with one name that disagree make a text, which no model takes for a number."""
    if one is None or other is None or repr(one) == repr(other):
        return other if one is None else one
    return " or ".join(sorted(map(str, (one, other))))


def open_lines(opener: Opener, first_line: int = 1) -> raw.Source:
    def chunks(wanted: Collection[str] | None, plain: Collection[str]) -> Iterator[raw.Chunk]:
        line = first_line
        for block in blocks(opener, BLOCK_BYTES):
            lines = block.splitlines()
            yield _parse_lines(lines, line)
            line += len(lines)

    head = next(blocks(opener, BLOCK_BYTES), b"").splitlines()[: raw.SAMPLE_ROWS]
    return raw.Source("json", [], _parse_lines(head, first_line), chunks)


def _parse_lines(lines: list[bytes], first: int) -> raw.Chunk:
    # orjson is quick, but refuses NaN and rounds integers beyond 64 bits.
    if not raw.matches(pa.array(lines, pa.binary()), r"[:,\[]\s*(\d{20}|-\d{19})").any():
        with suppress(orjson.JSONDecodeError):
            return to_chunk(list(map(orjson.loads, lines)), np.arange(len(lines)) + first)
    records, faults = {}, []
    for line, text in enumerate(map(decode, lines), first):
        try:
            if text.strip():
                records[line] = json.loads(text.strip().removesuffix(","))
        except (ValueError, RecursionError):
            faults.append(raw.Fault(line, "it is not valid JSON", text))
    chunk = to_chunk(list(records.values()), np.array(list(records), np.int64))
    return chunk._replace(faults=[*faults, *chunk.faults])


def open_document(opener: Opener) -> raw.Source:
    """An array of objects, or one object spread over lines."""
    with opener() as file:
        data = file.read(limits.JSON_DOCUMENT_BYTES + 1)
    if len(data) > limits.JSON_DOCUMENT_BYTES:
        size = limits.JSON_DOCUMENT_BYTES // limits.MB
        raise InputError(f"a JSON array may have up to {size} MB. Save it as JSON Lines.")
    try:
        document = json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}.") from None
    records = document if isinstance(document, list) else [document]
    whole = to_chunk(records, np.arange(len(records)) + 1)
    return raw.Source("array", [], whole.head(), lambda wanted, plain: iter([whole]))
