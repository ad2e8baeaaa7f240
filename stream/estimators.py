"""The learners as Python objects: River's verbs for one row, and `trace` for many."""

import logging
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from math import hypot, isnan, nan
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from river import base

from betatrail.stream.errors import InputError
from betatrail.stream.expressions import LARGEST
from betatrail.stream.folds import LearnerFold
from betatrail.stream.frames import as_cells, as_times, trajectory_frame
from betatrail.stream.inference.summary import describe_term
from betatrail.stream.kernels.fold import LAST_TIME, STEP
from betatrail.stream.learners import LEARNERS
from betatrail.stream.learners.base import Learner
from betatrail.stream.learners.regression import widen
from betatrail.stream.observations import TIME
from betatrail.stream.pieces import Pieces, group_by_code
from betatrail.stream.ragged import Ragged
from betatrail.stream.stepper import Stepper

log = logging.getLogger(__name__)

Length = float | str | None


class Estimator(base.Estimator):
    """Rows that cannot be learned never touch the state; `set_aside` counts them by reason."""

    _learner: str

    def __init__(self, half_life: Length = None, window: Length = None, prior: Any = None) -> None:
        self.half_life, self.window, self.prior = half_life, window, prior
        self.set_aside: Counter[str] = Counter()
        self._found: list[str] = []
        self._states: dict[Hashable, bytes] = {}  # by key; the stepper may hold a newer one
        self._stepper: Stepper | None = None

    def posterior(self, key: Hashable = "", level: float = 0.95) -> pd.DataFrame:
        """Each term's estimate, error, interval, MLE and MAP; in `attrs`, the evidence."""
        found = self._fold.describe(self._saved([key]))
        table = pd.DataFrame([describe_term(term, level) for term in found.terms])
        table.attrs.update({"log_evidence": found.log_evidence, **found.facts}.items())
        return table.set_index("term") if found.terms else table

    def density(self, value: Any, term: str | None = None, key: Hashable = "") -> Any:
        """The posterior density of a term, by default the last."""
        beliefs = {t.name: t.belief for t in self._fold.describe(self._saved([key])).terms}
        return beliefs[term or list(beliefs)[-1]].density(value)

    def _forecast(
        self, given: Mapping[str, Any], level: float, key: Hashable
    ) -> tuple[Any, float, float]:
        _, forecast, low, high, *_ = self._fold.predict(self._saved([key]), given, level).tolist()
        return self._fold.shown_values("forecast", np.array([forecast])).tolist()[0], low, high

    def _settings(self) -> dict[str, Any]:
        fields = LEARNERS[self._learner].model_fields
        given = {
            name: value
            for name, value in vars(self).items()
            if name in fields and value is not None
        }
        return {**given, "target": "y", "weight": "w"}

    @cached_property
    def _fold(self) -> LearnerFold:
        learner = LEARNERS[self._learner].parse(self._settings())
        assert isinstance(learner, Learner)
        return LearnerFold(learner, self._found, detailed=False)

    def _saved(self, keys: Iterable[Hashable]) -> Ragged:
        states = self._current_states()
        return Ragged.from_bytes([states.get(key, b"") for key in keys])

    def _current_states(self) -> dict[Hashable, bytes]:
        if self._stepper is None or not self._stepper.states[0, STEP]:
            return self._states
        return self._states | {
            "": Ragged.join([Ragged.empty(1), self._stepper.saved()]).to_bytes()[0]
        }

    def _quick(self) -> Stepper | None:
        """The way to learn single rows, unless memory needs their times or the rows themselves."""
        if self._stepper is None and not self.window and not isinstance(self.half_life, str):
            self._stepper = Stepper(self._fold.engine, self._saved([""]).split(2)[1])
        return self._stepper

    def _learn_row(self, columns: Mapping[str, Any], time: Any) -> None:
        self._trace(
            {name: [value] for name, value in columns.items()},
            None if time is None else [time],
            None,
        )

    def _trace(self, columns: Mapping[str, Any], time: Any, key: Any) -> pd.DataFrame:
        fold, target = self._fold, columns["y"]
        index = target.index if isinstance(target, pd.Series) else pd.RangeIndex(len(target))
        times = as_times(time, index)
        cells = {
            TIME: np.zeros(len(index), np.int64) if times is None else times.as_unit("us").asi8
        }
        for name, values in columns.items():
            cells |= as_cells(name, values, len(index))
        batch = pa.table(cells)

        keys: Any = [""]
        order, pieces = None, Pieces.of_keys([len(index)])
        if key is not None:
            codes, keys = pd.factorize(pd.Series(key), use_na_sentinel=False)
            if len(codes) != len(index):
                raise InputError(f"key has {len(codes):,} values, but y has {len(index):,}.")
            order, pieces = group_by_code(codes, len(keys))
            batch, keys = batch.take(order), keys.tolist()

        self._states, self._stepper = self._current_states(), None
        saved = self._saved(keys)
        if fold.model.needs_times:
            self._check_order(None if times is None else batch[TIME].to_numpy(), pieces, saved)
        folded = fold.run(batch, pieces, saved)
        self._states.update(zip(keys, folded.states.to_bytes(), strict=True))

        aside = Counter({self._plain(reason): len(rows) for rows, reason in folded.set_aside})
        self.set_aside += aside
        for reason, count in aside.items():
            log.warning("%d of %d rows set aside: %s", count, len(index), reason)
        if order is not None or aside:
            taken = folded.positions if order is None else order[folded.positions]
            index, times = index[taken], None if times is None else times[taken]
        key_numbers = np.arange(len(keys), dtype=np.int32).repeat(folded.pieces.lengths)
        frame = trajectory_frame(
            times, pd.Index(keys), key_numbers, folded.steps, fold.trajectory(folded)
        )
        frame.index, frame.attrs = index, {"set_aside": dict(aside)}
        return frame

    def _check_order(self, times: Any, pieces: Pieces, saved: Ragged) -> None:
        if times is None:
            raise InputError("Memory in clock time needs each row's time: pass time=...")
        states, _ = self._fold.engine.open(saved.split(2)[1], pieces)
        before = np.roll(times, 1).astype(float)
        filled = pieces.lengths > 0
        before[pieces.offsets[:-1][filled]] = np.where(
            states[:, STEP], states[:, LAST_TIME], -np.inf
        )[filled]
        if (times < before).any():
            raise InputError("Memory in clock time needs each key's rows in time order: sort them.")

    def _plain(self, reason: str) -> str:
        return reason

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_fold"}
        return kept | {"_states": self._current_states(), "_stepper": None}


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
        self._features: list[Any] = list(
            {n: None for part in named for n in part if n != "intercept"}
        )
        LEARNERS["rls"].parse(self._settings() | {"intercept": True})

    def learn_one(
        self, x: Mapping[Any, Any], y: float, w: float = 1.0, *, time: Any = None
    ) -> None:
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
        """The forecast. Terms that the data do not yet identify count as zero."""
        if not self._features and not self.intercept:
            return 0.0
        values = self._known_values(x) or [x.get(name, 0.0) for name in self._features]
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

    def trace(
        self, X: Any, y: Any, *, weight: Any = 1.0, time: Any = None, key: Any = None
    ) -> pd.DataFrame:
        """Learn the rows in the order given, and return their trajectory, key by key."""
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        if isinstance(X, np.ndarray | list):
            frame = frame.add_prefix("x")
        if lacking := set(self._features) - set(frame.columns):
            raise InputError(
                f"X lacks the feature {lacking.pop()!r}, which this model has learned."
            )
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

    def _known_values(self, x: Mapping[Any, Any]) -> Iterable[Any] | None:
        """The quick way to a row's values, if it has just the features that are known."""
        if len(x) != len(self._features) or not x:
            return None
        try:
            values = itemgetter(*self._features)(x)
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
        vars(self).pop("_fold", None)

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


