"""What the estimators share: states by key, single rows, and whole frames."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from river import base

from betatrail.stream.errors import InputError
from betatrail.stream.estimators.frames import as_cells, as_times, trajectory_frame
from betatrail.stream.estimators.stepper import Stepper
from betatrail.stream.folds import LearnerFold
from betatrail.stream.inference.summary import describe_term
from betatrail.stream.kernels.fold import LAST_TIME, STEP
from betatrail.stream.learners import LEARNERS
from betatrail.stream.learners.base import Learner
from betatrail.stream.observations import TIME
from betatrail.stream.pieces import Pieces, group_by_code
from betatrail.stream.ragged import Ragged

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

    def _forecast(self, given: Mapping[str, Any], level: float, key: Hashable) -> tuple[Any, float, float]:
        _, forecast, low, high, *_ = self._fold.predict(self._saved([key]), given, level).tolist()
        return self._fold.shown_values("forecast", np.array([forecast])).tolist()[0], low, high

    def _settings(self) -> dict[str, Any]:
        fields = LEARNERS[self._learner].model_fields
        given = {name: value for name, value in vars(self).items() if name in fields and value is not None}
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
        return self._states | {"": Ragged.join([Ragged.empty(1), self._stepper.saved()]).to_bytes()[0]}

    def _quick(self) -> Stepper | None:
        """The way to learn single rows, unless memory needs their times or the rows themselves."""
        if self._stepper is None and not self.window and not isinstance(self.half_life, str):
            self._stepper = Stepper(self._fold.engine, self._saved([""]).split(2)[1])
        return self._stepper

    def _learn_row(self, columns: Mapping[str, Any], time: Any) -> None:
        self._trace(
            {name: [value] for name, value in columns.items()}, None if time is None else [time], None
        )

    def _trace(self, columns: Mapping[str, Any], time: Any, key: Any) -> pd.DataFrame:
        fold, target = self._fold, columns["y"]
        index = target.index if isinstance(target, pd.Series) else pd.RangeIndex(len(target))
        times = as_times(time, index)
        cells = {TIME: np.zeros(len(index), np.int64) if times is None else times.as_unit("us").asi8}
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
        frame = trajectory_frame(times, pd.Index(keys), key_numbers, folded.steps, fold.trajectory(folded))
        frame.index, frame.attrs = index, {"set_aside": dict(aside)}
        return frame

    def _check_order(self, times: Any, pieces: Pieces, saved: Ragged) -> None:
        if times is None:
            raise InputError("Memory in clock time needs each row's time: pass time=...")
        states, _ = self._fold.engine.open(saved.split(2)[1], pieces)
        before = np.roll(times, 1).astype(float)
        filled = pieces.lengths > 0
        before[pieces.offsets[:-1][filled]] = np.where(states[:, STEP], states[:, LAST_TIME], -np.inf)[filled]
        if (times < before).any():
            raise InputError("Memory in clock time needs each key's rows in time order: sort them.")

    def _plain(self, reason: str) -> str:
        return reason

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_fold"}
        return kept | {"_states": self._current_states(), "_stepper": None}
