"""Reads a CSR or CSC matrix that is stored as three arrays, as AnnData files hold it."""

import copy
import math

from dask_spca._util.arrays import Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.table.entries import PIECE, Entries
from dask_spca.table.file_storage import naming_damage
from dask_spca.table.grid import Box, Grid
from dask_spca.table.stamps import Stamps, as_rest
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
        per_chunk = min(_ENTRIES_PER_CHUNK, 8 * arrays[0].grid.largest)
        length, pointers = shape[self.major], arrays[2].connect(1)
        along = Entries.of_pointers(length, lambda span: pointers.read((span,), Scratch()))
        self._entries = {self.major: along}
        # A line counts as a few entries, since a pass holds something for each.
        cuts = Entries(along.marks, along.before + 4 * along.marks).cuts(0, per_chunk)
        starts = list(Grid.of(shape, shape).starts)
        starts[self.major] = tuple(cuts.tolist()) if length else ()
        self.grid = Grid(shape, tuple(starts))
        stored = sum(array.grid.largest * array.dtype.itemsize for array in arrays[:2])
        # Stored chunks are decoded whole. Part of a line comes from a chunk of whole lines.
        self.reading_bytes = 2 * stored + 3 * min(per_chunk, entries) * self.entry_bytes

    def entries(self, axis: int) -> Entries:
        if axis not in self._entries:
            indices = self.arrays[1].connect(1)
            pieces = (indices.read(box, Scratch()) for box in indices.grid.joined(PIECE))
            self._entries[axis] = Entries.of_indices(self.grid.shape[axis], pieces)
        return self._entries[axis]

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
            spans = [span for (span,) in self.grid.along([self.major]).divide((lines,), 1)]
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
        with naming_damage(getattr(data, "path", None) or getattr(data, "location", "the matrix")):
            block = csr_array((values, positions, pointers), shape=shape)
            block.check_format()  # SciPy's kernels trust the indices blindly
        return block

    def stamps(self, axis: int, length: int) -> Stamps:
        return Stamps(0, "", as_rest(array.stamps(0, *array.grid.shape) for array in self.arrays))

    def fingerprint(self) -> str:
        return "".join(array.fingerprint() for array in self.arrays)
