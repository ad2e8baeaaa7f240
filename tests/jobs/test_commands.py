import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from betatrail.jobs import charts, replay, replay_summary, sample
from support.models import LINE, MODELS, sample_rows
from support.project import COMMAND, assert_same_bits, command, read_csv

ROOT = Path(__file__).parents[2]
LEVELS = ("--target", "dax", "--feature", "slope=lag(dax)")
EVENTS = {"s": {"source": "push", "time": "time", "key": "who"}}


def test_the_published_regression(reference):
    lecture = reference / "dax/lecture_window_2003-08-18_2017-04-21.csv"
    words = command(
        "replay", lecture, "--target", "adj_close", "--feature", "slope=lag(adj_close)"
    ).stdout.split()
    assert " ".join(words).count("n = 3490") == 1
    assert words[words.index("intercept") :][1:4] == ["6.0077820", "5.1533966", "1.166"]
    assert words[words.index("slope") :][1:3] == ["0.9994964", "0.0006941"]


def test_every_export_gives_its_figures(reference):
    for row in pd.read_csv(reference / "files/expected.csv").itertuples():
        rows = read_csv(
            command("replay", reference / "files" / row.file, "--target", row.column, "--out", "-").stdout
        )
        rows = rows[rows["key"] == row.key] if isinstance(row.key, str) else rows
        ends = [(time[:10], value) for time, value in rows.iloc[[0, -1]][["time", "actual"]].to_numpy()]
        assert (len(rows), ends) == (
            row.rows,
            [(row.first_date, row.first_value), (row.last_date, row.last_value)],
        )
        assert rows["intercept"].iloc[-1] == pytest.approx(row.mean, rel=1e-14)
    refusal = command(
        "replay", reference / "files/broken_comma_is_sep_and_decimal.csv", "--target", "hoch", ok=False
    )
    assert "decimal" in refusal.stderr


@pytest.mark.parametrize("ending", ["csv", "parquet", "json"])
def test_replay_writes_the_trajectory(tmp_path, ending):
    out = tmp_path / f"out.{ending}"
    assert "Dickey-Fuller" in command("replay", sample.PRICES, *LEVELS, "--out", out).stdout
    read = {
        "csv": lambda: read_csv(out.read_text()),
        "parquet": lambda: pd.read_parquet(out),
        "json": lambda: pd.DataFrame(json.loads(out.read_text())),
    }
    expected = replay(sample.PRICES, target="dax", features={"slope": "lag(dax)"})
    assert_same_bits(read[ending]().iloc[:, 2:], expected.iloc[:, 2:])


def test_replay_takes_settings_as_flags_and_standard_input():
    flags = (
        "--learner",
        "bernoulli",
        "--target",
        "hit",
        "--prior",
        "{alpha: 1, beta: 3}",
        "--id",
        "id",
        "--key",
        "arm",
    )
    rows = "id,arm,hit\n1,a,yes\n2,a,no\n2,a,yes\n1,b,no\n"
    told = json.loads(command("replay", "-", *flags, "--format", "json", input=rows).stdout)
    assert [(row["key"], row["n"], row["p"]) for row in told["keys"]] == [("a", 2, 0.5), ("b", 1, 0.2)]


def test_replay_joins_another_file(project):
    prices = pd.read_csv(sample.PRICES)
    own, other = (project.file(prices[["date", "SMI"]]), project.file(prices[["date", "DAX"]].drop(index=7)))
    told = project.json(
        "replay", own, "--join", f"index={other}", "--target", "smi", "--feature", "index_dax"
    )
    assert (told["n"], told["set_aside"]) == (1859, {"index_dax is missing": 1})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--target", "daxx"), "Did you mean 'dax'"),
        (("--target", "dax", "--learner", "bernouli"), "Did you mean 'bernoulli'"),
        (("--target", "dax", "--half-life", "3 moons"), "half_life: '3 moons' is not a span"),
        (("--target", "log(-dax)"), "No row could be learned"),
        (("--target", "dax", "--out", "x.txt"), "--out must end in"),
        (("--target", "dax", "--out", sample.PRICES), "overwrite the input"),
        (("--target", "dax", "--level", "95"), "between 0 and 1"),
        ((), "target: this setting is required"),
    ],
)
def test_a_mistake_gets_one_message(words, message):
    assert message in command("replay", sample.PRICES, *words, ok=False).stderr


