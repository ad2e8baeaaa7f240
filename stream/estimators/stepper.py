"""One row at a time, through the same compiled fold, with every array made in advance."""

from functools import partial
from struct import Struct
from typing import Any

import numpy as np
from numba import typeof

from betatrail.stream.engine import NO_WINDOW, NOTHING, Engine
from betatrail.stream.kernels.fold import BEGINS_KEY, FORECAST, STOP
from betatrail.stream.kernels.lanes import aligned_zeros
from betatrail.stream.pieces import Pieces
from betatrail.stream.ragged import Ragged


class Stepper:
    """For a model without a window: `load` a row's weight, target and inputs, then `step`.

    After that, `forecast` gives the row's forecast.
    """

    def __init__(self, engine: Engine, saved: Ragged) -> None:
        self.engine = engine
        self.states, _ = engine.open(saved, Pieces.of_keys([1]))
        row, piece = np.zeros((engine.row_size, 1)), np.zeros((1, 6), np.int64)
        out = np.zeros((2 * engine.terms + len(engine.shown), 1))
        scratch = aligned_zeros(4, engine.scratch_width)
        arguments = row, NO_WINDOW, piece, self.states, engine.options, scratch, NOTHING, out, NOTHING
        loop: Any = engine.fold
        # Choosing the code by the arguments' types would take longer than running it.
        self.step = partial(loop.compile(tuple(map(typeof, arguments))), *arguments)
        self.load = partial(Struct(f"{engine.row_size - 1}d").pack_into, row.data, 8)
        self.forecast = partial(out.item, 2 * engine.terms + FORECAST)

        piece[0, BEGINS_KEY] = 1  # restore the posterior once; from then on the scratch keeps it
        self.step()
        piece[0, [BEGINS_KEY, STOP]] = 0, 1

    def saved(self) -> Ragged:
        return self.engine.close(self.states, Ragged.empty(1))
