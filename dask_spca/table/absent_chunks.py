"""Tells a zarr chunk of zeros, which zarr does not store, from one that was lost or never written.

Both read as zeros. Only a chunk that does so is looked into, so other data pays nothing.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import SuffixByteRequest

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.table.decoding import Decoding
from dask_spca.table.grid import Box, overlap, within
from dask_spca.table.remote import IN_FLIGHT, fetch
from dask_spca.table.zarr_storage import ZarrStorage

type Chunk = tuple[int, ...]

_BROKEN_MATRIX = "so the sparse matrix is broken. Write or copy the store again."


class ZeroFilledZarr(ZarrStorage):
    """An array whose absent chunks read as zeros."""

    def zero_chunks(self, box: Box, values: Array, zero: float = 0) -> Iterator[tuple[Chunk, Box]]:
        """The chunks of which a box shows only zeros, and where they lie in it."""
        if not values.size:
            return
        first = next(self.grid.touching(box))
        corners = [
            [
                0,
                *(
                    at - span.start
                    for at in starts[i + 1 : i + span.stop - span.start]
                    if at < span.stop
                ),
            ]
            for starts, i, span in zip(self.grid.starts, first, box, strict=True)
        ]
        for steps in np.argwhere(values[np.ix_(*corners)] == zero).tolist():
            chunk = tuple(i + step for i, step in zip(first, steps, strict=True))
            place = within(overlap(self.grid.box(chunk), box), box)
            if (values[place][0] == zero).all() and (values[place] == zero).all():
                yield chunk, place

    def stored(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Those of the chunks that exist."""
        pending = iter(chunks)
        if self.folder and self._fast is not None:  # tensorstore also sees into shards
            for chunk in pending:
                found = self._fast[self.grid.box(chunk)].storage_statistics(query_not_stored=True)
                if not found.result().not_stored:
                    yield chunk
        while batch := list(islice(pending, IN_FLIGHT)):
            tails: dict[str, bytes | None] = {}
            keys = list(map(self._key, batch))
            fetch(self.array.store_path, set(keys), tails.__setitem__, SuffixByteRequest(1))
            yield from (chunk for chunk, key in zip(batch, keys, strict=True) if tails[key])

    def is_absent(self, chunk: Chunk) -> bool:
        return not list(self.stored([chunk]))

    def absence(self, chunk: Chunk, sequel: str) -> InputError:
        what = "The chunk" if self.grid == self._files else "A chunk of the shard"
        return InputError(f"{what} {self.location}/{self._key(chunk)} is absent, {sequel}")

    def _key(self, chunk: Chunk) -> str:
        file = next(self._files.touching(self.grid.box(chunk)))
        return self.array.metadata.encode_chunk_key(file)


