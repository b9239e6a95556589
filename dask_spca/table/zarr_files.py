"""The files of a zarr array's chunks, and what they show of a rewrite."""

import hashlib
import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.storage import LocalStore, ZipStore

from dask_spca.table.grid import Grid
from dask_spca.table.remote import RetryingStore, describe, fetch, innermost
from dask_spca.table.remote_stamps import remote_stamps
from dask_spca.table.stamps import NO_STAMPS, Stamps, file_stamp, hashed, stamps_under

_CHUNK_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")
_CHUNKS_LISTED, _CHUNKS_SAMPLED, _TAIL_BYTES = 4096, 16, 256


@dataclass(frozen=True)
class ZarrFiles:
    array: zarr.Array[Any]
    folder: Path | None
    grid: Grid  # a box for each file

    def stamps(self, axis: int, length: int) -> Stamps:
        """Of every chunk before `length`. Only one that `length` cuts may be appended to."""
        store = innermost(self.array.store)
        if isinstance(store, ZipStore):
            # An archive that was given as an open file has no path.
            return Stamps(length, file_stamp(store.path), "") if store.path else NO_STAMPS
        starts = self.grid.starts[axis]
        full, begun = self._full(axis, length), bisect_left(starts, length)
        if (listed := self._listed(self._cut(axis, begun))) is None:
            return NO_STAMPS
        sums = [hashed("layout", self._layout(axis, length)), 0]
        for key, stamp in listed:
            found = _CHUNK_KEY.fullmatch(key)
            if found and (number := int(found[1].replace(".", "/").split("/")[axis])) < begun:
                sums[number >= full] += hashed(key, stamp)
        return Stamps(starts[full] if full < begun else length, *map(hex, sums))

    def _layout(self, axis: int, length: int) -> str:
        """What gives the files their meaning, less what appending changes."""
        shape = [min(n, length) if i == axis else n for i, n in enumerate(self.array.shape)]
        starts = self._cut(axis, bisect_left(self.grid.starts[axis], length)).starts
        packing = [self.array.attrs.get(name) for name in ("scale_factor", "add_offset")]
        return str([shape, starts, self.array.dtype, self.array.fill_value, packing])

    def _listed(self, wanted: Grid) -> Iterable[tuple[str, str]] | None:
        store, path = innermost(self.array.store), self.array.path
        folder = Path(store.root, path) if isinstance(store, LocalStore) else self.folder
        encode, counts = self.array.metadata.encode_chunk_key, self.grid.counts
        if folder:
            # Trailing axes with one chunk give each file its own folders, which are slow to list.
            single = len(list(takewhile(lambda count: count == 1, reversed(counts[1:]))))
            levels = encode((0,) * len(counts)).count("/") + 1 - single
            return stamps_under(folder, levels, "/0" * single)
        if isinstance(self.array.store, RetryingStore):
            return remote_stamps(self.array.store, path, map(encode, np.ndindex(wanted.counts)))
        return None

    def _full(self, axis: int, length: int) -> int:
        """The chunks that end by `length`. A later one may have been filled up since."""
        own = self.grid.starts[axis]
        return max(
            0, length // own.step if isinstance(own, range) else bisect_left(own, length) - 1
        )

    def _cut(self, axis: int, count: int) -> Grid:
        starts = list(self.grid.starts)
        starts[axis] = starts[axis][:count]
        return Grid(self.grid.shape, tuple(starts))

    # These two look at a few chunks only, and tell another store from one that was copied.

    def fingerprint(self) -> str:
        location = str(self.folder or describe(self.array.store_path))
        metadata = json.dumps(self.array.metadata.to_dict(), sort_keys=True, default=str)
        stats = [stat and (stat.st_size, stat.st_mtime_ns) for stat in self._stats(self.grid)]
        return _digest([location, metadata, stats or self._tails(self.grid)])

    def prefix_fingerprint(self, axis: int, length: int) -> str:
        if not (self.folder or isinstance(self.array.store, RetryingStore)):
            return ""
        grid = self._cut(axis, self._full(axis, length))
        return _digest([[stat and stat.st_size for stat in self._stats(grid)], self._tails(grid)])

    def _stats(self, grid: Grid) -> list[os.stat_result | None]:
        if self.folder is None:
            return []
        files = [self.folder / key for key in self._evenly_spaced(grid, _CHUNKS_LISTED)]
        return [file.stat() if file.exists() else None for file in files]

    def _tails(self, grid: Grid) -> list[str | None]:
        keys = self._evenly_spaced(grid, _CHUNKS_SAMPLED)
        tails: dict[str, bytes | None] = {}
        fetch(self.array.store_path, keys, tails.__setitem__, SuffixByteRequest(_TAIL_BYTES))
        return [tail.hex() if (tail := tails[key]) else None for key in keys]

    def _evenly_spaced(self, grid: Grid, most: int) -> list[str]:
        """The keys of chunks spaced evenly over a grid, from its first to its last."""
        numbers = np.linspace(0, len(grid) - 1, min(len(grid), most)).astype(int)
        indices = (tuple(map(int, np.unravel_index(number, grid.counts))) for number in numbers)
        return [self.array.metadata.encode_chunk_key(index) for index in indices]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
