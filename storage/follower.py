"""A model following a log: the one fold behind learning, rewinding, verifying and recalling."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from betatrail.storage import outlines
from betatrail.storage.checkpoints import SPACING, START, Checkpoint, room_at
from betatrail.storage.log import KEY_ID, SEQ
from betatrail.stream.folds import Fold, Folded
from betatrail.stream.observations import TIME, Ints, run_starts
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged, ranges
from betatrail.stream.trajectory import RECORDED


class Stretch(NamedTuple):
    """What one batch gave."""

    batch: pa.Table
    folded: Folded
    keys: Ints  # of the rows learned, as are the times
    times: Ints
    checkpoints: list[tuple[int, Checkpoint]]  # passed on the way


class Follower:
    def __init__(self, fold: Fold, heads: dict[int, Checkpoint] | None = None) -> None:
        self.fold, self.heads = fold, heads or {}

    def follow(self, batch: pa.Table) -> Stretch:
        """Fold rows that come after their keys' heads, in learning order, and move the heads."""
        keys, times, seqs = (batch[name].to_numpy() for name in (KEY_ID, TIME, SEQ))
        bounds = np.append(run_starts(keys), len(keys))
        heads = [self.heads.get(key, START) for key in keys[bounds[:-1]].tolist()]
        before = np.array([head.position for head in heads])
        pieces, positions = _cut_at_checkpoints(bounds, before)

        folded = self.fold.run(batch, pieces, Ragged.from_bytes([head.state or b"" for head in heads]))
        learned_times = times[folded.positions]
        drawn = outlines.extend(
            outlines.unpack([head.outline for head in heads], len(self.fold.terms)),
            before % SPACING > 0,
            [learned_times, folded.steps, *(folded.verdicts[name] for name in RECORDED), *folded.estimates],
            folded.pieces,
        )
        steps = np.nan_to_num(drawn[:, outlines.COLUMNS.index("step"), outlines.LAST]).astype(np.int64)
        lasts = pieces.offsets[1:] - 1
        numbers = (values.tolist() for values in (positions, times[lasts], seqs[lasts], steps))
        points = map(Checkpoint, *numbers, map(bytes, drawn), folded.states.to_bytes())
        reached = list(zip(keys[lasts].tolist(), points, strict=True))
        self.heads.update(reached)
        assert pieces.room is not None
        passed = [
            (key, point if len(point.state or b"") < 8 * room else point._replace(state=None))
            for (key, point), room in zip(reached, pieces.room.tolist(), strict=True)
            if point.position % SPACING == 0
        ]
        return Stretch(batch, folded, keys[folded.positions], learned_times, passed)


def _cut_at_checkpoints(bounds: Ints, before: Ints) -> tuple[Pieces, Ints]:
    """Pieces that end with a key's rows or at a checkpoint, and the position at each end."""
    after = before + bounds[1:] - bounds[:-1]
    first, stop = before // SPACING, (after - 1) // SPACING + 1
    stretches, counts = ranges(first, stop), stop - first
    positions = np.minimum((stretches + 1) * SPACING, after.repeat(counts))
    offsets = np.append(0, positions + (bounds[:-1] - before).repeat(counts))
    return Pieces(offsets, stretches == first.repeat(counts), room_at(positions)), positions
