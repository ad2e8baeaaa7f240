"""Corrections, late rows, retractions and repeats, and the two clocks."""

import numpy as np
import pandas as pd
import pytest

from betatrail.jobs import replay, replay_summary
from betatrail.storage.checkpoints import SPACING
from betatrail.storage.follower import Follower
from betatrail.stream.errors import InputError, NotFoundError
from support.models import LINE, sample_rows
from support.project import assert_same_bits, now

EVENTS = {"source": "push", "time": "time", "key": "who"}
MEAN = {"learner": "normal", "target": "y"}
ROWS = sample_rows(5 * SPACING).rename_axis("number").reset_index()


@pytest.fixture
def numbered(each_project):
    return each_project.configure(streams={"s": EVENTS | {"id": "number"}}, models={"m": LINE})


def assert_folds(project, rows, **query):
    assert_same_bits(
        project.store.history("m", **query), replay(rows, key="who", **project.settings["models"]["m"])
    )


def test_yahoo_s_restatement_of_the_dax(each_project, reference):
    lecture = reference / "dax/lecture_window_2003-08-18_2017-04-21.csv"
    header, *lines = (reference / "dax/gdaxi_1987_2017-07-31_web.csv").read_text().splitlines(keepends=True)
    later = each_project.file(
        header + "".join(line for line in lines if "2003-08-18" <= line[:10] <= "2017-04-21")
    )
    model = {"target": "adj_close", "features": {"slope": "lag(adj_close)"}}
    project = each_project.configure(
        streams={"dax": {"source": "push", "time": "date", "id": "date"}}, models={"m": model}
    )
    project.run("ingest", "dax", lecture)
    then = now()
    project.run("ingest", "dax", later, "--replace")

    assert_same_bits(project.store.history("m"), replay(later, **model))
    assert_same_bits(project.store.history("m", known_at=then), replay(lecture, **model))
    assert "6.0305579" in project.run("summary", "m").stdout
    assert "6.0077820" in project.run("summary", "m", "--known-at", then).stdout
    [revision] = project.store.history("m", revisions=True).to_dict("records")
    assert revision["corrected"] + revision["retracted"] == 45 + 15
    assert revision["intercept_change"] == pytest.approx(6.0305579 - 6.0077820, abs=1e-7)


def test_a_correction_a_late_row_and_a_retraction_heal_the_history(numbered):
    first = ROWS.drop(index=1500)
    numbered.ingest("s", first)
    then = now()
    truth = ROWS.drop(index=4000)
    truth.loc[2500, "y"] = 99.0
    told = numbered.ingest("s", truth, "--replace").stdout
    assert told == f"s: 1 accepted, {len(ROWS) - 3:,} duplicate, 1 corrected, 1 retracted.\n"
    assert_folds(numbered, truth)
    assert_folds(numbered, first, known_at=then)
    assert numbered.store.history("m", revisions=True)[["late", "corrected", "retracted"]].sum().tolist() == [
        1,
        1,
        1,
    ]
    numbered.run("verify")


def test_a_correction_may_move_a_row_in_time(numbered):
    numbered.ingest("s", ROWS[:50])
    truth = ROWS[:50].copy()
    truth.loc[10, "time"] += pd.Timedelta("20h 1s")
    numbered.ingest("s", truth[10:11])
    assert_folds(numbered, truth)


def test_rows_are_retracted_by_id_key_or_time(numbered):
    numbered.ingest("s", truth := ROWS[:3000])
    then, start, end = now(), *(truth["time"][n].isoformat() for n in (100, 2000))
    for words, gone in [
        (["--id", 7, "--id", 2999], "number in (7, 2999)"),
        (["--key", "a", "--from", start, "--to", end], "who == 'a' and 100 <= number <= 2000"),
        (["--key", "b"], "who == 'b'"),
    ]:
        assert numbered.run("retract", "s", *words).stdout == f"s: {len(truth.query(gone)):,} retracted.\n"
        assert_folds(numbered, truth := truth.query(f"not ({gone})"))
    assert_folds(numbered, ROWS[:3000], known_at=then)
    numbered.run("verify")
    numbered.ingest("s", ROWS[:3000])
    assert_folds(numbered, ROWS[:3000])
    assert "Choose the rows" in numbered.run("retract", "s", ok=False).stderr
    assert "no key 'z'" in numbered.run("retract", "s", "--key", "z", ok=False).stderr


