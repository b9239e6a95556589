"""What every kind of stored array offers, and the simplest kind: one already in memory."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dask.task_spec import DataNode, GraphNode
from dask.typing import Key

from dask_spca._util.arrays import Array, Matrix, read_only
from dask_spca._util.scratch import Scratch
from dask_spca.table.entries import PIECE, Entries
from dask_spca.table.grid import Box, Grid, within
from dask_spca.table.stamps import NO_STAMPS, Stamps, stamps_of_files

type Graph = Mapping[Key, Any]

REQUEST_BYTES = 2**25  # of chunks being decoded at a time by one task, unless they are larger


class Storage(ABC):
    """An n-dimensional array that tasks read box by box."""

    grid: Grid  # the stored chunks
    dtype: np.dtype[Any]
    density: float | None = None  # the share of stored entries if sparse
    resident = False  # in this process's memory, so that reading is free
    computed = False  # the output of a dask graph
    quick = False  # reading it again costs no more than filling fresh memory with it
    remote = False  # reads wait on a network
    reading_bytes = 0.0  # what a read holds besides copies of its own block and chunks

    @abstractmethod
    def read(self, box: Box, scratch: Scratch) -> Matrix:
        """The values in a box. The caller may overwrite them unless they are read-only."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the array is seen to have been rewritten."""

    def stamps(self, axis: int, length: int) -> Stamps:
        """Of the files that hold the first `length` steps of an axis."""
        return NO_STAMPS

    def prefix_fingerprint(self, axis: int, length: int) -> str:
        """The same for the first `length` steps of an axis, where that can be had cheaply."""
        return ""

    def connect(self, threads: int) -> "Storage":
        """Called at the start of a task: the same array, ready to read on so many threads."""
        return self

    def stage(self, tasks: Sequence[Sequence[Box]]) -> tuple[Graph, list[GraphNode]]:
        """For each task, which will read the given boxes, a node that yields its storage.

        The graph holds whatever those nodes refer to.
        """
        return {}, [DataNode(None, self)] * len(tasks)

    @property
    def unchunked(self) -> bool:
        """Whether `grid` is only a convenience, and any box costs what it holds."""
        return self.grid.largest == 1

    @property
    def cell_bytes(self) -> float:
        """Decoded bytes per cell; a sparse entry also has an index."""
        return self.dtype.itemsize if self.density is None else self.density * self.entry_bytes

    @property
    def entry_bytes(self) -> int:
        return self.dtype.itemsize + 4

    def entries(self, axis: int) -> Entries:
        """Of a sparse matrix."""
        return Entries.even(self.grid.shape[axis], (self.density or 0) * self.grid.shape[1 - axis])

    def measured(self) -> "Storage":
        """The same array with its real `density`, where only reading some of it can tell."""
        return self


def is_sparse(values: Any) -> bool:
    # Duck typing spares dense work the import of scipy.sparse.
    return hasattr(values, "tocsr") and hasattr(values, "nnz")


def _read_only_alias(values: Array) -> Array:
    """The same memory, but not as a view: SciPy copies one that is much shorter than its base."""
    return np.frombuffer(np.ascontiguousarray(values).data.toreadonly(), values.dtype)


class InMemory(Storage):
    """A NumPy array, memory-mapped or not, or a CSR array."""

    resident = True

    def __init__(self, values: Matrix, bounds: Box | None = None) -> None:
        self.values = values
        self.dtype = values.dtype
        self._bounds = bounds or tuple(slice(0, size) for size in values.shape)
        self.grid = Grid.of(values.shape, (1,) * values.ndim)
        if is_sparse(values):
            self.density = values.nnz / max(math.prod(values.shape), 1)
            self.grid = Grid.of(values.shape, (1, values.shape[1]))

    def read(self, box: Box, scratch: Scratch) -> Matrix:
        local = within(box, self._bounds)
        if self.density is None:
            return read_only(self.values[local])
        rows, columns = local
        first, last = self.values.indptr[[rows.start, rows.stop]]
        arrays = (
            _read_only_alias(self.values.data[first:last]),
            _read_only_alias(self.values.indices[first:last]),
            self.values.indptr[rows.start : rows.stop + 1] - first,
        )
        block = type(self.values)(arrays, shape=(rows.stop - rows.start, self.values.shape[1]))
        return block if columns == slice(0, block.shape[1]) else block[:, columns]

    def entries(self, axis: int) -> Entries:
        length, indices = self.values.shape[axis], self.values.indices
        if axis == 0:
            return Entries.of_pointers(length, self.values.indptr.__getitem__)
        return Entries.of_indices(length, np.split(indices, range(PIECE, len(indices), PIECE)))

    def stage(self, tasks: Sequence[Sequence[Box]]) -> tuple[Graph, list[GraphNode]]:
        # Each task carries a view of its own share, which is all that a cluster has to ship.
        return {}, [DataNode(None, self._share(boxes)) for boxes in tasks]

    def _share(self, boxes: Sequence[Box]) -> Storage:
        if not boxes:
            return self
        bounds = tuple(
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*boxes, strict=True)
        )
        share = InMemory(self.read(bounds, Scratch()), bounds)
        share.grid = self.grid  # rows are still numbered within the whole
        return share

    def stamps(self, axis: int, length: int) -> Stamps:
        mapped = getattr(self.values, "filename", None)
        return stamps_of_files([mapped] if mapped else [], length)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for box in self.grid.joined(2**22):
            block = self.read(box, Scratch())
            for array in (
                (block.data, block.indices, block.indptr) if is_sparse(block) else (block,)
            ):
                digest.update(array.tobytes())
        return digest.hexdigest()
