import math

import mpmath
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatrail.jobs import replay
from betatrail.stream.errors import InputError
from betatrail.stream.expressions import parse

ROWS = pd.DataFrame(
    {
        "Date": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-05", "2024-01-06"]),
        "Adj Close**": [100, 110, 99, 198],
        "2nd": [1, 2, 3, 4],
        "sky": ["sun", "rain", "rain", "7"],
    }
)


def values(expression, rows=ROWS):
    return replay(rows, target=expression)["actual"].tolist()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("lag(adj_close)", [100, 110, 99]),
        ("lag(Adj_Close, n=2)", [100, 110]),
        ("diff(adj_close, 2)", [-1, 88]),
        ("lag(diff(adj_close))", [10, -11]),
        ("ret(adj_close)", [0.1, -0.1, 1]),
        ("logret(adj_close)", [math.log(1.1), math.log(0.9), math.log(2)]),
        ("-_2nd ** 2 + 7 % 4 * 2 / 4", [0.5, -2.5, -7.5, -14.5]),
        ("sqrt(abs(exp(log(_2nd)) - 5))", [2, math.sqrt(3), math.sqrt(2), 1]),
        ("1 < _2nd <= 3", [0, 1, 1, 0]),
        ("_2nd\xa0>\xa01\nand sky != 'rain\xa0'", [0, 1, 1, 1]),
        ("not _2nd == 2 and (sky == 'rain' or sky == '7')", [0, 0, 1, 1]),
        ("sky != lag(sky)", [1, 0, 1]),
        ('elapsed("12h")', [2, 6, 2]),
    ],
)
def test_values(expression, expected):
    assert values(expression) == pytest.approx(expected, rel=1e-15)


def test_a_row_that_lacks_a_column_goes_before_lags_are_taken():
    rows = pd.DataFrame({"a": [50, None, 52.02, 50.9796], "b": [100, 102, 104.04, 101.9592]})
    last = replay(rows, target="ret(a)", features={"beta": "ret(b)"}, intercept=False).iloc[-1]
    assert (last["step"], last["beta"]) == (2, pytest.approx(1))


def test_a_bad_value_does_not_pass_for_false():
    assert values("log(x) > 0 or x > 5", pd.DataFrame({"x": [-1, 0.5, 2, 0]})) == [0, 1]


@given(old=st.floats(1e-3, 1e6), change=st.floats(-1e-9, 1e-9))
def test_a_tiny_return_keeps_its_digits(old, change):
    new = old * (1 + change)
    with mpmath.workdps(50):
        exact = float(mpmath.log(mpmath.mpf(new) / old))
    assert values("logret(x)", pd.DataFrame({"x": [old, new]})) == pytest.approx([exact], rel=5e-16, abs=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "not allowed"),
        ("open('file')", "unknown function"),
        ("x[0]", "not allowed"),
        ("[x for x in y]", "not allowed"),
        ("lambda: 1", "not allowed"),
        ("logrett(x)", "Did you mean 'logret'"),
        ("lag(x, -1)", "from 1 to"),
        ("lag(x, 0)", "from 1 to"),
        ("x^2", r"with \*\*"),
        ("Adj Close", "adj_close"),
        ("x + 'a'", "can only be compared"),
        ("(" * 400 + "x" + ")" * 400, "not an expression"),
        ("x+" * 600 + "x", "at most 1,000"),
    ],
)
def test_mistakes_and_code_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
