"""One key's history, cut down to what a chart can show, at a cost that has a ceiling."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from betatrail.storage import history, outlines
from betatrail.storage.checkpoints import Checkpoint
from betatrail.storage.outlines import HIGH, LAST, LOW
from betatrail.storage.recall import Recall
from betatrail.stream.folds import Fold
from betatrail.stream.inference.posterior import Posterior
from betatrail.stream.inference.skill import scorecard_of
from betatrail.stream.inference.summary import CHANGE_ROWS, Recent, summarise
from betatrail.stream.kernels.fold import STEP
from betatrail.stream.observations import Floats
from betatrail.stream.ragged import Ragged
from betatrail.stream.trajectory import RECORDED
from betatrail.stream.writers import records_of

EXACT_ROWS = 100_000  # beyond this, a stretch between checkpoints is about one pixel wide
CURVE_POINTS = 200


@dataclass
class Path:
    key: str
    fold: Fold
    rows: Floats  # a column per row, as `outlines` orders them; long paths keep only extremes
    curve_times: Floats
    scorecards: Floats  # a header as of each of those times
    state: Ragged
    is_whole: bool  # whether `rows` has every row

    def column(self, name: str) -> Floats:
        return self.rows[outlines.COLUMNS.index(name)]  # type: ignore[no-any-return]

    def term(self, name: str) -> tuple[Floats, Floats]:
        place = self.fold.terms.index(name)
        estimate, error = self.rows[len(outlines.COLUMNS) + 2 * place :][:2]
        return estimate, error


@dataclass
class Detail:
    """What only a chart of one key shows."""

    recent: Recent
    posterior: Posterior
    summary: dict[str, Any]
    restatements: list[dict[str, Any]]


def path_of(recall: Recall, name: str, key: int, span: tuple[int, int], among: int = 1) -> Path | None:
    """None if the key has learned nothing in that span of time. It shares its chart with `among` keys."""
    trail = recall.trail(key)
    if not (steps := trail[-1].step):
        return None
    is_whole = steps <= EXACT_ROWS // min(among, 10)
    rows, times, cards = _from_rows(recall, key) if is_whole else _from_outlines(recall.fold, trail)
    rows_in, cards_in = ((span[0] <= moments) & (moments <= span[1]) for moments in (rows[0], times))
    state = Ragged.from_bytes([trail[-1].state or b""])
    path = Path(name, recall.fold, rows[:, rows_in], times[cards_in], cards[cards_in], state, is_whole)
    return path if rows_in.any() else None


def detail_of(recall: Recall, path: Path) -> Detail:
    scope, (_, found) = recall.scope, recall.one(path.key, rows=CHANGE_ROWS)
    restated = history.revisions(scope, history.Selection(path.key, limit=100))
    summary = summarise(recall.fold, found.state, found.recent, scope.precision)
    return Detail(
        found.recent, recall.fold.describe(found.state), summary, records_of(restated, scope.precision)
    )


def _from_rows(recall: Recall, key: int) -> tuple[Floats, Floats, Floats]:
    parts, verdicts = [], []
    for stretch in recall.stretches([key]):
        folded = stretch.folded
        parts.append(
            [stretch.times, folded.steps, *(folded.verdicts[n] for n in RECORDED), *folded.estimates]
        )
        verdicts.append(Recent.of(folded).verdicts)
    rows, judged = np.hstack(parts), np.hstack(verdicts)
    ends = np.unique(np.linspace(0, rows.shape[1], CURVE_POINTS + 1).astype(int))
    cards = np.cumsum([scorecard_of(judged[:, a:b]) for a, b in pairwise(ends)], axis=0)
    cards[:, STEP] = ends[1:]
    return rows, rows[0, ends[1:] - 1], cards


def _from_outlines(fold: Fold, trail: list[Checkpoint]) -> tuple[Floats, Floats, Floats]:
    drawn = outlines.unpack([point.outline for point in trail], len(fold.terms))
    drawn = drawn[~np.isnan(drawn[:, 0, LOW])]
    # Three rows stand for each stretch: its lows, its highs, and its last. Bands take the widest.
    drawn[:, :2, HIGH] = (drawn[:, :2, LOW] + drawn[:, :2, LAST]) // 2
    errors = drawn[:, len(outlines.COLUMNS) + 1 :: 2]
    errors[:, :, LOW] = errors[:, :, HIGH]
    saved = [point for point in trail if point.state and point.step]
    sampled = saved[:: -max(2 * len(saved) // CURVE_POINTS, 1)][::-1]
    cards = np.array([fold.header(Ragged.from_bytes([point.state or b""])) for point in sampled])
    return (
        drawn.transpose(1, 0, 2).reshape(drawn.shape[1], -1),
        np.array([p.time for p in sampled], float),
        cards,
    )
