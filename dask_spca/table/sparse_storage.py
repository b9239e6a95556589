"""Reads a CSR or CSC matrix that is stored as three arrays, as AnnData files hold it."""

import copy
import math

from dask_spca._util.arrays import Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.table.grid import Box, Grid
from dask_spca.table.storage import Storage

_ENTRIES_PER_CHUNK = 2**22  # a read of this many spans enough stored chunks to waste little


class CompressedStorage(Storage):
    def __init__(self, arrays: list[Storage], shape: tuple[int, int], by_rows: bool) -> None:
        self.arrays = arrays  # data, indices, indptr
        self.major = 0 if by_rows else 1
        self.dtype = arrays[0].dtype
        self.remote = arrays[0].remote
        (entries,) = arrays[0].grid.shape
        self.density = entries / max(math.prod(shape), 1)
        chunks = list(shape)
        per_chunk = min(_ENTRIES_PER_CHUNK, 8 * arrays[0].grid.largest)
        chunks[self.major] = max(1, per_chunk * shape[self.major] // max(entries, 1))
        self.grid = Grid.of(shape, chunks)

    def connect(self, threads: int) -> "CompressedStorage":
        connected = copy.copy(self)
        connected.arrays = [array.connect(threads) for array in self.arrays]
        return connected

    def read(self, box: Box, scratch: Scratch) -> Matrix:
        from scipy.sparse import vstack

        lines, across = box[self.major], box[1 - self.major]
        if across == slice(0, self.grid.shape[1 - self.major]):
            block = self._lines(lines)
        else:  # a chunk at a time, since most of each is thrown away
            step = self.grid.steps[self.major]
            spans = [
                slice(at, min(at + step, lines.stop)) for at in range(lines.start, lines.stop, step)
            ]
            block = vstack([self._lines(span)[:, across] for span in spans], format="csr")
        return block.T.tocsr() if self.major else block

    def _lines(self, lines: slice) -> Matrix:
        from scipy.sparse import csr_array

        data, indices, indptr = self.arrays
        pointers = indptr.read((slice(lines.start, lines.stop + 1),), Scratch())
        entries = (slice(int(pointers[0]), int(pointers[-1])),)
        values, positions = data.read(entries, Scratch()), indices.read(entries, Scratch())
        pointers = pointers - pointers[0]
        if pointers[-1] < 2**31:  # SciPy would widen the positions to match wider pointers
            pointers = pointers.astype("int32")
        shape = (lines.stop - lines.start, self.grid.shape[1 - self.major])
        block = csr_array((values, positions, pointers), shape=shape)
        block.check_format()  # SciPy's kernels trust the indices blindly
        return block

    def fingerprint(self) -> str:
        return "".join(array.fingerprint() for array in self.arrays)
