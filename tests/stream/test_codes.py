"""Digits that name something: postcodes, padded months and long ids."""

import math

import pandas as pd
import pytest

from betatrail.jobs import replay
from betatrail.stream import RLS, Categorical
from betatrail.stream.errors import InputError
from support.project import command, read_csv

CODES = ["007", "7", "07", "007", "9007199254740992", "9007199254740993", "1_1", "11"]


@pytest.fixture
def codes(tmp_path):
    (path := tmp_path / "codes.csv").write_text("\n".join(["code", *CODES]))
    return path


def test_codes_of_equal_value_are_different_categories(codes):
    from_file = replay(codes, learner="categorical", target="code")
    for trajectory in (from_file, Categorical().trace(CODES)):
        assert trajectory["actual"].tolist() == CODES
        assert trajectory.iloc[-1][["007", "7"]].tolist() == [3 / 15, 2 / 15]


def test_long_integers_are_different_categories():
    ids = pd.Series([2**60, 2**60 + 1])
    assert Categorical().trace(ids)["actual"].tolist() == ids.astype(str).tolist()


@pytest.mark.parametrize(("test", "hits"), [('code == "007"', [1, 0, 0, 1]), ("code == 7", [1, 1, 1, 1])])
def test_text_matches_the_spelling_and_a_number_the_value(codes, test, hits):
    assert replay(codes, learner="bernoulli", target=test)["actual"].tolist()[:4] == hits


def test_arithmetic_reads_the_value(codes):
    assert replay(codes, target="code")["actual"].tolist() == [7, 7, 7, 7, 2**53, 2**53, 11]
    months = pd.DataFrame({"month": ["08", "09", "10"]})
    assert RLS().trace(months, [17, 19, 21]).iloc[-1][["intercept", "month"]].tolist() == [1, 2]


def test_a_forecast_reads_text_as_learning_does():
    (model := RLS()).trace({"x": ["1", "02", "3"]}, [2, 4, 6])
    assert [model.predict_one({"x": text}) for text in ("7", "007", "yes")] == [14, 14, 2]
    assert pd.isna(model.predict_one({"x": "?"}))


def test_a_long_integer_in_an_expression_matches_only_itself(codes):
    hits = replay(codes, learner="bernoulli", target="code == 9007199254740993")["actual"]
    assert hits.tolist() == [code == "9007199254740993" for code in CODES]


def test_yaml_keeps_codes_without_quotes(codes):
    table = "{a: {likelihood: {007: .5, 7: .25, 9007199254740993: .25}}, b: {likelihood: {007: .1, 7: .9}}}"
    words = "--learner", "hypotheses", "--target", "code", "--hypotheses", table, "--out", "-"
    scores = read_csv(command("replay", codes, *words).stdout)["log_score"]
    assert math.exp(scores.sum()) == pytest.approx(0.5 * (0.5 * 0.25 * 0.5 * 0.25))


def test_text_that_no_cell_can_equal_is_refused(codes):
    with pytest.raises(InputError, match=r"1\.10 is the number 1\.1"):
        replay(codes, learner="bernoulli", target='code == "1.10"')


def test_a_store_keeps_codes_apart_and_takes_one_as_a_correction(project):
    project.configure(
        streams={"s": {"source": "push", "time": "time", "id": "time"}},
        models={"kinds": {"learner": "categorical", "target": "x"}, "level": {"target": "x"}},
    )
    project.run("ingest", "s", project.file("time,x\n2024-01-01,7\n2024-01-02,8\n"))
    project.run("ingest", "s", project.file("time,x\n2024-01-02,09\n2024-01-03,007\n"))
    assert [row["actual"] for row in project.json("history", "kinds")] == ["7", "09", "007"]
    assert [row["actual"] for row in project.json("history", "level")] == [7, 9, 7]
    project.run("verify")
