"""One of every kind of model, and rows that suit them all."""

import numpy as np
import pandas as pd

LINE = {"target": "y", "features": {"slope": "x", "echo": "lag(diff(y), 2)"}}
COINS = {"fair": {"likelihood": {0: 0.5, 1: 0.5}}, "bent": {"likelihood": {0: 0.7, 1: 0.3}}}
LEARNERS = {
    "rls": LINE,
    "bayesian": LINE | {"prior": {"mean": {"slope": 1}, "precision": 0.5, "shape": 2, "scale": 1}},
    "normal": {"learner": "normal", "target": "y", "noise": "constant"},
    "bernoulli": {"learner": "bernoulli", "target": "hit"},
    "categorical": {"learner": "categorical", "target": "colour"},
    "poisson": {"learner": "poisson", "target": "count", "exposure": "w"},
    "waits": {"learner": "poisson", "exposure": 'elapsed("1h")'},
    "hypotheses": {"learner": "hypotheses", "target": "hit", "hypotheses": COINS},
}
MEMORIES = {
    "all": {},
    "weighted": {"weight": "w"},
    "half_life": {"half_life": 7},
    "half_life_by_clock": {"half_life": "9h"},
    "window": {"window": 6},
    "window_by_clock": {"window": "11h"},
}
COMPOSITES = {
    "average": LINE | {"half_life": [5, 50]},
    "average_of_labels": LEARNERS["categorical"] | {"window": [4, 40]},
    "river": {
        "learner": "river",
        "target": "hit",
        "features": ["x", "lag(y)"],
        "pipeline": ["preprocessing.StandardScaler", "linear_model.LogisticRegression"],
    },
}
MODELS = COMPOSITES | {
    f"{name}_{memory}": settings | more
    for name, settings in LEARNERS.items()
    for memory, more in MEMORIES.items()
}


def sample_rows(count, seed=0, keys="ab"):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01", tz="UTC")
            + pd.to_timedelta(random.integers(1, 90, count).cumsum(), "min"),
            "who": random.choice(list(keys), count),
            "x": x,
            "y": 1 + 2 * x + random.standard_t(4, count),
            "w": random.integers(1, 5, count) / 2,
            "hit": (random.uniform(size=count) < 0.3).astype(int),
            "count": random.poisson(3, count),
            "colour": random.choice(
                ["red", "green", "blue", "Red", "time"], count, p=[0.5, 0.3, 0.1, 0.05, 0.05]
            ),
        }
    )
