"""Expressions over columns: Python syntax, checked against an allow-list and never run by `eval`.

Every value is a float. Text that is compared or counted travels as its `label_code`.
"""

import ast
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from betatrail.stream.errors import InputError, suggest
from betatrail.stream.kernels.arrays import exponentials, log_ratios, logarithms
from betatrail.stream.observations import TIME, Floats, column_name, is_code, plain_number
from betatrail.stream.times import parse_span

LARGEST = 1e100  # beyond this, squares and their sums would overflow
LONGEST_EXPRESSION = 1_000
LONGEST_LAG = 100_000


class Input(NamedTuple):
    """A column as an expression reads it: as numbers, or as labels, which may be text."""

    column: str
    as_label: bool = False


CLOCK = Input(TIME)
Evaluate = Callable[[Mapping[Input, Floats]], Floats]


@dataclass(frozen=True)
class Expression:
    text: str
    evaluate: Evaluate = field(compare=False)
    inputs: frozenset[Input] = frozenset()
    depth: int = 0  # how many earlier rows it reads


def label_code(label: str) -> float:
    """A number stands for itself, and other text for a hash that lies beyond all valid numbers."""
    number = plain_number(label)
    if number is not None and abs(number) <= LARGEST and number_label(number) == label:
        return number
    digest = hashlib.blake2b(label.encode(), digest_size=8).digest()
    return (1 + (int.from_bytes(digest) >> 12) / 2**52) * 2.0**600


def number_label(number: float) -> str:
    return str(int(number)) if isinstance(number, int) else repr(float(number) + 0.0).removesuffix(".0")


def _compiled(loop: Callable[..., None]) -> Callable[..., Floats]:
    def apply(*columns: Floats) -> Floats:
        # numba would compile again for each mixture of read-only and strided columns.
        loop(
            *(np.require(column, requirements=["C", "W"]) for column in columns),
            out := np.empty(len(columns[0])),
        )
        return out

    return apply


def _logical(test: Callable[..., Any]) -> Callable[..., Floats]:
    """1 or 0; but a bad operand stays bad, and never passes for false."""

    def apply(*columns: Floats) -> Floats:
        return np.where(np.isfinite(columns).all(axis=0), test(*columns), np.nan)

    return apply


def _shift(values: Floats, rows: int) -> Floats:
    return np.concatenate([np.full(min(rows, len(values)), np.nan), values[:-rows]])


OPERATORS: dict[type[ast.AST], Callable[..., Floats]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: _logical(np.logical_not),
    ast.And: _logical(np.logical_and),
    ast.Or: _logical(np.logical_or),
    ast.Eq: _logical(np.equal),
    ast.NotEq: _logical(np.not_equal),
    ast.Lt: _logical(np.less),
    ast.LtE: _logical(np.less_equal),
    ast.Gt: _logical(np.greater),
    ast.GtE: _logical(np.greater_equal),
}
PLAIN_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "log": _compiled(logarithms),
    "exp": _compiled(exponentials),
    "sqrt": np.sqrt,
    "abs": np.abs,
}
# Each takes a value and its lag.
CHANGES: dict[str, Callable[..., Floats]] = {
    "diff": np.subtract,
    "ret": lambda new, old: (new - old) / old,
    "logret": _compiled(log_ratios),
}
FUNCTIONS = ("lag", *CHANGES, *PLAIN_FUNCTIONS, "elapsed", "text")


@lru_cache(maxsize=4096)
def parse(text: str, as_label: bool = False) -> Expression:
    """With `as_label`, a column that stands alone or under `lag` may hold text."""
    if len(text) > LONGEST_EXPRESSION:
        raise InputError(f"An expression may have at most {LONGEST_EXPRESSION:,} characters.")
    # Outside quotes, a line break or a pasted no-break space is a space.
    spaced = re.sub(r"""("[^"]*"|'[^']*')|\s""", lambda found: found[1] or " ", text.strip())
    try:
        return _build(ast.parse(spaced, mode="eval").body, as_label)
    except InputError as error:
        raise InputError(f"in {text!r}: {error}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        raise InputError(
            f"{text!r} is not an expression. A column is written in lower case with _ for other "
            f"characters; as a column this would be {_spelling(column_name(text))}."
        ) from None


def _spelling(column: str) -> str:
    try:
        is_name = isinstance(ast.parse(column, mode="eval").body, ast.Name)
    except SyntaxError:
        is_name = False
    return column if is_name else f"_{column}"


def _apply(function: Callable[..., Floats], *operands: Expression, text: str = "") -> Expression:
    return Expression(
        text,
        lambda columns: function(*(operand.evaluate(columns) for operand in operands)),
        frozenset().union(*(operand.inputs for operand in operands)),
        max(operand.depth for operand in operands),
    )


