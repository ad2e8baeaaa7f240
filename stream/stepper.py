"""One row at a time, through the same compiled fold, with every array made in advance."""

from functools import partial

import numpy as np

from betatrail.stream.engine import NO_WINDOW, Engine
from betatrail.stream.kernels.lanes import aligned_zeros
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged


class Stepper:
    """For a model without a window. Fill `row`, call `step`, and read `out`."""

    def __init__(self, engine: Engine, saved: Ragged) -> None:
        self.engine = engine
        self.states, _ = engine.open(saved, Pieces.of_keys([1]))
        rows = np.zeros((engine.row_size, 1))
        out = np.zeros((2 * engine.terms + len(engine.shown), 1))
        scratch, piece = aligned_zeros(4, engine.scratch_width), np.array([[1, 0, 0, 1, 0]])
        arrays = (
            rows,
            NO_WINDOW,
            piece,
            self.states,
            engine.options,
            scratch,
            np.empty(0),
            engine.shown,
            out,
        )
        self.row, self.out = rows.ravel(), out.ravel()
        self.step = partial(engine.fold, *arrays)

    def saved(self) -> Ragged:
        return self.engine.close(self.states, Ragged.empty(1))
