"""Regression with River's verbs, whose features are whatever its rows name."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from math import hypot, isnan, nan
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from river import base

from betatrail.stream.errors import InputError
from betatrail.stream.estimators.base import Estimator, Length
from betatrail.stream.estimators.frames import as_number
from betatrail.stream.expressions import LARGEST
from betatrail.stream.learners import LEARNERS
from betatrail.stream.learners.regression import widen
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged


class RLS(Estimator, base.Regressor):
    """Least squares, exact at every step; with a `prior`, Bayesian regression.

    As in River, a feature that a row lacks counts as zero, and a new one as zero in earlier rows.

    >>> model = RLS()
    >>> for x, y in [(1, 3), (2, 5), (3, 7)]:
    ...     model.learn_one({"x": x}, y)
    >>> model.predict_one({"x": 10})
    21.0
    """

    _learner = "rls"

    def __init__(
        self,
        half_life: Length = None,
        window: Length = None,
        intercept: bool = True,
        prior: Mapping[str, Any] | None = None,
        noise: str = "adaptive",
    ) -> None:
        super().__init__(half_life, window, prior)
        self.intercept, self.noise = intercept, noise
        named = (part for part in (prior or {}).values() if isinstance(part, Mapping))
        self._features: list[Any] = list({n: None for part in named for n in part if n != "intercept"})
        LEARNERS["rls"].parse(self._settings() | {"intercept": True})

    def learn_one(self, x: Mapping[Any, Any], y: float, w: float = 1.0, *, time: Any = None) -> None:
        if (values := self._known_values(x)) is None:
            self._add_features(sorted(x.keys() - self._features, key=str))
            values = [x.get(name, 0.0) for name in self._features]
        try:
            is_plain = w >= 0 and hypot(w, y, *values) <= LARGEST
        except (TypeError, OverflowError):
            is_plain = False
        if is_plain and (stepper := self._stepper or self._quick()):
            stepper.load(w, y, *values)
            stepper.step()
        else:
            self._learn_row({"y": y, "w": w, **{f"x{j}": v for j, v in enumerate(values)}}, time)

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        """Terms that the data do not yet identify count as zero. A bad value gives NaN."""
        if not self._features and not self.intercept:
            return 0.0
        values = self._known_values(x) or [x.get(name, 0.0) for name in self._features]
        try:
            is_plain = hypot(*values) <= LARGEST
        except (TypeError, OverflowError):
            is_plain = False
        if not is_plain:  # text that `learn_one` would read is read here too
            read = {name: as_number(value) for name, value in x.items() if isinstance(value, str)}
            return self.predict_one({**x, **read}) if read else nan
        if stepper := self._stepper or self._quick():
            stepper.load(0.0, nan, *values)  # without a weight, no interval is computed
            stepper.step()
            forecast: float = stepper.forecast()
        else:
            forecast = self.forecast(x)[0]
        if isnan(forecast):
            known = np.nan_to_num(self._fold.read(self._saved([""])).posterior[::2])
            terms = np.array([*[1.0] * self.intercept, *values], float)
            return float(known[: len(terms)] @ terms)
        return forecast

    def forecast(
        self, x: Mapping[Any, Any], level: float = 0.95, key: Hashable = ""
    ) -> tuple[float, float, float]:
        """The forecast and its interval, which are NaN until the data allow them."""
        return self._forecast(
            {f"x{j}": x.get(name, 0.0) for j, name in enumerate(self._features)}, level, key
        )

    def trace(self, X: Any, y: Any, *, weight: Any = 1.0, time: Any = None, key: Any = None) -> pd.DataFrame:
        """Learn the rows in the order given, and return their trajectory, key by key."""
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        if isinstance(X, np.ndarray | list):
            frame = frame.add_prefix("x")
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
        if lacking := set(self._features) - set(frame.columns):
            raise InputError(f"X lacks the feature {lacking.pop()!r}, which this model has learned.")
        if len(y) != len(frame) or not frame.columns.is_unique:
            raise InputError("X needs one row for each value of y, and one name for each column.")
        if isinstance(y, pd.Series) and isinstance(X, pd.DataFrame) and not y.index.equals(X.index):
            raise InputError("X and y have different indexes. Align them, or pass y.to_numpy().")
        self._add_features([name for name in frame.columns if name not in self._features])
        target = y if isinstance(y, pd.Series) else pd.Series(y, index=frame.index, copy=False)
        features = {f"x{j}": frame[name] for j, name in enumerate(self._features)}
        return self._trace({"y": target, "w": weight, **features}, time, key)

    def _settings(self) -> dict[str, Any]:
        features = {str(name): f"x{j}" for j, name in enumerate(self._features)}
        return super()._settings() | {"features": features}

    @cached_property
    def _pick(self) -> Callable[[Any], Any]:
        return itemgetter(*self._features)

    def _known_values(self, x: Mapping[Any, Any]) -> Iterable[Any] | None:
        """The quick way to a row's values, if it has just the features that are known."""
        if len(x) != len(self._features) or not x:
            return None
        try:
            values = self._pick(x)
        except KeyError:
            return None
        return values if len(x) > 1 else [values]

    def _plain(self, reason: str) -> str:
        return re.sub(r"^x(\d+)", lambda found: str(self._features[int(found[1])]), reason)

    def _add_features(self, names: list[Any]) -> None:
        if not names:
            return
        states = {key: self._widened(key, len(names)) for key in self._current_states()}
        self._features = self._features + names
        self._states, self._stepper = states, None
        for stale in ("_fold", "_pick"):
            vars(self).pop(stale, None)

    def _widened(self, key: Hashable, added: int) -> bytes:
        engine, learned = self._fold.engine, self._saved([key]).split(2)[1]
        (state,), window = engine.open(learned, Pieces.of_keys([0]))
        factor = widen(state[engine.statistic_at :], engine.terms, added)
        rows = np.pad(window[0].reshape(-1, engine.row_size), [(0, 0), (0, added)])
        parts = (
            learned.split(3)[0],
            Ragged.from_bytes([factor.tobytes()]),
            Ragged.from_bytes([rows.tobytes()]),
        )
        return Ragged.join([Ragged.empty(1), Ragged.join(parts)]).to_bytes()[0]
