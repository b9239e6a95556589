"""Where a sparse matrix's entries lie along one axis, so that blocks can be sized by them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Array, Floats, Index
from dask_spca.table.grid import Grid

_MARKS = 2**14
PIECE = 2**21  # indices or pointers looked at together


@dataclass(frozen=True)
class Entries:
    """How many entries, or bytes, lie before each of some marks. In between they lie evenly."""

    marks: Floats
    before: Floats

    @classmethod
    def even(cls, length: int, each: float) -> "Entries":
        return cls(np.array([0.0, length]), np.array([0.0, length * each]))

    @classmethod
    def of_pointers(cls, length: int, read: Callable[[slice], Array]) -> "Entries":
        """Along the compressed axis, from a function that reads a span of its pointers."""
        marks, found = _marks(length), []
        for start in range(0, length + 1, PIECE):
            stop = min(start + PIECE, length + 1)
            found.append(read(slice(start, stop))[marks[(start <= marks) & (marks < stop)] - start])
        return cls(marks.astype(float), np.concatenate(found).astype(float))

    @classmethod
    def of_indices(cls, length: int, pieces: Iterable[Array]) -> "Entries":
        """Along the other axis, which takes a look at every index."""
        marks = _marks(length)
        counts = np.zeros(len(marks))
        for piece in pieces:
            counts[1:] += np.bincount(piece // marks[1], minlength=len(marks))[: len(marks) - 1]
        return cls(marks.astype(float), counts.cumsum())

    def at(self, positions: Sequence[float] | Array) -> Floats:
        return np.asarray(np.interp(positions, self.marks, self.before))

    def heaviest(self, boxes: Grid) -> float:
        """The most in any box of a grid along this axis."""
        return float(np.diff(self.at([*boxes.starts[0], *boxes.shape])).max(initial=0))

    def cuts(self, first: int, most: float) -> Index:
        """The starts of equally heavy runs from `first` on, of up to about `most` each."""
        low, high = self.at([first])[0], self.before[-1]
        count = int(np.clip(np.ceil((high - low) / max(most, 1)), 1, max(self.marks[-1], 1)))
        found = np.interp(np.linspace(low, high, count + 1)[1:-1], self.before, self.marks).round()
        return np.unique([first, *found[(first < found) & (found < self.marks[-1])]]).astype(
            np.intp
        )


def _marks(length: int) -> Index:
    return np.append(np.arange(0, length, max(1, -(-length // _MARKS))), length)
