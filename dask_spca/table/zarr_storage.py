"""Reads a zarr array: with tensorstore where it can, else with zarr itself."""

import copy
import hashlib
import json
import logging
import os
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorstore
import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.table.grid import Box, Grid, box_shape, overlap, within
from dask_spca.table.remote import RetryingStore, describe, fetch, without_secrets
from dask_spca.table.storage import REQUEST_BYTES, Storage
from dask_spca.table.visibility import cannot_see, local_folder, metadata_key, require_visible

logger = logging.getLogger("dask_spca")

_REMOTE_READERS = 8  # with zarr's own reader; each keeps up to ten requests in flight
_LARGEST_WHOLE_SHARD = 2**28
_CHUNKS_LISTED, _CHUNKS_SAMPLED, _TAIL_BYTES = 4096, 16, 256  # for fingerprints
_LOADED_IN = os.getpid()


class ZarrStorage(Storage):
    def __init__(self, array: zarr.Array[Any]) -> None:
        self.folder = (folder := local_folder(array)) and folder.absolute()
        if self.folder is not None:
            array = _in_store(array, StorePath(LocalStore(self.folder, read_only=True)))
        elif type(array.store) is FsspecStore:
            array = _in_store(array, StorePath(RetryingStore(array.store), array.path))
        self.array = array
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        self.remote = isinstance(array.store, RetryingStore)
        self.grid = self._files = _grid(array, array.shards if _is_regular(array) else None)
        # Only tensorstore reads part of a shard as fast as all of it.
        if self.folder or self._files.largest * self.dtype.itemsize > _LARGEST_WHOLE_SHARD:
            self.grid = _grid(array, None)
        self._fast: Any = None
        self._threads = 1

    @property
    def location(self) -> str:
        return str(self.folder or describe(self.array.store_path))

    def connect(self, threads: int) -> "ZarrStorage":
        self._require_visible()
        connected = copy.copy(self)
        connected._fast, connected._threads = self._open_fast(threads), threads
        return connected

    def _require_visible(self) -> None:
        name = metadata_key(self.array)
        if self.folder:
            require_visible([self.folder / name])
        elif sync((self.array.store_path / name).get()) is None:
            raise cannot_see(self.location)

    def _open_fast(self, threads: int) -> Any:
        """For a remote store, an empty array in memory, into which chunks are fetched."""
        if not (self.folder or (self.remote and self.grid is self._files)) or _forked():
            return None
        spec = {
            "driver": f"zarr{self.array.metadata.zarr_format}",
            "kvstore": {"driver": "file", "path": f"{self.folder}/"},
            "context": {
                "data_copy_concurrency": {"limit": threads},
                "file_io_concurrency": {"limit": 2 * threads},
            },
        }
        try:
            if self.remote:
                files = self.array.metadata.to_buffer_dict(default_buffer_prototype())
                metadata = json.loads(files[metadata_key(self.array)].to_bytes())
                spec |= {"kvstore": {"driver": "memory"}, "metadata": metadata}
                return tensorstore.open(spec, create=True).result()
            return tensorstore.open(spec, read=True).result()
        except ValueError as error:
            logger.info("Reading %s with zarr's own, slower reader: %s", self.location, error)
            return None

    def read(self, box: Box, scratch: Scratch) -> Array:
        out = scratch.array("stored", box_shape(box), self.dtype)
        # Readers fetch all the chunks of a request at once, so large boxes go in several.
        cells = max(REQUEST_BYTES // self.dtype.itemsize, self._threads * self.grid.largest)
        if self.remote and self._fast is not None:
            self._fetch_into(out, box, cells)
            return out
        if self.remote:
            pieces = self.grid.divide(box, min(cells, out.size // _REMOTE_READERS))
            with ThreadPoolExecutor(_REMOTE_READERS) as pool:
                list(
                    pool.map(lambda piece: self._read_into(out[within(piece, box)], piece), pieces)
                )
        else:
            for piece in self.grid.divide(box, cells):
                self._read_into(out[within(piece, box)], piece)
        self._require_visible()  # a store that has gone since would have given fill values
        return out

    def _fetch_into(self, out: Array, box: Box, cells: int) -> None:
        held, absent = self._fast.kvstore, []

        def receive(key: str, value: bytes | None) -> None:
            held.write(key, value).result()
            if value is None:
                absent.append(key)

        for batch in self.grid.divide(box, 2 * cells):
            keys = list(map(self.array.metadata.encode_chunk_key, self.grid.touching(batch)))
            fetch(self.array.store_path, keys, receive)
            for piece in self.grid.divide(batch, cells // 4):
                self._read_into(out[within(piece, box)], piece)
            for key in keys:
                del held[key]
        if absent:
            self._require_visible()

    def _read_into(self, out: Array, box: Box) -> None:
        try:
            if self._fast is None:
                out[...] = self.array[box]
            else:
                tensorstore.array(out, copy=False, write=True).write(self._fast[box]).result()
        except MemoryError:
            raise
        except Exception as failure:
            error = failure.exceptions[0] if isinstance(failure, ExceptionGroup) else failure
            if self.remote and isinstance(error, OSError):
                raise error from None  # it names the chunk already
            raise OSError(
                f"Cannot read {self._damaged_chunk(box)}: {without_secrets(error)}. If the chunk "
                "is damaged, write it again."
            ) from None

    def _damaged_chunk(self, box: Box) -> str:
        """The first chunk in a box that fails by itself."""
        for index in self._files.touching(box):
            try:
                part = overlap(self._files.box(index), box)
                _ = self.array[part] if self._fast is None else self._fast[part].read().result()
            except Exception:
                return f"{self.location}/{self.array.metadata.encode_chunk_key(index)}"
        return self.location

    def fingerprint(self) -> str:
        metadata = json.dumps(self.array.metadata.to_dict(), sort_keys=True, default=str)
        stats = [stat and (stat.st_size, stat.st_mtime_ns) for stat in self._stats(self._files)]
        return _digest([self.location, metadata, stats or self._tails(self._files)])

    def prefix_fingerprint(self, axis: int, length: int) -> str:
        """From the sizes and ends of the full chunks before `length`, which copies keep."""
        if not (self.folder or self.remote):
            return ""
        starts, own = list(self._files.starts), self._files.starts[axis]
        # A chunk that ends after `length` may have been filled up since.
        full = length // own.step if isinstance(own, range) else bisect_left(own, length) - 1
        starts[axis] = own[: max(full, 0)]
        grid = Grid(self._files.shape, tuple(starts))
        return _digest([[stat and stat.st_size for stat in self._stats(grid)], self._tails(grid)])

    def _stats(self, grid: Grid) -> list[os.stat_result | None]:
        if self.folder is None:
            return []
        files = [self.folder / key for key in self._spread(grid, _CHUNKS_LISTED)]
        return [file.stat() if file.exists() else None for file in files]

    def _tails(self, grid: Grid) -> list[str | None]:
        keys = self._spread(grid, _CHUNKS_SAMPLED)
        tails: dict[str, bytes | None] = {}
        fetch(self.array.store_path, keys, tails.__setitem__, SuffixByteRequest(_TAIL_BYTES))
        return [tail.hex() if (tail := tails[key]) else None for key in keys]

    def _spread(self, grid: Grid, most: int) -> list[str]:
        """The keys of chunks spread evenly over a grid, from its first to its last."""
        numbers = np.linspace(0, len(grid) - 1, min(len(grid), most)).astype(int)
        indices = (tuple(map(int, np.unravel_index(number, grid.counts))) for number in numbers)
        return [self.array.metadata.encode_chunk_key(index) for index in indices]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _forked() -> bool:
    """tensorstore aborts the process when it is used after a fork."""
    return os.getpid() != _LOADED_IN


def _is_regular(array: zarr.Array[Any]) -> bool:
    try:
        return array.chunks is not None
    except NotImplementedError:
        return False


def _grid(array: Any, shards: tuple[int, ...] | None) -> Grid:
    return Grid.of(
        array.shape, (shards or array.chunks) if _is_regular(array) else array.write_chunk_sizes
    )


def _in_store(array: zarr.Array[Any], place: StorePath) -> zarr.Array[Any]:
    return zarr.Array(zarr.AsyncArray(array.metadata, place))