@pytest.mark.parametrize("is_corrected", [True, False])
def test_once_a_misdated_row_is_gone_those_that_follow_are_in_time(numbered, is_corrected):
    numbered.ingest("s", ROWS[:50])
    numbered.ingest("s", ROWS[50:51].assign(time="2999-01-01T00:00:00Z"))
    assert "in the future" in numbered.run("status").stdout
    if is_corrected:
        numbered.ingest("s", ROWS[50:51])
    else:
        numbered.run("retract", "s", "--from", "2500-01-01")
    numbered.ingest("s", ROWS[51:90])
    assert "in the future" not in numbered.run("status").stdout
    assert numbered.store.history("m", revisions=True)["late"].sum() == 0
    assert_folds(numbered, ROWS[:90] if is_corrected else ROWS[:90].drop(index=50))


def test_a_live_stream_sets_aside_a_leap_into_the_future(each_project):
    project = each_project.configure(streams={"s": EVENTS}, models={"m": MEAN | {"half_life": "1d"}})

    def push(*days):
        moments = pd.Timestamp(now()) + pd.to_timedelta(days, "D")
        return project.push("s", [{"time": time.isoformat(), "who": "k", "y": 1} for time in moments])

    push(-30)
    assert push(3650, 0, 8).row_reasons == dict.fromkeys([0, 2], "its time lies over a week in the future")
    assert project.store.summary("m")["n"] == 2
    # A simulation may run on past the present.
    assert [push(*days).counts["accepted"] for days in [(6, 12, 18), (400,), (24,)]] == [3, 0, 1]


def test_a_long_file_may_run_through_the_present(project, monkeypatch):
    monkeypatch.setattr("betatrail.jobs.ingest.BATCH_ROWS", 200)
    hours = pd.date_range(pd.Timestamp(now()) - pd.Timedelta("2D"), periods=1000, freq="h")
    project.configure(streams={"s": EVENTS}, models={"m": MEAN})
    assert project.ingest("s", {"time": hours, "who": "k", "y": 1}).stdout == "s: 1,000 accepted.\n"


def test_a_row_that_is_set_aside_for_its_time_retracts_nothing(numbered):
    rows = ROWS[:9].assign(who="k", time=pd.date_range(end=now(), periods=9, freq="min"))
    numbered.ingest("s", rows)
    misdated = rows.assign(time=rows["time"].mask(rows["number"] == 4, rows["time"] + pd.Timedelta("365D")))
    assert numbered.ingest("s", misdated, "--replace").stdout == "s: 8 duplicate, 1 set aside.\n"
    assert_folds(numbered, rows)


def test_an_id_alone_may_name_the_time(project):
    project.configure(streams={"s": {"source": "push", "id": "Date"}}, models={"m": MEAN})
    project.ingest("s", "date,y\n2024-01-01,1\n2024-01-02,2\n")
    assert project.push("s", [{"date": "2024-01-02", "y": 5}]).counts["corrected"] == 1
    assert project.store.history("m")["mean"].tolist() == [1, 3]
    project.configure(streams={"t": {"source": "push", "id": "tag"}}, models={})
    assert "`time` and `id` to tag" in project.ingest("t", "tag,y\n2024-01-01,1\n", ok=False).stderr


def test_a_rewind_folds_only_its_own_key_from_the_last_checkpoint(numbered, monkeypatch):
    numbered.ingest("s", ROWS)
    folded, follow = [], Follower.follow
    monkeypatch.setattr(Follower, "follow", lambda self, batch: folded.append(batch) or follow(self, batch))
    numbered.ingest("s", ROWS.query("who == 'a'")[-3:-2].assign(y=5.0))
    assert [(len(batch), batch["_key"].unique().to_pylist()) for batch in folded] == [
        ((ROWS["who"] == "a").sum() % SPACING, ["a"])
    ]


def test_two_events_at_one_instant(numbered):
    numbered.configure(models={"m": MEAN})
    a, b = (
        {"time": "2024-01-01T10:00:00Z", "who": "k", "number": name, "y": y}
        for name, y in [("a", 1), ("b", 5)]
    )
    numbered.push("s", [b, a])
    assert numbered.push("s", [b]).counts["duplicate"] == 1
    assert numbered.store.history("m")[["step", "mean"]].to_numpy().tolist() == [[1, 1], [2, 3]]