class Univariate(Estimator):
    """A learner of one outcome, with no features."""

    def learn_one(self, y: Any, w: float = 1.0, *, time: Any = None) -> None:
        value = (
            self._as_kernel_takes(y) if isinstance(w, int | float) and 0 <= w <= LARGEST else None
        )
        if value is not None and (stepper := self._quick()):
            stepper.load(w, value)
            stepper.step()
        else:
            self._learn_row({"y": y, "w": w}, time)

    def forecast(self, level: float = 0.95, key: Hashable = "") -> tuple[Any, float, float]:
        """The next outcome's forecast and its interval."""
        return self._forecast({}, level, key)

    def trace(
        self, y: Any, *, weight: Any = 1.0, time: Any = None, key: Any = None
    ) -> pd.DataFrame:
        """Learn the outcomes in the order given, and return their trajectory, key by key."""
        return self._trace({"y": y, "w": weight}, time, key)

    def _as_kernel_takes(self, y: Any) -> float | None:
        """None for an outcome that needs the full checks."""
        labels = self._fold.model.labels(self._fold.terms) or ()
        return labels.index(str(y)) if str(y) in labels else None


class Normal(Univariate):
    """The mean of amounts whose variance is unknown."""

    _learner = "normal"

    def __init__(
        self,
        half_life: Length = None,
        window: Length = None,
        prior: Any = None,
        noise: str = "adaptive",
    ) -> None:
        super().__init__(half_life, window, prior)
        self.noise = noise

    def _as_kernel_takes(self, y: Any) -> float | None:
        return y if isinstance(y, int | float) and abs(y) <= LARGEST else None


class Bernoulli(Univariate):
    """The chance of a success."""

    _learner = "bernoulli"

    def _as_kernel_takes(self, y: Any) -> float | None:
        return y if isinstance(y, int | float) and y in (0, 1) else None


class Categorical(Univariate):
    """The chance of each category."""

    _learner = "categorical"


class Hypotheses(Univariate):
    """Bayes' theorem over `{name: {"prior": p, "likelihood": {outcome: p}}}`."""

    _learner = "hypotheses"

    def __init__(
        self, hypotheses: Mapping[str, Any], half_life: Length = None, window: Length = None
    ) -> None:
        super().__init__(half_life, window)
        self.hypotheses = hypotheses


class Poisson(Estimator):
    """The rate of events per unit of exposure."""

    _learner = "poisson"

    def __init__(
        self,
        half_life: Length = None,
        window: Length = None,
        prior: Any = None,
        noise: str = "adaptive",
    ) -> None:
        super().__init__(half_life, window, prior)
        self.noise = noise

    def learn_one(
        self, y: float, exposure: float = 1.0, w: float = 1.0, *, time: Any = None
    ) -> None:
        is_plain = (
            isinstance(y, int) and 0 <= y < 2**53 and 0 < exposure <= LARGEST and 0 <= w <= LARGEST
        )
        if is_plain and (stepper := self._quick()):
            stepper.load(w, y, exposure)
            stepper.step()
        else:
            self._learn_row({"y": y, "w": w, "exposure": exposure}, time)

    def forecast(
        self, exposure: float = 1.0, level: float = 0.95, key: Hashable = ""
    ) -> tuple[float, float, float]:
        return self._forecast({"exposure": exposure}, level, key)

    def trace(
        self, y: Any, *, exposure: Any = 1.0, weight: Any = 1.0, time: Any = None, key: Any = None
    ) -> pd.DataFrame:
        return self._trace({"y": y, "w": weight, "exposure": exposure}, time, key)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"exposure": "exposure"}
