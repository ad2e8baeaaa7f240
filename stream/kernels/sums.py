"""Statistics that are plain sums, kept in double-double so that a long stream loses no digit.

Sum k lies at positions 2k and 2k + 1.
"""

from betatrail.stream.kernels.compiler import inline
from betatrail.stream.kernels.doubledouble import add, normalise, scale
from betatrail.stream.kernels.fold import Workspace
from betatrail.stream.kernels.lanes import Address

_NEGLIGIBLE = 1e-200  # decay stops here, well before the slow subnormal numbers


@inline
def add_to(sums: Address, k: int, weight: float, value: float) -> None:
    term = scale((value, 0.0), weight)
    sums[2 * k], sums[2 * k + 1] = add((sums[2 * k], sums[2 * k + 1]), term)


@inline
def decay_sums(space: Workspace, sums: Address, factor: float) -> None:
    for k in range(0, space.size, 2):
        kept = factor if abs(sums[k]) > _NEGLIGIBLE else 0.0
        sums[k], sums[k + 1] = normalise(scale((sums[k], sums[k + 1]), kept))


@inline
def merge_sums(space: Workspace, sums: Address, other: Address) -> None:
    for k in range(0, space.size, 2):
        sums[k], sums[k + 1] = add((sums[k], sums[k + 1]), (other[k], other[k + 1]))
