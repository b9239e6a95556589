"""Reads any rows and columns of one or more arrays as a matrix, with no rechunking."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task

from dask_spca._util.arrays import Floats, Index, Mask, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.table.decoding import Decoding
from dask_spca.table.grid import Box, Grid, box_shape, flat_positions, shared_grid
from dask_spca.table.storage import REQUEST_BYTES, Graph, Storage, is_sparse

_LEAST_READ = 2**20  # bytes; asking a file for less takes as long


@dataclass(frozen=True)
class Part:
    """One variable: an array whose axes are shared out between samples and features."""

    storage: Storage
    sample_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]
    decoding: Decoding

    @property
    def features(self) -> Grid:
        return self.storage.grid.along(self.feature_axes)

    @property
    def chunks(self) -> Grid:
        """Features that are read together even if only some are wanted."""
        return self.features.whole() if self.storage.resident else self.features

    def box(self, samples: Box, features: Box) -> Box:
        spans = dict(zip(self.sample_axes + self.feature_axes, samples + features, strict=True))
        return tuple(spans[axis] for axis in range(len(spans)))

    def read(self, samples: Box, features: Box, scratch: Scratch) -> Matrix:
        block = self.storage.read(self.box(samples, features), scratch)
        if is_sparse(block):
            return block if self.sample_axes == (0,) else block.T.tocsr()
        shape = math.prod(box_shape(samples)), math.prod(box_shape(features))
        return block.transpose(self.sample_axes + self.feature_axes).reshape(shape)


@dataclass(frozen=True)
class Tile:
    """A box of one part's features, which of its cells are wanted, and where they go in a band."""

    part: int
    box: Box
    take: Index | None
    target: Index | slice


@dataclass(frozen=True)
class Band:
    """Some columns of a table, in increasing order, and the tiles that hold them."""

    columns: Index | range
    tiles: tuple[Tile, ...]

    @property
    def width_read(self) -> int:
        return sum(math.prod(box_shape(tile.box)) for tile in self.tiles)


type Region = tuple[Box, Band]