def test_a_replay_that_learns_nothing_spares_the_earlier_output(tmp_path):
    (out := tmp_path / "out.parquet").write_text("earlier")
    command("replay", sample.PRICES, "--target", "log(-dax)", "--out", out, ok=False)
    assert out.read_text() == "earlier"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("modles: {}", "unknown setting 'modles'. Did you mean 'models'?"),
        (
            "models: {m: {target: y, halflife: 3}}",
            "models.m: unknown setting 'halflife'. Did you mean 'half_life'?",
        ),
        (
            "models: {m: {target: y, stream: clicks}}",
            "models.m.stream: unknown stream 'clicks'. Did you mean 'click'?",
        ),
        ("models: {m: {target: y, noise: adaptve}}", "models.m.noise: Input should be 'adaptive'"),
        (
            "models: {m: {target: y, prior: {precison: 1}}}",
            "models.m.prior: unknown setting 'precison'. Did you mean 'precision'?",
        ),
        ("models: {m: {learner: average, members: [m, m]}}", "member of itself"),
        ("models: {bt_keys: {target: y}}", "cannot be a name"),
        ("models: {m: {target: y}, m: {target: x}}", 'line 2: found duplicate key "m"'),
        (
            "models: {m: {target: y}}\nalerts: {a: {model: m, when: intercep > 1, notify: '${X}'}}",
            "Did you mean 'intercept'?",
        ),
        ("store:\xa0x.db\nlisten: 127.0.0.1:0", "no-break spaces"),
        ("models: {m: {target: y, learner: RLS}}", "Did you mean 'rls'?"),
        ("models: {m: {target: y}}\nalerts: {a: {model: m, key: 1.10, change: 1y, notify: x}}", "in quotes"),
        ("listen: everywhere", "listen: write an address and a port"),
    ],
)
def test_a_mistake_in_the_config_names_the_setting(project, config, message):
    project.config.write_text("streams: {click: {source: push}}\n" + config)
    assert message in project.run("run", "--once", ok=False).stderr
    assert not Path(project.location).exists()


def test_init_writes_the_repository_s_config_and_overwrites_nothing(project):
    project.run("init")
    assert project.config.read_text() == (ROOT / "config.yaml").read_text()
    assert "exists" in project.run("init", ok=False).stderr


def test_the_demo_runs_twice_and_spares_other_folders(tmp_path):
    for _ in range(2):
        told = command("demo", "--folder", tmp_path / "demo").stdout
        assert told.count("n = 1859") == 3
    assert (tmp_path / "demo/dax_levels.png").read_bytes().startswith(b"\x89PNG")
    assert "holds other files" in command("demo", "--folder", tmp_path, ok=False).stderr


def test_predict_is_the_next_row_s_forecast(project):
    rows = sample_rows(200, keys="a")
    project.configure(streams=EVENTS, models={"m": LINE}).ingest("s", rows[:-1])
    assert "Give it, as in slope=" in project.run("predict", "m", ok=False).stderr
    x = rows["x"].iloc[-1]
    [by_feature], [by_column], [narrow] = (
        project.json("predict", "m", *w) for w in ([f"slope={x}"], [f"x={x}"], [f"x={x}", "--level", "0.6"])
    )
    project.ingest("s", rows[-1:])
    names = ["step", "forecast", "forecast_lo", "forecast_hi"]
    assert by_feature == by_column
    assert [by_feature[name] for name in names] == project.store.history("m")[names].iloc[-1].tolist()
    assert (
        by_feature["forecast_lo"] < narrow["forecast_lo"] < narrow["forecast_hi"] < by_feature["forecast_hi"]
    )


def test_compare_ranks_models_on_the_rows_that_they_share(project):
    project.configure(streams=EVENTS, models={"flat": {"target": "y"}, "line": LINE}).ingest(
        "s", sample_rows(400)
    )
    told = project.json("compare", "flat", "line")
    both = pd.merge(*(project.store.history(name) for name in ("line", "flat")), on=["time", "key"]).dropna()
    assert [(row["name"], row["n"]) for row in told["ranking"]] == [("line", len(both)), ("flat", len(both))]
    assert told["ranking"][0]["score"] == pytest.approx(both["log_score_x"].mean())
    assert (told["decided"], told["thompson"]) == (True, "line")
    assert "line is best" in project.run("compare", "flat", "line").stdout


def test_compare_keeps_to_a_span_of_time(project):
    rows = sample_rows(400)
    project.configure(streams=EVENTS, models={"flat": {"target": "y"}, "line": LINE}).ingest("s", rows)
    start, end = (pd.Timestamp(rows["time"].iloc[n]).isoformat() for n in (150, 299))
    within = project.store.history("line", start=start, end=end)
    [best, _] = project.json("compare", "flat", "line", "--from", start, "--at", end)["ranking"]
    assert (best["n"], best["score"]) == (150, pytest.approx(within["log_score"].mean()))

    firsts = (project.store.history(name).query("step <= 40") for name in ("line", "flat"))
    early = pd.merge(*firsts, on=["time", "key"]).dropna()
    assert project.json("compare", "flat", "line", "--at", 40)["ranking"][0]["n"] == len(early)
    ranking = project.json("compare", "line", "--term", "slope", "--at", end)["ranking"]
    by_key = {row["name"]: row["estimate"] for row in ranking}
    assert by_key == within.groupby("key")["slope"].last().to_dict()
    for models in (["line"], ["line", "flat"]):
        assert "no step 2024" in project.run("compare", *models, "--at", 2024, ok=False).stderr
    assert "half_life or window" in project.run("compare", "line", "--from", start, ok=False).stderr