def test_without_ids_a_file_adds_only_the_rows_not_yet_taken(each_project):
    project = each_project.configure(streams={"s": {"source": "push"}}, models={"m": MEAN})
    rows = ["2024-01-01,1", "2024-01-02,2", "2024-01-02,2", "2024-01-03,4"]
    assert project.ingest("s", "\n".join(["date,y", *rows])).stdout == "s: 4 accepted.\n"
    grown = "\n".join(["Date,Y", "2024-01-04,8", *rows[::-1], "2024-01-02,2.0"])
    assert project.ingest("s", grown).stdout == "s: 2 accepted, 4 duplicate.\n"
    assert project.store.history("m")["actual"].tolist() == [1, 2, 2, 2, 4, 8]


@pytest.mark.parametrize("stream", [{}, {"id": "n"}])
def test_rows_without_times_keep_their_order_and_are_taken_once(each_project, stream):
    project = each_project.configure(streams={"s": {"source": "push", **stream}}, models={"m": MEAN})
    project.ingest("s", {"n": [9, 3, 5], "y": [1, 1, 2]})
    project.ingest("s", {"n": [9, 3, 5, 1], "y": [1, 1, 2, 7]})
    project.ingest("s", {"n": [3], "y": [4]})
    assert project.store.history("m")["actual"].tolist() == ([1, 4, 2, 7] if stream else [1, 1, 2, 7, 4])


@pytest.mark.parametrize("spoiled", ["2024-01-02,oops", "2024-01-02,inf", "sometime,2"])
def test_an_unreadable_row_retracts_and_corrects_nothing(each_project, spoiled):
    project = each_project.configure(
        streams={"s": {"source": "push", "time": "date", "id": "date"}}, models={"m": MEAN}
    )
    project.ingest("s", "date,y\n2024-01-01,1\n2024-01-02,2\n2024-01-03,3\n")
    told = project.ingest("s", f"date,y\n2024-01-01,1\n{spoiled}\n2024-01-03,3\n", "--replace")
    assert told.stdout == "s: 2 duplicate, 1 set aside.\n"
    assert project.store.history("m")["actual"].tolist() == [1, 2, 3]


def test_replace_keeps_other_keys_and_what_lies_outside_the_file_s_span(numbered):
    numbered.ingest("s", ROWS[:60])
    own = ROWS[:60].query("who == 'a'")
    numbered.ingest("s", own.iloc[[5, 9]], "--replace")
    assert_folds(numbered, ROWS[:60].drop(index=own.index[6:9]))


@pytest.mark.parametrize("step", [3, SPACING - 3, SPACING - 2, SPACING + 1, 2100])
def test_any_step_can_be_rebuilt_although_few_are_stored(numbered, step):
    numbered.configure(models={"m": LINE | {"record_every": 500}}).ingest("s", ROWS)
    own = ROWS.query("who == 'b'")[: step + 3]
    expected = replay_summary(own, key="who", **LINE)
    assert numbered.store.history("m", "b")["step"].tolist() == [500, 1000, 1500, 2000, 2500]
    for at in (step, own["time"].iloc[-1]):
        told = numbered.store.summary("m", "b", at=at)
        assert repr([told[part] for part in ("n", "terms", "forecasts")]) == repr(
            [expected[part] for part in ("n", "terms", "forecasts")]
        )


def test_every_query_takes_known_at(numbered):
    numbered.ingest("s", ROWS[:3000])
    then, store = now(), numbered.store

    def answers(**clock):
        return repr(
            [
                store.summary("m", "a", **clock),
                store.summary("m", **clock),
                store.predict("m", values={"x": 1}, **clock),
                store.compare("m", seed=1, **clock),
            ]
        )

    seen = answers()
    numbered.ingest("s", ROWS[2900:].assign(y=ROWS["y"] / 2))
    numbered.configure(models={"m": LINE | {"window": 50}}).run("sync")
    assert answers() != seen == answers(known_at=then)
    with pytest.raises(NotFoundError, match="did not yet have"):
        store.history("m", known_at="2001-01-01")
    with pytest.raises(InputError, match="no step 9999"):
        store.summary("m", "a", at=9999)


