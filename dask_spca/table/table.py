"""Reads any rows and columns of one or more arrays as a matrix, with no rechunking."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.table.decoding import Decoding
from dask_spca.table.grid import Box, Grid, box_shape, flat_positions, shared_grid
from dask_spca.table.storage import Graph, Storage, is_sparse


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


Region = tuple[Box, Band]


@dataclass(frozen=True)
class Table:
    """Parts side by side. Its columns are the `selected` features, or all of them."""

    parts: tuple[Part, ...]
    dtype: np.dtype[Any]  # in which blocks are multiplied
    selected: Index | None = None
    first_sample: int = 0  # along the leading sample axis; earlier ones are not read

    @cached_property
    def samples(self) -> Grid:
        """Rows of chunks."""
        grids = [part.storage.grid.along(part.sample_axes) for part in self.parts]
        return shared_grid(grids).after(self.first_sample)

    @property
    def n_rows(self) -> int:
        leading, *others = self.samples.shape
        return (leading - self.first_sample) * math.prod(others)

    @property
    def n_columns(self) -> int:
        return int(self._ends[-1]) if self.selected is None else len(self.selected)

    @cached_property
    def width_read(self) -> int:
        """The values decoded per sample, wanted or not."""
        return max(1, sum(math.prod(box_shape(tile.box)) for tile in self.band().tiles))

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
            for box, take, wanted in _cover(part, features[cuts[i] : cuts[i + 1]] - ends[i])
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
        samples, band = region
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
                    for samples, band in regions
                    for tile in band.tiles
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


def _cover(part: Part, features: Index) -> Iterator[tuple[Box, Index | None, Index]]:
    """Boxes of whole chunks around `features`: each with the cells to take, and which they are."""
    grid = part.features
    if not len(features):
        return
    if not grid.shape:
        yield (), None, np.zeros(1, np.intp)
        return
    cells = np.array(np.unravel_index(features, grid.shape))
    if part.storage.resident:
        grid = Grid.of(grid.shape, grid.shape)
    chunks = np.array(
        [
            at // starts.step
            if isinstance(starts, range)
            else np.searchsorted(starts, at, "right") - 1
            for starts, at in zip(grid.starts, cells, strict=True)
        ]
    )
    numbers = np.ravel_multi_index(tuple(chunks), grid.counts)
    order = np.argsort(numbers, kind="stable")
    steps = np.diff(numbers[order])
    if np.count_nonzero(steps) + 1 == np.prod(np.ptp(chunks, axis=1) + 1):
        groups = [np.arange(len(features))]
    else:  # runs of neighbours along the last axis
        breaks = (steps > 1) | ((steps == 1) & (chunks[-1, order[1:]] == 0))
        groups = [np.sort(group) for group in np.split(order, np.flatnonzero(breaks) + 1)]
    for group in groups:
        box = tuple(
            grid.span(axis, int(index.min()), int(index.max()))
            for axis, index in enumerate(chunks[:, group])
        )
        local = cells[:, group] - np.array([[span.start] for span in box])
        whole = len(group) == math.prod(box_shape(box))
        yield box, None if whole else np.ravel_multi_index(tuple(local), box_shape(box)), group