def test_the_two_click_logs(project, reference):
    project.configure(
        streams={"s": {"source": "push", "key": "arm"}},
        models={"ctr": {"learner": "bernoulli", "target": "click"}},
    )
    for arm in ("bts", "random"):
        project.ingest("s", pd.read_csv(reference / f"events/zozo_clicks_{arm}.csv").assign(arm=arm))
    told = project.json("compare", "ctr")
    assert (told["leader"], round(told["ranking"][0]["p_best"], 3), told["decided"]) == ("bts", 0.984, False)
    assert {project.store.compare("ctr", seed=seed)["thompson"] for seed in (0, 1)} == {"bts"}


@pytest.mark.parametrize(
    "name", [name for name in MODELS if name.endswith("_all") or "_" not in name or "labels" in name]
)
def test_every_learner_can_be_summarised_and_drawn_from_the_first_row_on(project, name):
    rows = sample_rows(150)
    project.configure(streams=EVENTS, models={"m": MODELS[name]})
    for part in (rows.query("who == 'a'")[:4], rows):
        project.ingest("s", part)
        assert "n = " in project.run("summary", "m", "--key", "a").stdout
        assert charts.panels(project.store, "m", "a")
    assert len(project.run("summary", "m").stdout.splitlines()) == 3
    assert charts.panels(project.store, "m")


def test_a_plot_keeps_users_text_as_text(project):
    key = "</script><script>alert(1)</script>"
    project.configure(streams=EVENTS, models={"m": LINE}).ingest("s", sample_rows(60, keys=[key, "b"]))
    for ending in ("svg", "html"):
        project.run("plot", "m", "--key", key, "--out", project.folder / f"m.{ending}")
    assert f"m, {key}" in ElementTree.parse(project.folder / "m.svg").getroot().itertext()
    assert "<script>alert" not in (project.folder / "m.html").read_text()


def test_ingest_can_play_a_file_commit_by_commit(project):
    rows = sample_rows(30)
    project.configure(streams=EVENTS, models={"m": LINE})
    assert project.ingest("s", rows, "--speed", "60").stdout == "s: 30 accepted.\n"
    assert_same_bits(project.store.history("m"), replay(rows, key="who", **LINE))


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "replay", sample.PRICES, *LEVELS],
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    assert process.wait() == 0
    os.set_blocking(ours, False)
    assert b"Learning" in os.read(ours, 1 << 16)


def test_reading_stored_rows_loads_no_heavy_library(project):
    project.configure(streams=EVENTS, models={"m": LINE}).ingest("s", sample_rows(20))
    script = (
        "import sys; from betatrail.jobs.cli import main\n"
        "for words in (['history', 'm'], ['status'], ['--help']):\n"
        "    main(words, standalone_mode=False)\n"
        "assert not {'numba', 'pandas', 'pyarrow', 'pydantic', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=project.folder, check=True, capture_output=True)


def test_the_naive_forecast_of_a_label_is_right_as_often_as_it_repeats():
    rows = sample_rows(600)
    told = replay_summary(rows, learner="categorical", target="colour")
    repeats = rows["colour"] == rows["colour"].shift()
    assert [span["naive_accuracy"] for span in told["forecasts"][:2]] == [
        repeats[1:].mean(),
        repeats[-250:].mean(),
    ]


def test_several_series_without_a_key_do_not_pass_unnoticed(project):
    long = project.file(pd.read_csv(sample.PRICES).melt("date", value_name="close"))
    assert "--key" in command("replay", long, "--target", "ret(close)").stderr
    assert not command("replay", long, "--target", "ret(close)", "--key", "variable").stderr
    project.configure(streams={"s": {"source": "push", "time": "date", "id": "date"}})
    assert "needs a `key`" in project.run("ingest", "s", long, ok=False).stderr
    assert project.store.status()["streams"][0]["rows"] == 0


def test_a_file_can_be_given_its_key_and_history_takes_several(project):
    project.configure(streams=EVENTS, models={"m": {"target": "y", "half_life": [9, "all"]}})
    for key in "abc":
        project.ingest("s", sample_rows(5).drop(columns="who"), "--as-key", key)
    rows = project.json("history", "m", "--key", "c", "--key", "a")
    assert [row["key"] for row in rows] == ["a"] * 5 + ["c"] * 5
    assert list(rows[0])[3:8:2] == ["intercept", "half_life_9", "half_life_all"]
    assert "one key" in project.run("summary", "m", "--key", "a", "--key", "b", ok=False).stderr


def test_an_exact_fit_claims_nothing_from_rounding():
    [intercept, _] = replay_summary(
        pd.DataFrame({"x": range(1, 6), "y": range(2, 12, 2)}), target="y", features=["x"]
    )["terms"]
    assert (intercept["estimate"], intercept["se"], intercept["p"] < 1) == (0, 0, False)
