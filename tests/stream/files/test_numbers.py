from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.stream.errors import InputError
from betatrail.stream.observations import plain_number


def column(*cells):
    return "n;x\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    "cells",
    [
        {"9.893,26": 9893.26, "1.764.851": 1764851, "5.121": 5121, "-0,5": -0.5},
        {"12,084.30": 12084.3, "1,234": 1234, "1,23,456.5": 123456.5, "1'234.5": 1234.5},
        {"1\xa0234,5": 1234.5, "12,50 €": 12.5, "3 EUR": 3, "1,5 Mio.": 1.5e6, "1,5E-3": 0.0015},
        {"$3.5": 3.5, "-$2": -2, "$-2": -2, "($12.5)": -12.5, "−4": -4, "7-": -7, "+1": 1},
        {"１２．５": 12.5, "71.16M": 71.16e6, "8.2K": 8200, "1.1B": 1.1e9, "-0.70%": -0.007},
        {"1.5": 1.5, "inf": inf, "-Infinity": -inf, "1e-3": 0.001, ".5": 0.5, "1e300": 1e300},
        {"1.5": 1.5, **dict.fromkeys(["", "NaN", "null", "N/A", "n/a", ".", "-", " "])},
        {"1.5": 1.5, "2.5": 2.5, "3": 3, "4": 4, "#DIV/0!": "#DIV/0!", "(3": "(3", "1,5": "1,5"},
        {"true": "true", "No": "No", "1": 1, "0": 0},
        {"1A": "1A", "1B": "1B", "2C": "2C"},
        {"0.5": 0.5, "9007199254740991": 2**53 - 1, "9007199254740993": "9007199254740993"},
        {"7": 7, "007": "007", " 01067 ": "01067", "0": 0, "00": "00", "07.5": 7.5, "": None},
    ],
)
def test_cells(read, cells):
    assert read(column(*cells), "x")["x"] == list(cells.values())


@given(st.lists(st.from_regex(r"[+-]?[0-9]{1,18}(\.[0-9])?", fullmatch=True), min_size=1))
def test_a_cell_means_the_same_in_a_column_and_alone(read, cells):
    alone = [cell if plain_number(cell) is None else float(cell) for cell in cells]
    assert read(column(*cells), "x", decimal=".")["x"] == alone


def test_a_code_far_down_a_column_of_numbers_keeps_its_spelling(read):
    assert read(column(*["1.5"] * 3000, "007"), "x")["x"][-2:] == [1.5, "007"]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_floats_keep_their_bits(read, values):
    cells = read("x\n" + "\n".join(map(repr, values)), "x", decimal=".")["x"]
    assert [cell.hex() for cell in cells] == [value.hex() for value in values]


@given(st.lists(st.decimals(-(10**9), 10**9, places=11), min_size=1), st.sampled_from([",.", ".,"]))
def test_grouped_numbers_are_rounded_once(read, values, marks):
    cells = [f"{value:,f}".translate(str.maketrans(",.", marks)) for value in values]
    assert read(column(*cells), "x")["x"] == list(map(float, values))


def test_an_ambiguous_mark_is_refused_until_settled(read):
    text = column("12", "1.234", "5.678")
    with pytest.raises(InputError, match=r"line 3.*'1\.234'.*--decimal"):
        read(text, "x")
    assert read(text, "x", decimal=",")["x"] == [12, 1234, 5678]
    assert read(text, "x", decimal=".")["x"] == [12, 1.234, 5.678]
    assert read(text, "n")["x"] == [12, "1.234", "5.678"]


def test_other_columns_and_the_separator_settle_a_mark(read):
    assert read("a;x\n1,5;1.234\n", "x", only_needed=True)["x"] == [1234]
    assert read("a,x\n1,1.234\n", "x")["x"] == [1.234]
    for text in ('a,x\n1,"1,234"\n', 'a,x\n"1,5",1.234\n'):
        with pytest.raises(InputError, match="--decimal"):
            read(text, "x")


def test_two_notations_in_one_column_are_refused(read):
    with pytest.raises(InputError, match=r"line 4.*'3,5'.*'1\.5' on line 2"):
        read(column("1.5", "2.5", "3,5", "4,5"), "x")


def test_a_mostly_empty_column_keeps_its_notation(read):
    assert read(column("k.A.", "k.A.", "k.A.", "1.234", "2,5"), "x")["x"][3:] == [1234, 2.5]


def test_the_last_row_can_decide(read, small_blocks):
    assert read(column(*["1.234"] * 99, "2,5"), "x")["x"] == [1234] * 99 + [2.5]
    text = "n,x\n" + "1,1.234\n" * 50 + "1,2.5\n" * 80 + '1,"2,5"\n'
    assert read(text, "x")["x"] == [1.234] * 50 + [2.5] * 80 + ["2,5"]
