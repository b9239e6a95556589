"""Reads numeric columns of Parquet files, one file after the other, as one matrix."""

import copy
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca._util.packing import digest
from dask_spca._util.scratch import Scratch
from dask_spca.table.grid import Box, Grid, box_shape, spanned
from dask_spca.table.parquet_files import ParquetFiles
from dask_spca.table.stamps import Stamps, stamps_of_files
from dask_spca.table.storage import REQUEST_BYTES, Storage

# A row group can only be decoded from its start, so only a huge one is read in pieces.
_MOST_ROWS = 2**22
_BATCH_ROWS = 2**16


def numbers(column: Any) -> Array:
    """An Arrow column, with NaN for nulls."""
    import pyarrow

    if not (pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)):
        column = column.cast(pyarrow.float64())
    return np.asarray(column.to_numpy(zero_copy_only=False))


class ParquetStorage(Storage):
    """A chunk is one column of one row group."""

    def __init__(
        self,
        files: ParquetFiles,
        row_groups: Sequence[Sequence[int]],
        names: Sequence[str],
        dtype: np.dtype[Any],
    ) -> None:
        """`row_groups` has their lengths, by file."""
        self.files, self.names, self.dtype = files, names, dtype
        self.remote = not files.local
        self._group_starts = [[0, *accumulate(lengths)] for lengths in row_groups]
        self._file_starts = [0, *accumulate(starts[-1] for starts in self._group_starts)]
        pieces = [
            min(_MOST_ROWS, length - at)
            for lengths in row_groups
            for length in lengths
            for at in range(0, length, _MOST_ROWS)
        ]
        self.grid = Grid.of((sum(pieces), len(names)), (pieces, 1))
        self._threads = 1
        self._footer: tuple[int, Any] = (-1, None)  # of the file read last

    def connect(self, threads: int) -> "ParquetStorage":
        connected = copy.copy(self)
        connected._threads = threads
        return connected

    def read(self, box: Box, scratch: Scratch) -> Array:
        rows, columns = box
        out = scratch.array("stored", box_shape(box)[::-1], self.dtype)
        for number, own, target in spanned(self._file_starts, rows):
            with self._opened(number) as file:
                self._read_file(file, number, own, self.names[columns], out[:, target])
        return out.T

    def _read_file(
        self, file: Any, number: int, rows: slice, names: Sequence[str], out: Array
    ) -> None:
        """A few columns at a time, since pyarrow holds their whole row groups meanwhile."""
        starts = self._group_starts[number]
        groups = [group for group, _, _ in spanned(starts, rows)]
        length = starts[groups[-1] + 1] - starts[groups[0]]
        width = max(1, REQUEST_BYTES // (2 * length * self.dtype.itemsize))
        for first in range(0, len(names), width):
            some, at = names[first : first + width], starts[groups[0]]
            for batch in file.iter_batches(_BATCH_ROWS, groups, some, self._threads > 1):
                start, stop = max(at, rows.start), min(at + len(batch), rows.stop)
                if start < stop:
                    wanted = batch.slice(start - at, stop - start)
                    target = out[first : first + width, start - rows.start : stop - rows.start]
                    for row, name in zip(target, some, strict=True):
                        row[:] = numbers(wanted.column(name))
                if (at := at + len(batch)) >= rows.stop:
                    break
            if at < rows.stop:
                raise EOFError("it has fewer rows than its footer says")

    @contextmanager
    def _opened(self, number: int) -> Iterator[Any]:
        last, footer = self._footer
        with self.files.opened(number, footer if last == number else None) as file:
            self._footer = (number, file.metadata)
            yield file

    def stamps(self, axis: int, length: int) -> Stamps:
        count = bisect_left(self._file_starts, length) if axis == 0 else None
        files = replace(self.files, paths=self.files.paths[:count])
        if files.local:
            return stamps_of_files(files.paths, length)
        return Stamps(length, digest(files.fingerprints()), "")

    def fingerprint(self) -> str:
        return digest([self.files.fingerprints(), list(self.names)])
