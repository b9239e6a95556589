"""A division of an n-dimensional array into boxes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product

import numpy as np

from dask_spca._util.arrays import Index, even_step

type Box = tuple[slice, ...]


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def overlap(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def within(inner: Box, outer: Box) -> Box:
    """`inner`, counted from the corner of `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


def spanned(starts: Sequence[int], rows: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each run of rows that a span touches: its number, and the overlap within it and the span."""
    for number in range(bisect_right(starts, rows.start) - 1, len(starts) - 1):
        if starts[number] >= rows.stop:
            return
        start, stop = max(starts[number], rows.start), min(starts[number + 1], rows.stop)
        if start < stop:
            own = slice(start - starts[number], stop - starts[number])
            yield number, own, slice(start - rows.start, stop - rows.start)


def flat_positions(box: Box, shape: tuple[int, ...]) -> Index:
    """Where the cells of a box lie in the flattened array, in increasing order."""
    positions = np.zeros(1, np.intp)
    for span, size in zip(box, shape, strict=True):
        positions = (positions[:, None] * size + np.arange(span.start, span.stop)).ravel()
    return positions


@dataclass(frozen=True)
class Grid:
    """Boxes in C order. Regular axes are ranges, so a billion boxes pickle to a few bytes."""

    shape: tuple[int, ...]
    starts: tuple[Sequence[int], ...]

    @classmethod
    def of(cls, shape: Sequence[int], chunks: Sequence[int | Sequence[int]]) -> "Grid":
        """From one box size, or a list of sizes, per axis."""
        starts = tuple(
            range(0, size, max(chunk, 1))
            if isinstance(chunk, int)
            else tuple(sorted({0, *accumulate(chunk)} - {size}))
            for size, chunk in zip(shape, chunks, strict=True)
        )
        return cls(tuple(shape), starts)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(len(starts) for starts in self.starts)

    @property
    def sizes(self) -> tuple[tuple[int, ...], ...]:
        """The sides of the boxes, per axis, as dask lists its chunks."""
        axes = zip(self.starts, self.shape, strict=True)
        return tuple(tuple(np.diff([*starts, size]).tolist()) or (0,) for starts, size in axes)

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """The longest side of any box, per axis."""
        return tuple(
            min(starts.step, size - starts.start)
            if isinstance(starts, range)
            else int(np.diff([*starts, size]).max(initial=0))
            for starts, size in zip(self.starts, self.shape, strict=True)
        )

    @property
    def largest(self) -> int:
        return math.prod(self.steps)

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __getitem__(self, number: int) -> Box:
        return self.box([int(i) for i in np.unravel_index(number, self.counts)])

    def __iter__(self) -> Iterator[Box]:
        return map(self.box, product(*map(range, self.counts)))

    def span(self, axis: int, first: int, last: int) -> slice:
        starts = self.starts[axis]
        return slice(
            starts[first], starts[last + 1] if last + 1 < len(starts) else self.shape[axis]
        )

    def box(self, index: Sequence[int]) -> Box:
        return tuple(self.span(axis, i, i) for axis, i in enumerate(index))

    def _touched(self, box: Box) -> list[range]:
        return [
            range(bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop))
            for starts, span in zip(self.starts, box, strict=True)
        ]

    def touching(self, box: Box) -> Iterator[tuple[int, ...]]:
        """The indices of the boxes that overlap `box`."""
        return product(*self._touched(box))

    def divide(self, box: Box, cells: int) -> list[Box]:
        """`box` cut along this grid's lines, into pieces that each touch up to `cells` cells."""
        if not all(box_shape(box)):
            return []
        touched = self._touched(box)
        ends = [self.span(axis, at[0], at[-1]).stop for axis, at in enumerate(touched)]
        starts = [own[at.start : at.stop] for own, at in zip(self.starts, touched, strict=True)]
        return [overlap(piece, box) for piece in Grid(tuple(ends), tuple(starts)).joined(cells)]

    def cover(
        self, positions: Index, bounds: Box | None = None
    ) -> Iterator[tuple[Box, Index | None, Index]]:
        """Runs of whole boxes, cut to `bounds`, around some cells of the flattened array.

        Each comes with the cells to take from it, and which of `positions` those are.
        """
        if not len(positions):
            return
        if not self.shape:
            yield (), None, np.zeros(1, np.intp)
            return
        cells = np.array(np.unravel_index(positions, self.shape))
        boxes = np.array(
            [
                (at - starts.start) // starts.step
                if isinstance(starts, range)
                else np.searchsorted(starts, at, "right") - 1
                for starts, at in zip(self.starts, cells, strict=True)
            ]
        )
        for group in _runs(boxes, self.counts):
            box = tuple(
                self.span(axis, int(index.min()), int(index.max()))
                for axis, index in enumerate(boxes[:, group])
            )
            box = overlap(box, bounds or box)
            local = cells[:, group] - np.array([[span.start] for span in box])
            whole = len(group) == math.prod(box_shape(box))
            yield box, None if whole else np.ravel_multi_index(tuple(local), box_shape(box)), group

    def along(self, axes: Sequence[int]) -> "Grid":
        return Grid(tuple(self.shape[a] for a in axes), tuple(self.starts[a] for a in axes))

    def whole(self) -> "Grid":
        """All the boxes as one."""
        return Grid(self.shape, tuple(tuple(starts[:1]) for starts in self.starts))

    def after(self, first: int) -> "Grid":
        """Only what lies from `first` on along the leading axis."""
        if not first:
            return self
        later = self.starts[0][bisect_right(self.starts[0], first) :]
        leading = (first, *later) if first < self.shape[0] else ()
        return Grid(self.shape, (leading, *self.starts[1:]))

    def joined(self, cells: int) -> "Grid":
        """Neighbours joined, trailing axes first, into boxes of up to `cells` cells."""
        grid = self
        for axis in reversed(range(len(self.shape))):
            count, most = self.counts[axis], max(1, cells // max(grid.largest, 1))
            if count > 1 and most > 1:
                grid = grid._with(axis, grid.starts[axis][:: even_step(count, most)])
        return grid

    def cut(self, cells: int) -> "Grid":
        """Boxes of more than `cells` cells cut down, leading axes first."""
        grid = self
        for axis in range(len(self.shape)):
            if grid.largest > cells:
                side = grid.steps[axis]
                most = max(1, cells // (grid.largest // side))
                step = even_step(side, most)
                spans = [grid.span(axis, i, i) for i in range(grid.counts[axis])]
                starts = tuple(at for span in spans for at in range(span.start, span.stop, step))
                grid = grid._with(axis, starts)
        return grid

    def _with(self, axis: int, starts: Sequence[int]) -> "Grid":
        return Grid(self.shape, (*self.starts[:axis], starts, *self.starts[axis + 1 :]))


def _runs(boxes: Index, counts: tuple[int, ...]) -> list[Index]:
    """Cells, given by their boxes' indices, in groups whose boxes fill a larger box."""
    numbers = np.ravel_multi_index(tuple(boxes), counts)
    order = np.argsort(numbers, kind="stable")
    steps = np.diff(numbers[order])
    if np.count_nonzero(steps) + 1 == np.prod(np.ptp(boxes, axis=1) + 1):
        return [np.arange(len(numbers))]
    # Otherwise, neighbours along the last axis.
    breaks = (steps > 1) | ((steps == 1) & (boxes[-1, order[1:]] == 0))
    return [np.sort(group) for group in np.split(order, np.flatnonzero(breaks) + 1)]


def shared_grid(grids: Sequence[Grid]) -> Grid:
    """The finest grid that cuts no box of any of `grids`, which have one shape."""

    def common(options: Sequence[Sequence[int]]) -> Sequence[int]:
        if all(isinstance(starts, range) for starts in options):
            steps = [starts.step for starts in options if isinstance(starts, range)]
            return range(
                0, max(starts[-1] + 1 if starts else 0 for starts in options), math.lcm(*steps)
            )
        fewest = min(options, key=len)
        return tuple(sorted(set(fewest).intersection(*options)))

    if len(grids) == 1:
        return grids[0]
    axes = zip(*(grid.starts for grid in grids), strict=True)
    return Grid(grids[0].shape, tuple(common(options) for options in axes))
