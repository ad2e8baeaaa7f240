"""The peers' side of each race, with their best settings. It runs in their own environment.

Each function returns its seconds and a result to check. Reading the input is not timed, except
where ours is.
"""

import json
import math
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path

import polars as pl
import polars_online as po
import sqlalchemy as sa
from adbc_driver_sqlite import dbapi as adbc
from river import linear_model, proba

EVERY_ROW = {"targets": ["y"], "half_life": math.inf, "coef_every": 0, "emit_se_coef": True}
PRAGMAS = ["page_size = 16384", "journal_mode = WAL", "synchronous = FULL", "cache_size = -65536"]
Z = 1.959963984540054


def rls(features, **more):
    return po.spec.rls("m", features=features, delta=1e-12, **EVERY_ROW, **more)


def trace(path, window, is_keyed):
    frame = pl.read_parquet(path)
    features = [name for name in frame.columns if name.startswith("x")]
    if window:
        spec = po.spec.ewridge(
            "m", features=features, ridge=0.0, window_size=window, solve_every=0, **EVERY_ROW
        )
    else:
        spec = rls(features, **({"group": "who"} if is_keyed else {}))
    began = time.perf_counter()
    out = po.ModelBank([spec]).fit_predict(frame)
    return time.perf_counter() - began, out["m"][-1]["coef"]


def bayesian_regression():
    return linear_model.BayesianLinearRegression(alpha=1e-9)


def one_by_one(path):
    frame, model = pl.read_parquet(path), bayesian_regression()
    rows = list(zip(frame.select("^x.*$").with_columns(one=1.0).to_dicts(), frame["y"], strict=True))
    began = time.perf_counter()
    for x, y in rows:
        model.predict_one(x)
        model.learn_one(x, y)
    return time.perf_counter() - began, model.predict_one(rows[0][0])


def bernoulli(outcomes):
    belief = proba.Beta(1, 1)
    for y in outcomes:
        p = belief.alpha / (belief.alpha + belief.beta)
        verdict = y, p, float(p > 0.975), float(p > 0.025), math.log(p if y else 1 - p)
        belief.update(bool(y))
        total = belief.alpha + belief.beta
        p = belief.alpha / total
        yield p, math.sqrt(p * (1 - p) / (total + 1)), *verdict


def normal(outcomes):
    belief = proba.Gaussian()
    for y in outcomes:
        mean, reach, density = belief.mu, Z * belief.sigma, belief(y)
        verdict = y, mean, mean - reach, mean + reach, math.log(density) if density else math.nan
        belief.update(y)
        yield belief.mu, belief.sigma / math.sqrt(belief.n_samples), *verdict


def categorical(outcomes):
    names = sorted(set(outcomes))
    belief = proba.Multinomial(Counter(names))
    for y in outcomes:
        verdict = y, belief.mode, math.log(belief(y))
        belief.update(y)
        total = belief.n_samples + 1
        yield (*(v for p in map(belief, names) for v in (p, math.sqrt(p * (1 - p) / total))), *verdict)


def poisson(outcomes):
    shape, rate = 0.5, 0.0
    for y in outcomes:
        verdict = y, *[math.nan] * 4
        if rate:
            ratio, bounds, count = 1 / (rate + 1), [], 0
            mass = below = (1 - ratio) ** shape
            for probability in (0.025, 0.975):
                while below < probability:
                    mass *= ratio * (shape + count) / (count + 1)
                    below, count = below + mass, count + 1
                bounds.append(count)
            ways = math.lgamma(shape + y) - math.lgamma(shape) - math.lgamma(y + 1)
            verdict = (y, shape / rate, *bounds, ways + y * math.log(ratio) + shape * math.log1p(-ratio))
        shape, rate = shape + y, rate + 1
        yield shape / rate, math.sqrt(shape) / rate, *verdict


def hypotheses(outcomes):
    chances, logs, weights = (0.3, 0.31), [0.0, 0.0], [0.5, 0.5]
    for y in outcomes:
        p = sum(w * c for w, c in zip(weights, chances, strict=True))
        verdict = y, p, float(p > 0.975), float(p > 0.025), math.log(p if y else 1 - p)
        logs = [log + math.log(c if y else 1 - c) for log, c in zip(logs, chances, strict=True)]
        raised = [math.exp(log - max(logs)) for log in logs]
        weights = [value / sum(raised) for value in raised]
        yield *(v for w in weights for v in (w, math.sqrt(w * (1 - w)))), *verdict


def conjugate(name, path):
    outcomes = pl.read_parquet(path)["y"].to_list()
    began = time.perf_counter()
    trajectory = list(globals()[name](outcomes))
    return time.perf_counter() - began, trajectory[-1][0]


