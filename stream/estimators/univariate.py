"""The estimators that have no features."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from betatrail.stream.estimators.base import Estimator, Length
from betatrail.stream.expressions import LARGEST


class Univariate(Estimator):
    """A learner of one outcome, with no features."""

    def learn_one(self, y: Any, w: float = 1.0, *, time: Any = None) -> None:
        value = self._as_kernel_takes(y) if isinstance(w, int | float) and 0 <= w <= LARGEST else None
        if value is not None and (stepper := self._quick()):
            stepper.load(w, value)
            stepper.step()
        else:
            self._learn_row({"y": y, "w": w}, time)

    def forecast(self, level: float = 0.95, key: Hashable = "") -> tuple[Any, float, float]:
        """The next outcome's forecast and its interval."""
        return self._forecast({}, level, key)

    def trace(self, y: Any, *, weight: Any = 1.0, time: Any = None, key: Any = None) -> pd.DataFrame:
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
        self, half_life: Length = None, window: Length = None, prior: Any = None, noise: str = "adaptive"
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
        self, half_life: Length = None, window: Length = None, prior: Any = None, noise: str = "adaptive"
    ) -> None:
        super().__init__(half_life, window, prior)
        self.noise = noise

    def learn_one(self, y: float, exposure: float = 1.0, w: float = 1.0, *, time: Any = None) -> None:
        is_plain = isinstance(y, int) and 0 <= y < 2**53 and 0 < exposure <= LARGEST and 0 <= w <= LARGEST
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