def _constant(value: float, text: str) -> Expression:
    return Expression(text, lambda columns: np.broadcast_to(value, len(columns[CLOCK])))


def _read(source: Input) -> Expression:
    return Expression(source.column, lambda columns: columns[source], frozenset({source}))


def _lag(value: Expression, rows: int) -> Expression:
    text = f"lag({value.text})" if rows == 1 else f"lag({value.text}, {rows})"
    return Expression(
        text, lambda columns: _shift(value.evaluate(columns), rows), value.inputs, value.depth + rows
    )


def _build(node: ast.expr, as_label: bool = False) -> Expression:
    text = ast.unparse(node)
    match node:
        case ast.Name(id=name):
            return _read(Input(column_name(name), as_label))
        case ast.Attribute(value=ast.Name() | ast.Attribute()) if "(" not in text:
            return _read(Input(column_name(text), as_label))
        case ast.Constant(value=str(label)) if as_label:
            if (value := plain_number(label)) is not None and isfinite(value) and label_code(label) != value:
                raise InputError(f"a cell {label} is the number {number_label(value)}: leave out the quotes.")
            return _constant(label_code(label), text)
        case ast.Constant(value=int()) if as_label and is_code(text):
            return _constant(label_code(text), text)
        case ast.Constant(value=str()):
            raise InputError(f"the text {text} can only be compared, with == or !=.")
        case ast.Constant(value=int(number) | float(number)):
            return _constant(float(number), text)
        case ast.BinOp(op=ast.BitXor()):
            raise InputError("write a power with **, not ^.")
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return _apply(OPERATORS[type(op)], _build(left), _build(right), text=text)
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return _apply(OPERATORS[type(op)], _build(operand), text=text)
        case ast.BoolOp(op, values):
            return reduce(lambda a, b: _apply(OPERATORS[type(op)], a, b, text=text), map(_build, values))
        case ast.Compare(left, ops, rights) if all(type(op) in OPERATORS for op in ops):
            links = map(_compare, [left, *rights], ops, rights)
            both = reduce(lambda a, b: _apply(OPERATORS[ast.And], a, b), links)
            return _apply(lambda value: value, both, text=text)
        case ast.Call(func=ast.Name(id=name)):
            return _call(name, node, as_label)
    raise InputError(
        f"{text} is not allowed. Use columns, numbers, arithmetic, comparisons, and, or, not "
        f"and the functions {', '.join(FUNCTIONS)}."
    )


def _can_be_text(node: ast.expr) -> bool:
    match node:
        case ast.Name() | ast.Attribute() | ast.Constant(value=str()):
            return True
        case ast.Constant(value=int(number)):
            return is_code(str(number))
        case ast.Call(func=ast.Name(id="lag" | "text"), args=[inner, *_]):
            return _can_be_text(inner)
    return False


def _compare(left: ast.expr, op: ast.cmpop, right: ast.expr) -> Expression:
    as_labels = isinstance(op, ast.Eq | ast.NotEq) and _can_be_text(left) and _can_be_text(right)
    return _apply(OPERATORS[type(op)], _build(left, as_labels), _build(right, as_labels))


def _call(name: str, call: ast.Call, as_label: bool) -> Expression:
    text = ast.unparse(call)
    if name not in FUNCTIONS:
        raise InputError(f"unknown function {name!r}. {suggest(name, FUNCTIONS)}")
    arguments = [*call.args, *(word.value if word.arg == "n" else call for word in call.keywords)]
    match name, arguments:
        case "elapsed", [ast.Constant(value=str(span))]:
            unit, clock = parse_span(span), _read(CLOCK)
            return _apply(lambda new, old: (new - old) / unit, clock, _lag(clock, 1), text=text)
        case "elapsed", _:
            raise InputError('elapsed takes its unit, as in elapsed("1d").')
        case "text", [ast.Name() | ast.Attribute() as column] if as_label:
            return _build(column, as_label)
        case "text", _:
            raise InputError("text takes one column, and stands alone as a target or a feature of River.")
        case _, [value] if name in PLAIN_FUNCTIONS:
            return _apply(PLAIN_FUNCTIONS[name], _build(value), text=text)
        case _ if name in PLAIN_FUNCTIONS:
            raise InputError(f"{name} takes one value.")
        case _, [value]:
            rows = 1
        case _, [value, ast.Constant(value=int(rows))] if 1 <= rows <= LONGEST_LAG:
            pass
        case _:
            raise InputError(f"{name} takes a value and a number of rows from 1 to {LONGEST_LAG:,}.")
    if name == "lag":
        return _lag(_build(value, as_label), rows)
    new = _build(value)
    return _apply(CHANGES[name], new, _lag(new, rows), text=text)
