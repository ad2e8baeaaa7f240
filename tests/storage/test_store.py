"""Views, config changes, bad rows, and looking after a store."""

import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from betatrail.jobs import replay
from betatrail.storage import Store, migrations, schema
from betatrail.stream.errors import StoreError
from betatrail.stream.folds import LearnerFold
from support.models import LEARNERS, LINE, sample_rows
from support.project import assert_same_bits, now, read_csv

ROWS = sample_rows(2500)
STREAMS = {"s": {"source": "push", "time": "time", "key": "who"}}


@pytest.fixture
def filled(each_project):
    each_project.configure(streams=STREAMS, models={"m": LINE}).ingest("s", ROWS)
    return each_project


def execute(project, statement):
    with project.store.database.writing() as transaction:
        transaction.connection.exec_driver_sql(statement)


def view(project, name):
    with project.store.database.reading() as connection:
        return pd.read_sql(sa.text(f'SELECT * FROM "{name}" ORDER BY key, step'), connection)


@pytest.mark.parametrize(
    "times",
    [
        ["1851-03-15", "2024-01-02"],
        ["1969-12-31T23:59:59", "2024-01-02T10:00:00"],
        ["1969-12-31T23:59:59.25", "2024-01-02T10:00:00.000001"],
    ],
)
def test_the_view_is_the_history(each_project, times):
    project = each_project.configure(streams=STREAMS, models={"m": {"target": "y"}})
    project.ingest("s", {"time": times, "who": "a", "y": [0.1, 1 / 3]})
    printed = read_csv(project.run("history", "m", "--format", "csv").stdout)
    assert_same_bits(view(project, "m").dropna(axis=1, how="all"), printed.dropna(axis=1, how="all"))
    assert (
        pd.to_datetime(printed["time"], utc=True).tolist()
        == pd.to_datetime(times, utc=True, format="ISO8601").tolist()
    )


def test_users_text_stays_text_in_sql(each_project):
    labels = ['a"; DROP TABLE bt_keys; --', "100%", ":name", "%(x)s", "KEY", "é" * 80, "é" * 81, "?"]
    project = each_project.configure(streams=STREAMS, models={"select": LEARNERS["categorical"]})
    project.push("s", [{"time": "2024-01-01", "who": "x'--", "colour": label, 'a"b': 1} for label in labels])
    history = project.store.history("select", "x'--")
    assert history["actual"].tolist() == labels
    assert view(project, "select").columns.tolist() == history.columns.tolist()


def test_history_selects_by_key_time_and_step(filled):
    whole = filled.store.history("m")
    expected = whole.query(
        "key == 'b' and step % 7 == 0 and '2024-02-10T00:00Z' <= time < '2024-03-15T00:00Z'"
    )
    for clock in (None, now()):
        assert_same_bits(
            filled.store.history("m", "b", start="2024-02-10", end="2024-03-14", every=7, known_at=clock),
            expected,
        )
        assert (
            filled.store.history("m", end="2000-01-01", known_at=clock).columns.tolist()
            == whole.columns.tolist()
        )


def test_new_and_changed_models_learn_from_the_log(filled):
    changed, new = LINE | {"half_life": 30}, LEARNERS["poisson"]
    filled.configure(models={"m": changed, "n": new})
    assert "has changed" in filled.run("history", "m").stderr
    assert "betatrail sync" in filled.run("history", "n", ok=False).stderr
    filled.run("run", "--once")
    assert_same_bits(filled.store.history("m"), replay(ROWS, key="who", **changed))
    assert_same_bits(filled.store.history("n"), replay(ROWS, key="who", **new))


def test_leaving_the_config_deletes_nothing(filled):
    before, told = filled.store.history("m"), repr(filled.store.summary("m", "a"))
    filled.configure(models={}).run("run", "--once")
    filled.ingest("s", late := ROWS[:5].assign(y=7.0))
    filled.configure(streams={}).run("run", "--once")
    assert_same_bits(filled.store.history("m"), before)
    assert repr(filled.store.summary("m", "a")) == told
    filled.configure(streams=STREAMS, models={"m": LINE}).run("sync")
    assert_same_bits(filled.store.history("m"), replay(pd.concat([ROWS, late]), key="who", **LINE))


def test_deleting_is_its_own_command(filled):
    assert "Delete it first" in filled.run("delete", "--stream", "s", "--yes", ok=False).stderr
    filled.run("delete", "--model", "m", input="n\n", ok=False)
    assert len(filled.store.status()["models"]) == 1
    filled.run("delete", "--model", "m", "--stream", "s", "--yes")
    assert filled.store.status() == {"streams": [], "models": [], "undelivered_alerts": []}
    assert filled.ingest("s", ROWS[:9]).stdout == "s: 9 accepted.\n"