def with_prior(path):
    frame, model, trajectory = pl.read_parquet(path), bayesian_regression(), []
    began = time.perf_counter()
    for x0, y in frame.select("x0", "y").iter_rows():
        forecast = model.predict_dist_one(x := {"one": 1.0, "x0": x0})
        model.learn_one(x, y)
        reach = Z * forecast.sigma
        trajectory.append((y, forecast.mu, forecast.mu - reach, forecast.mu + reach, forecast(y)))
    return time.perf_counter() - began, model.predict_one({"one": 1.0, "x0": 0.0})


# The rows that betatrail stores: one of the log and one of the trajectory for each observation.
TABLES = {
    "log": "key int, time int, seq int, added int, v1 real, v2 real, PRIMARY KEY (key, time, seq)",
    "trajectory": "key int, step int, time int, actual real, forecast real, lo real, hi real, "
    "score real, t1 real, t1_se real, t2 real, t2_se real, PRIMARY KEY (key, step)",
}


def new_database(path):
    for old in Path(path).parent.glob(f"{Path(path).name}*"):
        old.unlink()
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript("".join(f"PRAGMA {pragma};" for pragma in PRAGMAS))
    for name, columns in TABLES.items():
        connection.execute(f"CREATE TABLE {name} ({columns}) WITHOUT ROWID")
    return connection


def last_slope(path):
    return sqlite3.connect(path).execute("SELECT t2 FROM trajectory ORDER BY step DESC").fetchone()[0]


def stored_rows(path):
    out = po.ModelBank([rls(["x0"])]).fit_predict(pl.read_parquet(path)).unnest("m").with_row_index("step", 1)
    common, forecast = {"key": 1, "time": pl.col("time").cast(pl.Int64)}, pl.col("pred_y")
    terms = {
        f"t{j + 1}{suffix}": pl.col(field).list.get(j)
        for j in (0, 1)
        for suffix, field in [("", "coef"), ("_se", "se_coef")]
    }
    return {
        "log": out.select(**common, seq="step", added=1, v1="x0", v2="y"),
        "trajectory": out.select(
            "step",
            **common,
            actual="y",
            forecast=forecast,
            lo=forecast - Z,
            hi=forecast + Z,
            score="resid_y",
            **terms,
        ),
    }


def store_with_adbc(source, path):
    new_database(path).close()
    began = time.perf_counter()
    with adbc.connect(path, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in [*(f"PRAGMA {pragma}" for pragma in PRAGMAS), "BEGIN"]:
            cursor.execute(statement)
            cursor.fetchall()
        for name, rows in stored_rows(source).items():
            cursor.adbc_ingest(name, rows.to_arrow(), mode="append")
        cursor.execute("COMMIT")
    return time.perf_counter() - began, last_slope(path)


def store_bare(source, path):
    """Inserts alone, of rows that are already computed, 125 to a statement."""
    connection, tables = new_database(path), stored_rows(source)
    began = time.perf_counter()
    connection.execute("BEGIN")
    for name, rows in tables.items():
        columns, width = [column.to_numpy() for column in rows], rows.width
        statement = f"INSERT INTO {name} ({','.join(rows.columns)}) VALUES " + ",".join(
            [f"({','.join('?' * width)})"] * 125
        )
        values = [None] * (125 * width)
        for start in range(0, len(rows), 125):
            for place, column in enumerate(columns):
                values[place::width] = column[start : start + 125].tolist()
            connection.execute(statement, values)
    connection.execute("COMMIT")
    connection.close()
    return time.perf_counter() - began, last_slope(path)


def learn_row(model, step, moment, x0, y):
    """River gives no public standard errors, so it is spared them."""
    forecast = model.predict_dist_one(x := {"one": 1.0, "x0": x0})
    model.learn_one(x, y)
    mean, reach = forecast.mu, Z * forecast.sigma
    intercept = model.predict_one({"one": 1.0, "x0": 0.0})
    slope = model.predict_one({"one": 0.0, "x0": 1.0})
    return (1, moment, step, 1, x0, y), (
        1,
        step,
        moment,
        y,
        mean,
        mean - reach,
        mean + reach,
        forecast(y),
        intercept,
        reach,
        slope,
        reach,
    )


def store_with_river(source, path):
    new_database(path).close()
    began = time.perf_counter()
    engine, model = sa.create_engine(f"sqlite:///{path}"), bayesian_regression()
    frame = pl.read_parquet(source).select(pl.col("time").cast(pl.Int64), "x0", "y")
    learned = [learn_row(model, step, *row) for step, row in enumerate(frame.iter_rows(), 1)]
    with engine.begin() as connection:
        for name, rows in zip(TABLES, zip(*learned, strict=True), strict=True):
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            names = table.c.keys()
            connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])
    engine.dispose()
    return time.perf_counter() - began, last_slope(path)


if __name__ == "__main__":
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), flush=True)
