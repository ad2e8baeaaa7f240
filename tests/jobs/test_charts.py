import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from betatrail.jobs import charts, sample
from betatrail.jobs.charts.marks import extremes
from betatrail.storage import paths
from betatrail.storage.history import Selection
from support.models import sample_rows


def drawn(chart, name=None):
    line = next(layer for layer in chart["layer"] if layer["mark"]["type"] == "line")
    return [row["y"] for row in line["data"]["values"] if row.get("name") == name], line["encoding"]["y"][
        "scale"
    ]["domain"]


def by_title(project, *selection):
    return {chart["title"]["text"]: chart for chart in charts.panels(project.store, "m", *selection)}


@given(seed=st.integers(0, 999), count=st.integers(1, 20_000))
def test_thinning_keeps_the_ends_and_the_extremes(seed, count):
    values = np.random.default_rng(seed).standard_cauchy(count)
    values[1 : count // 3] = np.nan
    rows = extremes([values])
    assert {0, count - 1, np.nanargmin(values), np.nanargmax(values)} <= set(rows)
    assert len(rows) <= 802


def test_the_first_wild_estimates_do_not_flatten_the_picture(project):
    project.configure(
        streams={"s": {"source": "push"}}, models={"m": {"target": "dax", "features": {"slope": "lag(dax)"}}}
    )
    project.run("ingest", "s", sample.PRICES)
    found, slopes = by_title(project), project.store.history("m")["slope"]
    low, high = drawn(found["slope"])[1]
    assert high - low < (slopes.max() - slopes.min()) / 20
    assert slopes[600:].between(low, high).all()
    assert {
        "intercept",
        "dax",
        "dax against lag(dax)",
        "Forecast error so far",
        "Coverage so far",
    } < found.keys()


def test_a_long_history_is_drawn_from_outlines_and_keeps_its_spike(project, monkeypatch):
    monkeypatch.setattr(paths, "EXACT_ROWS", 1000)
    rows = sample_rows(9000, keys="a")
    rows.loc[4321, "y"] = 500.0
    project.configure(streams={"s": {"source": "push"}}, models={"m": {"target": "y", "window": 3}})
    for part in np.array_split(rows.index, 7):
        project.ingest("s", rows.loc[part])
    found, history = by_title(project), project.store.history("m")
    for values, column in [
        (drawn(found["y"], "actual")[0], "actual"),
        (drawn(found["intercept"])[0], "intercept"),
    ]:
        assert len(values) < 40
        assert pd.Series(values).agg(["min", "max"]).tolist() == history[column].agg(["min", "max"]).tolist()


def test_a_span_zooms_in(project):
    project.configure(streams={"s": {"source": "push"}}, models={"m": {"target": "dax", "half_life": 5}})
    project.run("ingest", "s", sample.PRICES)
    span = Selection(start="1997-10-01", end="1997-10-31").span
    [chart, *_] = charts.panels(project.store, "m", span=span)
    assert (
        drawn(chart)[0]
        == project.store.history("m", start="1997-10-01", end="1997-10-31")["intercept"].tolist()
    )