def test_what_identifies_a_row_cannot_change(filled):
    filled.configure(streams={"s": STREAMS["s"] | {"id": "x"}})
    assert "cannot change" in filled.run("sync", ok=False).stderr


def test_an_idea_is_tried_on_the_stored_rows_without_touching_the_store(filled):
    before = filled.store.status()["models"]
    tried = filled.run("replay", "--stream", "s", "--target", "y", "--window", "9", "--out", "-").stdout
    assert (
        read_csv(tried)["intercept"].tolist()
        == replay(ROWS, key="who", target="y", window=9)["intercept"].tolist()
    )
    assert filled.store.status()["models"] == before


def test_bad_rows_are_kept_aside_with_their_reasons(each_project):
    project = each_project.configure(streams={"s": {"source": "push"}}, models={"m": {"target": "log(y)"}})
    result = project.ingest(
        "s", "date,y\n2024-01-01,1\n2024-01-02,inf\nnever,1\n2024-01-04,0\n2024-01-05,1\n"
    )
    assert result.stdout == "s: 2 accepted, 3 set aside.\n"
    assert all(text in result.stderr for text in ("y is not finite", "log(y) is not finite", "line 4"))
    status = project.json("status")
    assert status["models"][0]["reasons"] == {"y is not finite": 1, "log(y) is not finite": 1}
    assert "never" in status["streams"][0]["latest_set_aside"][0]["content"]


def test_a_row_that_does_not_fit_the_stream_does_not_stop_it(each_project):
    project = each_project.configure(streams={"s": {"source": "push"}}, models={"m": {"target": "y"}})
    report = project.push("s", [{"time": "2024-01-01", "y": 1}, {"y": 2}, {"time": "2024-01-02", "y": 3}])
    assert (report.counts["accepted"], report.row_reasons) == (
        2,
        {1: "it has no time, and the stream's rows do"},
    )


def test_a_model_that_lacks_its_column_does_not_stop_the_others(each_project):
    project = each_project.configure(streams=STREAMS, models={"typo": {"target": "counts"}, "m": LINE})
    assert "Did you mean 'count'" in project.ingest("s", ROWS[:20], ok=False).stderr
    assert len(project.store.history("m")) == 14


def test_a_model_that_fails_does_not_stop_the_others_and_is_retried(each_project, monkeypatch):
    project, run = (
        each_project.configure(streams=STREAMS, models={"bad": LEARNERS["normal"], "m": LINE}),
        LearnerFold.run,
    )
    project.ingest("s", ROWS[:20])
    with monkeypatch.context() as patch:
        patch.setattr(
            LearnerFold,
            "run",
            lambda fold, *given: 1 / 0 if fold.model.name == "normal" else run(fold, *given),
        )
        assert "bad: division by zero" in project.ingest("s", ROWS[20:40], ok=False).stderr
    assert [(m["state"], m["steps"]) for m in project.store.status()["models"]] == [
        ("failed", 20),
        ("learning", 34),
    ]
    project.run("sync")
    assert len(project.store.history("bad")) == 40


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (
            "UPDATE bt_trajectory_1 SET t2 = t2 * (1 + 3e-16) WHERE step = 700 AND key = 1",
            "step 700: slope differs",
        ),
        ("DELETE FROM bt_trajectory_1 WHERE step = 5", "step 5: the row differs"),
        ("DELETE FROM bt_log_1 WHERE seq = 900", "lost or gained rows"),
        ("UPDATE bt_log_1 SET v2 = 0 WHERE seq = 1200", "differs"),
        ("UPDATE bt_heads SET state = outline", "the saved state differs"),
        ("UPDATE bt_checkpoints SET state = outline", "checkpoint at step 1021 differs"),
    ],
)
def test_verify_finds_damage_and_repairs_it(filled, damage, fault):
    before = filled.store.history("m")
    assert filled.run("verify").stdout == "stream s: ok\nmodel m: ok\n"
    execute(filled, damage)
    assert fault in filled.run("verify", ok=False).stdout
    filled.run("verify", "--repair")
    filled.run("verify")
    if "bt_log" not in damage:
        assert_same_bits(filled.store.history("m"), before)


def restate(project):
    then = now()
    project.ingest("s", ROWS[100:101].assign(y=50.0))
    project.configure(models={"m": LINE | {"window": 40}, "c": LEARNERS["categorical"]}).run("sync")
    return then


