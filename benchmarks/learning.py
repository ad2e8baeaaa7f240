"""The learners from Python: a frame in and a frame out, and one row at a time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import RACE, REFERENCE, Lap, Peers, Row, cost, generated, race, timed, typical

from betatrail.jobs import replay
from betatrail.stream import RLS, Bernoulli, Categorical, Hypotheses, Normal, Poisson

COLUMNS = RACE
SIZES = {1: 900_000, 2: 700_000, 5: 400_000, 8: 250_000, 13: 150_000, 20: 80_000, 33: 35_000, 50: 18_000}


def trace(frame: pd.DataFrame, **settings: Any) -> Lap:
    x = frame.filter(regex="^x")
    work = partial(RLS(**settings).trace, x, frame["y"], key=frame.get("who"))
    return timed(work, lambda out: out.loc[frame.index[-1]].iloc[3:-5:2].astype(float))


def minute_bars(lags: int) -> pd.DataFrame:
    returns = np.log(pd.read_csv(REFERENCE / "dax/intraday_dax_1min_2011.csv")["LAST_PRICE"]).diff() * 1e4
    return pd.DataFrame({f"x{n}": returns.shift(n + 1) for n in range(lags)} | {"y": returns}).dropna()


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    path = folder / "rows.parquet"

    def against_polars(work: str, frame: pd.DataFrame, **settings: Any) -> Row:
        frame.to_parquet(path)
        theirs = partial(peers, "trace", path, settings.get("window"), "who" in frame)
        name = "ewridge" if "window" in settings else "rls"
        return race(work, f"polars-online `{name}`", partial(trace, frame, **settings), theirs, len(frame))

    for width, rows in SIZES.items():
        yield against_polars(f"`trace`, {width} features", generated(rows, width))
    for width in (1, 5, 20, 50):
        yield against_polars(
            f"`trace`, {width} features, no intervals", generated(SIZES[width], width), noise="none"
        )
    for rows in (700, 7_000):
        yield against_polars(f"`trace`, 3 features, {rows:,} rows", generated(rows, 3))
    for lags in (1, 10) if REFERENCE else ():
        yield against_polars(f"`trace`, DAX minute bars, {lags} lags", minute_bars(lags))
    for width in (1, 5, 20, 50):
        yield against_polars(
            f"window of 300, {width} features", generated(SIZES[width] // 3, width), window=300
        )
    for width in (1, 5, 20):
        yield against_polars(f"1,000 keys, {width} features", generated(2 * SIZES[width], width, keys=1000))

    for width in (1, 5, 20):
        (frame := generated(20_000, width)).to_parquet(path)
        work = f"`predict_one` and `learn_one`, {width} features"
        yield race(work, "River", partial(one_by_one, frame), partial(peers, "one_by_one", path), len(frame))
    yield from conjugates(path, peers)


def one_by_one(frame: pd.DataFrame) -> Lap:
    model, rows = (
        RLS(),
        list(zip(frame.filter(regex="^x").to_dict("records"), frame["y"].tolist(), strict=True)),
    )

    def loop() -> None:
        for x, y in rows:
            model.predict_one(x)
            model.learn_one(x, y)

    return timed(loop, lambda _: model.predict_one(rows[0][0]))


def conjugates(path: Path, peers: Peers) -> Iterator[Row]:
    random, rows = np.random.default_rng(0), 300_000
    coins = {name: {"likelihood": {1: p, 0: 1 - p}} for name, p in [("a", 0.3), ("b", 0.31)]}
    cases = {
        "bernoulli": (Bernoulli, random.binomial(1, 0.3, rows), "River `proba`"),
        "normal": (Normal, random.normal(size=rows), "River `proba`"),
        "categorical": (
            partial(Categorical, prior={"categories": list("abcde")}),
            random.choice(list("abcde"), rows),
            "River `proba`",
        ),
        "poisson": (Poisson, random.poisson(6, rows), "plain Python"),
        "hypotheses": (partial(Hypotheses, coins), random.binomial(1, 0.305, rows), "plain Python"),
    }
    for name, (learner, outcomes, against) in cases.items():
        (frame := pd.DataFrame({"y": outcomes})).to_parquet(path)

        def ours(learner: Any = learner, y: pd.Series = frame["y"]) -> Lap:
            return timed(lambda: learner().trace(y), lambda out: out.iloc[-1, 3])

        yield race(f"`{name}` trajectory", against, ours, partial(peers, "conjugate", name, path), rows, 3)

    (frame := generated(50_000)).to_parquet(path)
    bayesian = partial(RLS, prior={"precision": 1e-9, "shape": 1, "scale": 1})
    yield race(
        *("`rls` with a prior, trajectory", "River"),
        lambda: timed(
            lambda: bayesian().trace(frame[["x0"]], frame["y"]), lambda out: out["intercept"].iloc[-1]
        ),
        *(partial(peers, "with_prior", path), len(frame), 3),
    )
    others = {
        "`average` of three half-lives, `replay`": {"half_life": [20, 120, 1000]},
        "`river` linear regression, `replay`": {
            "learner": "river",
            "pipeline": ["linear_model.LinearRegression"],
        },
    }
    for work, settings in others.items():
        lap = partial(timed, partial(replay, frame, target="y", features=["x0"], **settings))
        yield work, "", cost(typical(lap, 3), len(frame)), "", ""
