"""What became of the rows of a delivery."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betatrail.storage.identity import Fate

log = logging.getLogger(__name__)


@dataclass
class Report:
    """Each row counts once: as set aside, if any model did that."""

    counts: Counter[str] = field(default_factory=Counter)
    # By model, "" for the stream.
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)  # by model
    # Of the last batch: each row's fate, and why those set aside were.
    fates: NDArray[Any] = field(default_factory=lambda: np.empty(0, np.int8))
    row_reasons: dict[int, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in self.counts.items() if count)
            or "no rows"
        )

    def log_warnings(self, stream: str) -> None:
        for (model, reason), count in self.reasons.most_common(10):
            log.warning("%s: %s set aside: %s", model or stream, f"{count:,} row{'s' * (count > 1)}", reason)
        for model, problem in self.problems.items():
            log.error("%s: %s", model, problem)


FATE_NAMES = {fate: "set_aside" if fate == Fate.REFUSED else fate.name.lower() for fate in Fate}


def count_fates(fates: NDArray[Any]) -> Counter[str]:
    return Counter(
        dict(zip(FATE_NAMES.values(), np.bincount(fates, minlength=len(Fate)).tolist(), strict=True))
    )