def assert_same_store(ours, theirs, then):
    for model, query in [("m", {}), ("c", {}), ("m", {"known_at": then}), ("m", {"revisions": True})]:
        assert_same_bits(ours.history(model, **query), theirs.history(model, **query))


def test_a_backup_is_a_whole_store_and_overwrites_nothing(filled):
    then, target = restate(filled), filled.folder / "backup.db"
    filled.run("backup", target)
    with Store(target) as backup:
        assert_same_store(backup, filled.store, then)
    assert "exists" in filled.run("backup", target, ok=False).stderr


def test_a_copy_in_postgres_keeps_both_clocks_and_carries_on(project, new_postgres):
    project.configure(streams=STREAMS, models={"m": LINE}).ingest("s", ROWS[:2000])
    then, url = restate(project), new_postgres()
    project.run("copy", url)
    assert "already holds" in project.run("copy", url, ok=False).stderr
    for location in (project.location, url):
        project.configure(store=location).ingest("s", ROWS[2000:].replace({"who": {"b": "new"}}))
    with Store(url) as copied:
        assert_same_store(copied, project.store, then)
    project.run("verify")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE notes (text)", "not a betatrail store"),
        ("CREATE TABLE bt_format (version_num); INSERT INTO bt_format VALUES ('99')", "newer betatrail"),
        (None, "not a betatrail store"),
    ],
)
def test_a_foreign_or_newer_file_is_refused_untouched(tmp_path, script, message):
    path = tmp_path / "other.db"
    if script:
        sqlite3.connect(path).executescript(script).connection.close()
    else:
        path.write_text("date,close\n" * 100)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        Store(path, create=True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_query_makes_no_store(project):
    assert "no store" in project.configure().run("status", ok=False).stderr
    assert not Path(project.location).exists()


@pytest.mark.parametrize("fails", [False, True])
def test_a_migration_runs_whole_or_not_at_all(filled, monkeypatch, fails):
    before = filled.store.history("m")
    folder = shutil.copytree(migrations.FOLDER, filled.folder / "migrations")
    (folder / "versions/next.py").write_text(
        f"from alembic import op\nrevision, down_revision = 'next', {schema.FORMAT!r}\n"
        "def upgrade():\n    op.execute('CREATE TABLE bt_new (x integer)')\n"
        f"    assert not {fails}\n"
    )
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FOLDER", folder)
        patch.setattr(schema, "FORMAT", "next")
        if fails:
            with pytest.raises(AssertionError):
                Store(filled.location)
        else:
            Store(filled.location).close()
    with filled.store.database.reading() as connection:
        assert sa.inspect(connection).has_table("bt_new") != fails
    assert_same_bits(filled.store.history("m"), before)


def test_the_schema_s_format_is_the_last_migration():
    assert max(migrations.known_formats(), key=int) == schema.FORMAT


def test_a_stray_time_or_a_broken_model_does_not_condemn_good_rows(each_project):
    models = {"m": {"target": "y"}, "typo": {"target": "yy"}}
    project = each_project.configure(streams={"s": {"source": "push"}}, models=models)
    report = project.push("s", [{"y": 1}, {"y": 0}, {"y": 1, "time": 12.5}])
    assert (report.counts["accepted"], report.counts["set_aside"]) == (2, 1)
    assert [model["state"] for model in project.store.status()["models"]] == ["learning", "stuck"]


def test_blanking_a_row_is_counted_as_the_correction_that_it_is(each_project):
    project = each_project.configure(
        streams={"s": {"source": "push", "id": "n"}}, models={"m": {"target": "y"}}
    )
    project.push("s", [{"n": 1, "y": 1}, {"n": 2, "y": 5}])
    report = project.push("s", [{"n": 2, "y": None}])
    assert (str(report), report.row_reasons) == ("1 corrected", {0: "m: y is missing"})
    assert project.store.history("m")["actual"].tolist() == [1]


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("value", [1e9, -1, np.nan])
def test_a_damaged_state_is_an_error_and_not_a_crash(project, place, value):
    project.configure(streams=STREAMS, models={"m": {"target": "y", "window": 5}}).ingest("s", ROWS[:30])
    with project.store.database.writing() as transaction:
        state = np.frombuffer(transaction.connection.scalar(sa.select(schema.heads.c.state))).copy()
        state[place] = value
        transaction.execute(schema.heads.update().values(state=state.tobytes()))
    assert "damaged" in project.run("predict", "m", ok=False).stderr
