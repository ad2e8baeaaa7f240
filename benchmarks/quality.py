"""Not speed: how well intervals hold, and how often change alerts are false."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from harness import REFERENCE, Peers, Row

from support.alarm_rates import alarms
from support.calibration import calibration
from support.project import Project

COLUMNS = ("series", "result")
BETA = {"target": "y", "features": {"beta": "x"}, "half_life": 250}


def told(found: dict[str, float]) -> str:
    cover = ", ".join(f"{found[f'cover_{level}']:.1%}" for level in (50, 95, 99))
    worst = f"worst 250 days {found['worst_year']:.1%}"
    return f"log score {found['log_score']:.3f}; cover {cover}; {worst}"


def run(folder: Path, peers: Peers) -> Iterator[Row]:
    def alerts(rows: pd.DataFrame, model: dict[str, object]) -> str:
        with Project(Path(mkdtemp(dir=folder))) as project:
            raised = alarms(
                project, rows.assign(time=rows["time"].astype(str)), model, "30d", days_at_once=10
            )
        budget = (rows["time"].max() - rows["time"].min()).days / 30
        return f"{len(raised)} alerts; the budget allows {budget:.0f} false ones"

    random, keys, days = np.random.default_rng(0), 40, pd.bdate_range("2000-01-03", periods=2500)
    scale = np.exp(np.sin(np.arange(len(days)) / 40)).repeat(keys)
    x = scale * random.standard_t(4, len(days)).repeat(keys)
    steady = pd.DataFrame(
        {"time": days.repeat(keys), "who": np.tile(range(keys), len(days)).astype(str), "x": x}
    )
    for name, model, y in [
        ("betas under clustered, heavy-tailed noise", BETA, x + scale * random.standard_t(4, len(x))),
        ("clicks at 5%", {"learner": "bernoulli", "target": "y"}, random.binomial(1, 0.05, len(x))),
        (
            "overdispersed counts",
            {"learner": "poisson", "target": "y"},
            random.negative_binomial(3, 0.3, len(x)),
        ),
    ]:
        yield f"40 simulated keys that never change: {name}", alerts(steady.assign(y=y), model)
    if not REFERENCE:
        return

    dax = REFERENCE / "dax/gdaxi_1987_2026_yfinance.csv"
    for name, target, noise in [
        ("returns", "logret(close)", "adaptive"),
        ("returns", "logret(close)", "constant"),
        ("levels", "close", "adaptive"),
    ]:
        yield (
            f"DAX {name} on their lag, {noise}",
            told(calibration(dax, target=target, features=[f"lag({target})"], noise=noise)),
        )
    members = pd.read_csv(REFERENCE / "dax/constituents_long_2019_2023.csv", parse_dates=["date"])
    for skip in (1000, 250):
        each = pd.DataFrame(
            calibration(own, skip, target="logret(close)") for _, own in members.groupby("ticker")
        )
        spread = f"95% cover from {each['cover_95'].min():.1%} to {each['cover_95'].max():.1%}"
        yield (
            f"20 members' returns after {skip:,} rows",
            f"{told(dict(each.mean(), worst_year=each['worst_year'].min()))}; {spread}",
        )

    closes = members.pivot(index="date", columns="ticker", values="close")
    returns = (
        np.log(closes.assign(x=pd.read_csv(dax, index_col="Date", parse_dates=True)["Close"]).dropna())
        .diff()
        .dropna()
    )
    shuffled = returns.sample(frac=1, random_state=0).set_axis(returns.index)
    for name, table in [
        ("with the days shuffled, so that nothing changes", shuffled),
        ("as they were, real changes included", returns),
    ]:
        rows = table.rename_axis("time").reset_index().melt(["time", "x"], var_name="who", value_name="y")
        yield f"20 members' betas, {name}", alerts(rows, BETA)