class ZeroFilledVariable(ZeroFilledZarr):
    """Where zeros are out of place, an absent chunk is missing if packed, and else an error."""

    def __init__(
        self, array: zarr.Array[Any], sample_axes: tuple[int, ...], decoding: Decoding, remedy: str
    ) -> None:
        super().__init__(array)
        self._sample_axes, self._unsigned, self._remedy = sample_axes, decoding.unsigned, remedy
        self._packed = (decoding.scale, decoding.offset) != (1, 0)
        self._zeros_fit: dict[Chunk, bool] = {}  # by column of chunks; a process's tasks share it

    def read(self, box: Box, scratch: Scratch) -> Array:
        values, unwritten = super().read(box, scratch), None
        for chunk, place in self.zero_chunks(box, values):
            if self._zeros_fit_beside(chunk):
                if self._packed:
                    self._require_last_samples(chunk)
            elif self.is_absent(chunk):
                if not self._packed:
                    raise self._refusal(chunk, "in features that are never zero elsewhere")
                unwritten = np.zeros(values.shape, bool) if unwritten is None else unwritten
                unwritten[place] = True
        return values if unwritten is None else np.ma.MaskedArray(values, unwritten)

    def require_written(self, box: Box, values: Array, zero: float) -> None:
        """For values that another reader gave, which cannot be marked as missing afterwards."""
        for chunk, _ in self.zero_chunks(box, values, values.dtype.type(zero)):
            if np.ma.is_masked(self.read(self.grid.box(chunk), Scratch())):
                raise self._refusal(chunk, "in features that are never zero elsewhere")

    def _zeros_fit_beside(self, chunk: Chunk) -> bool:
        column = tuple(i for axis, i in enumerate(chunk) if axis not in self._sample_axes)
        if column not in self._zeros_fit:
            self._zeros_fit[column] = self._has_zeros(self._line(chunk, self._sample_axes))
        return self._zeros_fit[column]

    def _has_zeros(self, column: Iterable[Chunk]) -> bool:
        """Whether every feature is zero in some stored sample. Of counts, most will do."""
        zero: Any = None
        other: Any = False
        are_counts = True
        for chunk in self.stored(column):
            values = super().read(self.grid.box(chunk), Scratch())
            signed = not self._unsigned and bool((values < 0).any())
            if signed and self._packed:  # zero is no floor, as it is for rain
                return False
            are_counts &= not signed and (values.dtype.kind != "f" or not (values % 1 > 0).any())
            here = (values == 0).any(self._sample_axes)
            zero = here if zero is None else zero | here
            other = other | ((values > 0) | (values < 0)).any(self._sample_axes)
            never = np.count_nonzero(other & ~zero)
            if not never or (are_counts and 2 * never < np.count_nonzero(other)):
                return True
        return zero is None

    def _require_last_samples(self, chunk: Chunk) -> None:
        """A packed store that ends in nothing may be half written, or end in a dry spell."""
        axis = self._sample_axes[0]
        others = tuple(other for other in range(len(chunk)) if other != axis)
        is_last = chunk[axis] == self.grid.counts[axis] - 1
        if is_last and next(self.stored(self._line(chunk, others)), None) is None:
            raise self._refusal(chunk, "like all chunks of the last samples")

    def _line(self, chunk: Chunk, axes: tuple[int, ...]) -> Iterator[Chunk]:
        """The chunks that differ from one only along some axes."""
        counts = self.grid.counts
        return product(*(range(counts[a]) if a in axes else [i] for a, i in enumerate(chunk)))

    def _refusal(self, chunk: Chunk, where: str) -> InputError:
        return self.absence(
            chunk,
            f"and would read as zeros {where}. Finish writing or copying the store. If the zeros "
            f"are data, pass {self._remedy}.",
        )


class SparseIndices(ZeroFilledZarr):
    """Zeros in place of a sparse matrix's indices would pile entries into its first column."""

    def __init__(self, array: zarr.Array[Any], indptr: zarr.Array[Any]) -> None:
        super().__init__(array)
        self._indptr = indptr

    def read(self, box: Box, scratch: Scratch) -> Array:
        values = super().read(box, scratch)
        for chunk, _ in self.zero_chunks(box, values):
            if self.is_absent(chunk):
                (span,) = self.grid.box(chunk)
                # Only rows with one entry there could really have it in the first column.
                if (np.diff(np.clip(self._indptr[:], span.start, span.stop)) > 1).any():
                    raise self.absence(chunk, _BROKEN_MATRIX)
        return values


class SparsePointers(ZeroFilledZarr):
    """Only the pointers of empty rows at the start of a sparse matrix are zeros."""

    def __init__(self, array: zarr.Array[Any], entries: int, width: int) -> None:
        super().__init__(array)
        self._entries, self._width = entries, width

    def read(self, box: Box, scratch: Scratch) -> Array:
        values = super().read(box, scratch)
        for chunk, _ in self.zero_chunks(box, values):
            if self.is_absent(chunk):
                lengths = np.diff(np.asarray(self.array[:], np.int64))
                if (
                    lengths.sum() != self._entries
                    or ((lengths < 0) | (lengths > self._width)).any()
                ):
                    raise self.absence(chunk, _BROKEN_MATRIX)
        return values
