"""The bytes that a table's blocks take. Sparse ones are weighed by their real entries."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dask_spca.table import Grid, InMemory, Table
from dask_spca.table.entries import Entries
from dask_spca.table.storage import REQUEST_BYTES

_LARGEST_RETAINED = 2**25  # malloc keeps smaller buffers for each thread that decoded into one
_SPARSE_COPIES = 8  # of a block, most of them with 64-bit indices and values


def density(table: Table) -> float | None:
    densities = [storage.density for storage in table.storages]
    return None if None in densities else max(share or 0.0 for share in densities)


def cell_bytes(table: Table) -> float:
    return max(1e-9, *(storage.cell_bytes for storage in table.storages))


def stored_bytes(table: Table) -> float:
    """The decoded size of the chunks that a pass touches."""
    return table.rows_read * table.width_read * cell_bytes(table)


def block_bytes(table: Table, cells: float, threads: int) -> float:
    """Memory for reading so many cells: the block, its converted copies, and chunks in flight."""
    size = cells * cell_bytes(table)
    storages = table.storages
    size *= 1 + (table.kept is not None)  # the chosen rows are copied out
    prefetched = 1 + any(storage.remote for storage in storages)
    if density(table) is not None:
        return (_SPARSE_COPIES + prefetched - 1) * size + sum(s.reading_bytes for s in storages)
    stored = 0 if all(storage.resident for storage in storages) else size
    converted = (
        cells * (table.dtype.itemsize + 1) * any(part.decoding.masks for part in table.parts)
    )
    gathered = cells * table.dtype.itemsize * ((len(storages) > 1) + (table.selected is not None))
    chunk = max(storage.grid.largest * storage.cell_bytes for storage in storages)
    lanes = min(threads, math.ceil(size / max(chunk, 1)))
    in_flight = max(min(stored, REQUEST_BYTES), chunk * lanes)
    copies = 4 if any(storage.computed for storage in storages) else 2
    retained = max(3 * chunk * threads, in_flight) if stored and chunk <= _LARGEST_RETAINED else 0
    if all(storage.quick for storage in storages):  # each lane decodes one chunk at a time
        in_flight, retained = chunk * lanes, 2 * chunk * lanes * (lanes > 1)
    reading = sum(storage.reading_bytes for storage in storages)
    return prefetched * (stored + converted + gathered + copies * in_flight) + retained + reading


@dataclass(frozen=True)
class Blocks:
    """Cuts a table into blocks. Sizes are in cells that are as full as the table on average."""

    table: Table
    row_bytes: float  # what a pass holds for each row of a block

    @cached_property
    def sparse(self) -> bool:
        return density(self.table) is not None and self.table.n_rows > 0

    def of_rows(self, cells: int, slabs: bool) -> Grid:
        """Blocks of about so many cells. Only `slabs` cut chunks."""
        table, stored = self.table, self.table.samples
        rows = max(1, cells // table.width_read)
        if not self.sparse:
            return stored.joined(rows).cut(rows) if slabs else stored.joined(rows)
        starts = stored.starts[0]
        # Nothing says how full each chunk of a dask array is, so they come one at a time.
        if not slabs and (len(starts) == 1 or any(s.computed for s in table.storages)):
            return stored
        cuts = self._weights.cuts(starts[0], cells * self.bytes_per_cell)
        if not slabs and stored.largest > 1:
            cuts = np.unique(np.take(starts, np.searchsorted(starts, cuts, "right") - 1))
        return Grid(stored.shape, (tuple(cuts.tolist()),))

    @cached_property
    def bytes_per_cell(self) -> float:
        """With a share of the rows' own bytes, which are not copied as sparse entries are."""
        rows = self.row_bytes / self.table.width_read
        size = cell_bytes(self.table)
        return size + rows / _SPARSE_COPIES if self.sparse else max(size, rows)

    def cells_in(self, samples: Grid) -> int:
        """Of the heaviest of these blocks of rows."""
        if not self.sparse or len(samples) == 1:
            return max(samples.largest, 1) * self.table.width_read
        if samples.largest == 1:  # too many to list, and never the best choice
            return self.table.width_read
        return math.ceil(self._weights.heaviest(samples) / self.bytes_per_cell)

    def cells_in_band(self, samples: Grid, width: int) -> int:
        """Of the heaviest of these blocks of rows, when cut into bands of whole chunks."""
        cells = []
        for part in self.table.parts:
            bands, storage = part.features.joined(width), part.storage
            if not self.sparse:
                cells.append(samples.largest * min(bands.largest, self.table.width_read))
            elif len(bands) == 1 or len(samples) > 1:
                cells.append(self.cells_in(samples) * bands.largest // bands.shape[0])
            else:
                entries = storage.entries(part.feature_axes[0]).heaviest(bands)
                cells.append(math.ceil(entries * storage.entry_bytes / cell_bytes(self.table)))
        return max(1, *cells)

    def memory(self, samples: Grid, cells: int, threads: int) -> float:
        """Of one task, whose heaviest block has so many cells."""
        if self.sparse:
            cells = math.ceil(cells * self.bytes_per_cell / cell_bytes(self.table))
            return block_bytes(self.table, cells, threads)
        return block_bytes(self.table, cells, threads) + samples.largest * self.row_bytes

    @cached_property
    def _weights(self) -> Entries:
        """The bytes along the rows."""
        parts = self.table.parts
        found = [part.storage.entries(part.sample_axes[0]) for part in parts]
        marks = max((entries.marks for entries in found), key=len)
        sizes = (
            e.at(marks) * part.storage.entry_bytes for e, part in zip(found, parts, strict=True)
        )
        return Entries(marks, sum(sizes, marks * self.row_bytes / _SPARSE_COPIES))


def as_if_loaded(table: Table) -> Table:
    """A stand-in, for planning, of the table that holds this one's values in memory."""
    if all(storage.resident for storage in table.storages):
        return table
    return Table.of(_Loaded(table), table.dtype)


class _Loaded(InMemory):
    def __init__(self, table: Table) -> None:
        super().__init__(np.broadcast_to(np.zeros(1, table.dtype), (table.n_rows, table.n_columns)))
        self._table = table
        if density(table) is not None:
            self.density = stored_bytes(table) / self.entry_bytes / max(self.values.size, 1)
            self.grid = Grid.of(self.values.shape, (1, table.n_columns))

    def entries(self, axis: int) -> Entries:
        weights = Blocks(self._table, 0)._weights
        rows, sizes = weights.marks, np.diff(weights.before)
        if self._table.kept is not None:
            rows = np.searchsorted(self._table.sample_numbers, weights.marks).astype(float)
            sizes *= np.diff(rows) / np.diff(weights.marks)
        return Entries(rows, np.append(0, sizes.cumsum()) / self.entry_bytes)