def test_a_reader_sees_the_old_history_or_the_new(numbered):
    numbered.ingest("s", ROWS[:100])
    with numbered.store.scope("m") as scope:
        read = lambda: scope.connection.exec_driver_sql('SELECT sum(actual) FROM "m"').scalar()  # noqa: E731
        before = read()
        numbered.push(
            "s", [{"time": ROWS["time"][50].isoformat(), "who": "a", "number": "late", "x": 0, "y": 1e6}]
        )
        assert read() == before
    assert numbered.store.history("m")["actual"].sum() == pytest.approx(before + 1e6)


def test_a_join_follows_both_streams(each_project):
    streams = {
        "index": {"source": "push", "time": "date", "id": "date"},
        "shares": {
            "source": "push",
            "time": "date",
            "id": "date",
            "key": "ticker",
            "join": {"dax": {"stream": "index"}},
        },
    }
    beta = {
        "stream": "shares",
        "target": "ret(close)",
        "features": {"beta": "ret(dax_close)"},
        "intercept": False,
    }
    project, days = (
        each_project.configure(streams=streams, models={"m": beta}),
        pd.bdate_range("2025-03-03", periods=4),
    )
    project.ingest("shares", {"date": days[[0, 2, 3]], "ticker": "A", "close": [50, 52.02, 50.9796]})
    project.ingest("index", {"date": days, "close": [100, 102, 104.04, 101.9592]})
    assert project.store.history("m")["beta"].tolist() == pytest.approx([1, 1])
    project.ingest("shares", {"date": days[[1]], "ticker": "A", "close": [51]})
    assert project.store.history("m")["beta"].tolist() == pytest.approx([1, 1, 1])
    then = now()
    project.ingest("index", {"date": days[[1]], "close": [101]})
    assert project.store.history("m")["beta"][0] == pytest.approx(2)
    assert project.store.history("m", known_at=then)["beta"][0] == pytest.approx(1)
    assert project.store.history("m", revisions=True)["corrected"].tolist() == [0, 1]
    assert project.store.status()["models"][0]["set_aside"] == 0
    project.run("verify")


def test_a_long_window_rewinds_past_checkpoints_that_keep_no_state(numbered):
    numbered.configure(models={"m": LINE | {"window": 2000}}).ingest("s", rows := ROWS.assign(who="a"))
    rows.loc[3500, "y"] = np.pi
    numbered.ingest("s", rows[3500:3501])
    assert_folds(numbered, rows)
    numbered.run("verify")


@pytest.mark.parametrize("day", [1, 9])
def test_the_last_line_with_an_id_counts_wherever_it_moves_the_row(numbered, day):
    lines = "time,who,number,y\n2024-01-02,k,a,1\n2024-01-03,k,b,2\n2024-01-04,k,c,3\n"
    lines += f"2024-01-0{day},k,c,30\n"
    numbered.configure(models={"m": MEAN})
    assert [numbered.ingest("s", lines).stdout for _ in range(2)] == [
        "s: 3 accepted, 1 duplicate.\n",
        "s: 4 duplicate.\n",
    ]
    assert numbered.store.history("m")["actual"].tolist() == ([30, 1, 2] if day == 1 else [1, 2, 30])


def test_sharing_a_commit_does_not_change_what_a_bad_correction_does(numbered):
    good = {"time": "2024-01-01", "who": "k", "number": 1, "y": 1}
    numbered.configure(models={"m": MEAN}).push("s", [good, good | {"y": "oops"}])
    assert numbered.store.history("m")["actual"].tolist() == [1]


def test_a_tie_whose_id_sorts_last_does_not_rewind(numbered, monkeypatch):
    row = {"time": "2024-01-01", "who": "k", "y": 1}
    numbered.configure(models={"m": MEAN}).push("s", [row | {"number": n} for n in range(10)])
    folded, follow = [], Follower.follow
    monkeypatch.setattr(Follower, "follow", lambda self, b: folded.append(len(b)) or follow(self, b))
    for number in (10, "a", 11):
        numbered.push("s", [row | {"number": number}])
    assert folded == [1, 1, 13]
