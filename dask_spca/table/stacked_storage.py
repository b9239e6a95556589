"""Reads several matrices as one: the rows of each in turn, and chosen columns of each."""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.packing import digest
from dask_spca._util.scratch import Scratch
from dask_spca.table.entries import Entries
from dask_spca.table.grid import Box, Grid, box_shape, spanned
from dask_spca.table.stamps import Stamps
from dask_spca.table.storage import Graph, Storage, is_sparse

_LEAST_CHUNK_BYTES = 2**20  # smaller ones, such as the rows of an array in memory, are joined


@dataclass(frozen=True)
class _Visit:
    """What a box needs of one matrix."""

    number: int
    target: slice  # among the box's rows
    boxes: list[Box]  # side by side
    takes: list[Index | None]  # the wanted columns of each box
    order: Index | None  # of all the columns taken


class StackedStorage(Storage):
    def __init__(self, matrices: Sequence[Storage], columns: Sequence[Index]) -> None:
        """`columns` says where the stack's columns lie in each matrix."""
        self.matrices, width = list(matrices), len(columns[0])
        self._columns = [None if np.array_equal(c, np.arange(width)) else c for c in columns]
        self._starts = [0, *accumulate(matrix.grid.shape[0] for matrix in matrices)]
        self.dtype = np.result_type(*(matrix.dtype for matrix in matrices))
        self.resident = all(matrix.resident for matrix in matrices)
        self.computed = any(matrix.computed for matrix in matrices)
        self.remote = any(matrix.remote for matrix in matrices)
        grids = [m.grid.joined(int(_LEAST_CHUNK_BYTES / (m.cell_bytes or 1))) for m in matrices]
        pairs = zip(self._starts, grids, strict=False)
        rows = tuple(first + start for first, grid in pairs for start in grid.starts[0])
        finest = max((grid.starts[1] for grid in grids), key=len)
        across = tuple(finest[: bisect_left(finest, width)])
        self.grid = Grid((self._starts[-1], width), (rows, across))
        # Each matrix's share of a block is read, and then copied into it.
        self.reading_bytes = max(
            m.reading_bytes + 2 * m.grid.largest * m.cell_bytes for m in matrices
        )
        self._measure()

    def _measure(self) -> None:
        """One sparse matrix makes the stack sparse."""
        if any(matrix.density is not None for matrix in self.matrices):
            total = self._row_entries().before[-1]
            self.density = min(1.0, total / max(np.prod(self.grid.shape, dtype=float), 1))

    def _row_entries(self) -> Entries:
        marks: list[Floats] = [np.zeros(1)]
        before = marks.copy()
        for first, matrix in zip(self._starts, self.matrices, strict=False):
            own = Entries.even(*matrix.grid.shape) if matrix.density is None else matrix.entries(0)
            if matrix.grid.shape[0]:  # marks have to rise, so none is listed twice
                marks.append(first + own.marks[1:])
                before.append(before[-1][-1] + own.before[1:])
        return Entries(np.concatenate(marks), np.concatenate(before))

    def entries(self, axis: int) -> Entries:
        if axis == 0:
            return self._row_entries()
        width = self.grid.shape[1]
        counts = np.zeros(width)
        for matrix, columns in zip(self.matrices, self._columns, strict=True):
            places = np.arange(width) if columns is None else columns
            if matrix.density is None:
                counts += matrix.grid.shape[0]
            else:
                counts += matrix.entries(1).at(places + 1) - matrix.entries(1).at(places)
        return Entries(np.arange(width + 1.0), np.append(0, counts.cumsum()))

    def measured(self) -> "StackedStorage":
        measured = self._with(*(matrix.measured() for matrix in self.matrices))
        measured._measure()
        return measured

    def connect(self, threads: int) -> "StackedStorage":
        return self._with(*(matrix.connect(threads) for matrix in self.matrices))

    def _with(self, *matrices: Any) -> "StackedStorage":
        other = copy.copy(self)
        other.matrices = list(matrices)
        return other

    def _visits(self, box: Box) -> list[_Visit]:
        found = []
        for number, rows, target in spanned(self._starts, box[0]):
            if (columns := self._columns[number]) is None:
                found.append(_Visit(number, target, [(rows, box[1])], [None], None))
                continue
            # Scattered columns may touch every chunk, so each is thinned as it is read.
            wanted, grid = columns[box[1]], self.matrices[number].grid
            starts = grid.starts[1] if grid.steps[1] > 1 else [0]
            chunks = np.searchsorted(starts, wanted, "right")
            takes = [wanted[chunks == chunk] for chunk in np.unique(chunks)]
            edges = [*starts, grid.shape[1]]
            spans = [slice(edges[chunk - 1], edges[chunk]) for chunk in np.unique(chunks)]
            found.append(
                _Visit(
                    number,
                    target,
                    [(rows, span) for span in spans],
                    [take - span.start for take, span in zip(takes, spans, strict=True)],
                    np.argsort(np.argsort(chunks, kind="stable")) if len(spans) > 1 else None,
                )
            )
        return found

    def read(self, box: Box, scratch: Scratch) -> Matrix:
        visits = self._visits(box)
        if len(visits) == 1:
            return self._read(visits[0], scratch)
        if self.density is not None:
            from scipy.sparse import vstack

            return vstack([self._read(visit, Scratch()) for visit in visits], format="csr")
        out = scratch.array("stacked", box_shape(box), self.dtype)
        for visit in visits:
            out[visit.target] = self._read(visit, scratch)
        return out

    def _read(self, visit: _Visit, scratch: Scratch) -> Matrix:
        pieces = []
        for box, take in zip(visit.boxes, visit.takes, strict=True):
            piece = self.matrices[visit.number].read(box, scratch)
            pieces.append(piece if take is None else _taken(piece, take))
        block = pieces[0] if visit.order is None else _taken(_beside(pieces), visit.order)
        if self.density is not None and not is_sparse(block):
            from scipy.sparse import csr_array

            block = csr_array(block)
        return block.astype(self.dtype, copy=False)

    def stage(self, tasks: Sequence[Sequence[Box]]) -> tuple[Graph, list[GraphNode]]:
        wanted: list[list[list[Box]]] = [[[] for _ in tasks] for _ in self.matrices]
        for task, boxes in enumerate(tasks):
            for visit in (visit for box in boxes for visit in self._visits(box)):
                wanted[visit.number][task] += visit.boxes
        graph: dict[Any, Any] = {}
        nodes = []
        for matrix, own in zip(self.matrices, wanted, strict=True):
            shared, staged = matrix.stage(own)
            graph.update(shared)
            unread = DataNode(None, _Unread(matrix))
            nodes.append(
                [node if boxes else unread for node, boxes in zip(staged, own, strict=True)]
            )
        bare = self._with(*[None] * len(self.matrices))
        return graph, [Task(None, bare._with, *row) for row in zip(*nodes, strict=True)]

    def stamps(self, axis: int, length: int) -> Stamps:
        """Whole matrices may be appended."""
        count = bisect_left(self._starts, length) if axis == 0 else None
        found = [matrix.stamps(0, matrix.grid.shape[0]) for matrix in self.matrices[:count]]
        if any(stamps.of_rest is None for stamps in found):
            return Stamps(0, "", None)
        return Stamps(length, digest([(one.of_settled, one.of_rest) for one in found]), "")

    def fingerprint(self) -> str:
        return digest([[matrix.fingerprint() for matrix in self.matrices], self._columns])


class _Unread(Storage):
    """Stands for a matrix of which a task reads nothing, so that none of it is shipped."""

    def __init__(self, matrix: Storage) -> None:
        self.grid = matrix.grid

    def read(self, box: Box, scratch: Scratch) -> Matrix:
        raise LookupError(f"The box {box} was not staged.")

    def fingerprint(self) -> str:
        return ""


def _taken(block: Matrix, columns: Index) -> Matrix:
    return block[:, columns] if is_sparse(block) else np.take(block, columns, axis=1)


def _beside(pieces: list[Matrix]) -> Matrix:
    if not is_sparse(pieces[0]):
        return np.hstack(pieces)
    from scipy.sparse import hstack

    return hstack(pieces, format="csr")