@dataclass(frozen=True)
class Table:
    """Parts side by side. Its columns are the `selected` features, or all of them."""

    parts: tuple[Part, ...]
    dtype: np.dtype[Any]  # in which blocks are multiplied
    selected: Index | None = None
    first_sample: int = 0  # along the leading sample axis; earlier ones are not read
    kept: Mask | None = None  # the stored samples, in C order, that are its rows; else all

    @cached_property
    def samples(self) -> Grid:
        """Rows of chunks."""
        grids = [part.storage.grid.along(part.sample_axes) for part in self.parts]
        return shared_grid(grids).after(self.first_sample)

    @property
    def _skipped(self) -> int:
        return self.first_sample * math.prod(self.samples.shape[1:])

    @cached_property
    def n_rows(self) -> int:
        if self.kept is None:
            return math.prod(self.samples.shape) - self._skipped
        return int(np.count_nonzero(self.kept[self._skipped :]))

    @cached_property
    def sample_numbers(self) -> Index:
        """Where each row lies among the stored samples."""
        if self.kept is None:
            return np.arange(self._skipped, self._skipped + self.n_rows)
        return np.flatnonzero(self.kept[self._skipped :]) + self._skipped

    @cached_property
    def rows_read(self) -> int:
        """The samples decoded in a pass, wanted or not."""
        if self.kept is None or not self.n_rows:
            return self.n_rows
        (whole,) = self.samples.whole()
        boxes = self._row_chunks.cover(self.sample_numbers, whole)
        return sum(math.prod(box_shape(box)) for box, _, _ in boxes)

    @property
    def _row_chunks(self) -> Grid:
        """Rows that are read together even if only some are wanted."""
        if all(storage.resident for storage in self.storages):
            return self.samples.whole()
        if all(storage.unchunked for storage in self.storages):
            return self.samples.joined(int(_LEAST_READ // self._row_bytes(self.width_read)))
        return self.samples

    def _row_bytes(self, width: int) -> float:
        return max(1.0, width * max(storage.cell_bytes for storage in self.storages))

    def rows_in(self, samples: Box) -> Index:
        """The numbers of the rows in a box of stored samples."""
        stored = flat_positions(samples, self.samples.shape)
        if self.kept is None:
            return stored - self._skipped
        return np.searchsorted(self.sample_numbers, stored[self.kept[stored]])

    def holding_rows(self, boxes: Grid) -> Sequence[int]:
        """The numbers of the boxes of samples that have any row."""
        if self.kept is None:
            return range(len(boxes))
        kept = self.kept.reshape(boxes.shape)
        return [number for number, box in enumerate(boxes) if kept[box].any()]

    @property
    def needs_whole_rows(self) -> bool:
        """Whether any column's values depend on all the others."""
        return False

    @property
    def n_columns(self) -> int:
        return int(self._ends[-1]) if self.selected is None else len(self.selected)

    @cached_property
    def width_read(self) -> int:
        """The values decoded per sample, wanted or not."""
        return max(1, self.band().width_read)

    @property
    def storages(self) -> list[Storage]:
        return [part.storage for part in self.parts]

    @property
    def _ends(self) -> Index:
        return np.cumsum([0] + [math.prod(part.features.shape) for part in self.parts])

    def features_of(self, columns: Index) -> Index:
        return columns if self.selected is None else self.selected[columns]

    def packing(self) -> tuple[Floats, Floats]:
        """Each column's scale and offset."""
        pairs = np.array([(part.decoding.scale, part.decoding.offset) for part in self.parts])
        scale, offset = np.repeat(pairs.T, np.diff(self._ends), axis=1)
        return (
            (scale, offset)
            if self.selected is None
            else (scale[self.selected], offset[self.selected])
        )

    def band(self, columns: Index | None = None) -> Band:
        """How to read the given columns, or all, touching only the chunks that hold them."""
        ends = self._ends
        if columns is None and self.selected is None:
            tiles = [
                Tile(
                    i,
                    tuple(slice(0, n) for n in part.features.shape),
                    None,
                    slice(*ends[i : i + 2]),
                )
                for i, part in enumerate(self.parts)
            ]
            return Band(range(self.n_columns), tuple(tiles))
        columns = np.arange(self.n_columns) if columns is None else columns
        features = self.features_of(columns)
        cuts = np.searchsorted(features, ends)
        tiles = [
            Tile(i, box, take, wanted + cuts[i])
            for i, part in enumerate(self.parts)
            for box, take, wanted in part.chunks.cover(features[cuts[i] : cuts[i + 1]] - ends[i])
        ]
        return Band(columns, tuple(tiles))

    def bands(self, width: int, columns: Index | None = None) -> list[Band]:
        """The given columns, or all, in bands of whole chunks that are about `width` wide."""
        columns = np.arange(self.n_columns) if columns is None else columns
        column_of = np.full(self._ends[-1], -1)
        column_of[self.features_of(columns)] = columns
        groups = (
            column_of[start + flat_positions(box, part.features.shape)]
            for part, start in zip(self.parts, self._ends, strict=False)
            for box in part.features.joined(width)
        )
        return [self.band(group[group >= 0]) for group in groups if group.max() >= 0]

    def read(self, region: Region, scratch: Scratch) -> Matrix:
        """A block in stored units, with NaN where a value is missing."""
        if self.kept is None:
            return self._read_box(*region, scratch)
        samples, band = region
        pieces = list(self._pieces(region))
        blocks = (
            (rows, _rows_of(self._read_box(box, band, scratch), take, scratch))
            for box, take, rows in pieces
        )
        if len(pieces) == 1:
            return next(blocks)[1]
        if all(storage.density is not None for storage in self.storages):
            from scipy.sparse import vstack

            return vstack([block for _, block in blocks], format="csr")
        out = scratch.array("rows", (len(self.rows_in(samples)), len(band.columns)), self.dtype)
        for rows, block in blocks:
            out[rows] = block
        return out

    def _pieces(self, region: Region) -> Iterator[tuple[Box, Index | None, Index]]:
        """The boxes to read for a region's rows: each with the samples to take, and their rows."""
        samples, band = region
        if self.kept is None:
            yield samples, None, np.zeros(0, np.intp)
            return
        wanted, chunks = self.sample_numbers[self.rows_in(samples)], self._row_chunks
        most = int(REQUEST_BYTES // self._row_bytes(band.width_read))
        for bounds in self.samples.divide(samples, most):
            numbers = self.sample_numbers[self.rows_in(bounds)]
            for box, take, group in chunks.cover(numbers, bounds):
                yield box, take, np.searchsorted(wanted, numbers[group])

    def _read_box(self, samples: Box, band: Band, scratch: Scratch) -> Matrix:
        blocks = ((tile, self._read_tile(samples, tile, scratch)) for tile in band.tiles)
        if len(band.tiles) == 1:
            return next(blocks)[1]
        if all(storage.density is not None for storage in self.storages):
            from scipy.sparse import hstack

            places = np.arange(len(band.columns))
            order = np.argsort(np.concatenate([places[tile.target] for tile in band.tiles]))
            return hstack([block for _, block in blocks], format="csr")[:, order].sorted_indices()
        out = scratch.array("band", (math.prod(box_shape(samples)), len(band.columns)), self.dtype)
        for tile, block in blocks:
            out[:, tile.target] = block.toarray() if is_sparse(block) else block
        return out

    def _read_tile(self, samples: Box, tile: Tile, scratch: Scratch) -> Matrix:
        part = self.parts[tile.part]
        block = part.read(samples, tile.box, scratch)
        if tile.take is not None:
            plain = type(block) in (np.ndarray, np.memmap)
            block = scratch.take("taken", block, tile.take) if plain else block[:, tile.take]
        return part.decoding.mask(block, self.dtype, scratch)

    def measured(self) -> "Table":
        return self._with(*(storage.measured() for storage in self.storages))

    @classmethod
    def of(cls, matrix: Storage, dtype: np.dtype[Any]) -> "Table":
        return cls((Part(matrix, (0,), (1,), Decoding()),), dtype)

    def connect(self, threads: int) -> "Table":
        return self._with(*(storage.connect(threads) for storage in self.storages))

    def stage(self, tasks: Sequence[Iterable[Region]]) -> tuple[Graph, list[GraphNode]]:
        """For each task a node that yields the table which it reads, and what those depend on."""
        if not any(storage.resident or storage.computed for storage in self.storages):
            return {}, [DataNode(None, self)] * len(tasks)
        graph: dict[Any, Any] = {}
        nodes = []
        for i, part in enumerate(self.parts):
            boxes = [
                [
                    part.box(samples, tile.box)
                    for region in regions
                    for samples, _, _ in self._pieces(region)
                    for tile in region[1].tiles
                    if tile.part == i
                ]
                for regions in tasks
            ]
            shared, staged = part.storage.stage(boxes)
            graph.update(shared)
            nodes.append(staged)
        # Without its storages, so that no task carries the whole array.
        bare = self._with(*[None] * len(self.parts))
        return graph, [Task(None, bare._with, *storages) for storages in zip(*nodes, strict=True)]

    def _with(self, *storages: Any) -> "Table":
        pairs = zip(self.parts, storages, strict=True)
        return replace(self, parts=tuple(replace(part, storage=new) for part, new in pairs))


def _rows_of(block: Matrix, rows: Index | None, scratch: Scratch) -> Matrix:
    if rows is None:
        return block
    return block[rows] if is_sparse(block) else scratch.take("kept", block.T, rows).T
