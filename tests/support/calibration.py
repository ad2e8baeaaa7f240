"""How well a model's intervals hold, once it has had some rows to learn from."""

import pandas as pd

from betatrail.jobs.replay_inputs import file_rows
from betatrail.jobs.replays import Replay, split_settings


def calibration(source, skip=1000, **settings):
    fold, layout = split_settings(settings)
    with file_rows(source, layout, fold, {}) as rows:
        run = Replay(fold, rows, keep=None)
        run.listing().frame()
    told = pd.DataFrame(dict(zip(fold.shown, run.recent("").verdicts, strict=True)))[skip:]
    inside = told["actual"].between(told["forecast_lo"], told["forecast_hi"])
    return {
        "log_score": told["log_score"].mean(),
        "cover_50": told["actual"].between(told["lo_50"], told["hi_50"]).mean(),
        "cover_95": inside.mean(),
        "cover_99": told["actual"].between(told["lo_99"], told["hi_99"]).mean(),
        "worst_year": inside.rolling(250).mean().min(),
    }
