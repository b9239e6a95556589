"""Reads a zarr array: with tensorstore where it can, else with zarr itself."""

import copy
import hashlib
import json
import logging
import os
import platform
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath

from ..arrays import Array
from ..errors import InputError
from ..scratch import Scratch
from .grid import Box, Grid, box_shape, overlap, within
from .remote import RetryingStore, describe, without_secrets
from .storage import REQUEST_BYTES, Storage

logger = logging.getLogger("dask_spca")

_REMOTE_READERS = 8  # each keeps up to ten requests in flight
_LARGEST_WHOLE_SHARD = 2**28
_FINGERPRINTED_CHUNKS = {"local": 4096, "remote": 16}
_LOADED_IN = os.getpid()


class ZarrStorage(Storage):
    def __init__(self, array: zarr.Array[Any]) -> None:
        self.folder = _local_folder(array)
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
        # A process that cannot see the store would read fill values without complaint.
        name = "zarr.json" if self.array.metadata.zarr_format == 3 else ".zarray"
        if sync((self.array.store_path / name).get()) is None:
            raise InputError(
                f"The process on {platform.node()} cannot see {self.location}. Put the store "
                "where every worker can read it under the same path or URL."
            )
        connected = copy.copy(self)
        connected._fast, connected._threads = self._open_fast(threads), threads
        return connected

    def _open_fast(self, threads: int) -> Any:
        if self.folder is None or _forked():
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
            return tensorstore.open(spec, read=True).result()
        except ValueError as error:
            logger.info("Reading %s with zarr's own, slower reader: %s", self.location, error)
            return None

    def read(self, box: Box, scratch: Scratch) -> Array:
        out = scratch.array("stored", box_shape(box), self.dtype)
        # Readers fetch all the chunks of a request at once, so large boxes go in several.
        cells = max(REQUEST_BYTES // self.dtype.itemsize, self._threads * self.grid.largest)
        if self.remote:
            cells = min(cells, out.size // _REMOTE_READERS)
        pieces = list(self.grid.divide(box, cells))
        if self.remote:
            with ThreadPoolExecutor(_REMOTE_READERS) as pool:
                list(
                    pool.map(lambda piece: self._read_into(out[within(piece, box)], piece), pieces)
                )
        else:
            for piece in pieces:
                self._read_into(out[within(piece, box)], piece)
        return out

    def _read_into(self, out: Array, box: Box) -> None:
        try:
            if self._fast is None:
                out[...] = self.array[box]
            else:
                tensorstore.array(out, copy=False, write=True).write(self._fast[box]).result()
        except MemoryError:
            raise
        except Exception as error:
            if self.remote and isinstance(error, OSError):
                raise  # it names the chunk already
            raise OSError(
                f"Cannot read {self._damaged_chunk(box)}: {without_secrets(error)}. If the chunk "
                "is damaged, write it again."
            ) from None

    def _damaged_chunk(self, box: Box) -> str:
        """The first chunk in a box that fails by itself."""
        for index in self._files.touching(box):
            try:
                self.array[overlap(self._files.box(index), box)]
            except Exception:
                return f"{self.location}/{self.array.metadata.encode_chunk_key(index)}"
        return self.location

    def fingerprint(self) -> str:
        metadata = json.dumps(self.array.metadata.to_dict(), sort_keys=True, default=str)
        return _digest([self.location, metadata, self._stats(self._files, sizes_only=False)])

    def prefix_fingerprint(self, axis: int, length: int) -> str:
        """From the sizes of the full chunks before `length`, which appends and copies keep."""
        if self.folder is None:
            return ""
        starts = list(self._files.starts)
        # The chunk that held the last sample may have been filled up since.
        starts[axis] = starts[axis][: max(bisect_left(starts[axis], length) - 1, 0)]
        grid = Grid(self._files.shape, tuple(starts))
        return _digest(self._stats(grid, sizes_only=True))

    def _stats(self, grid: Grid, sizes_only: bool) -> list[Any]:
        """Size and time of chunks spread evenly over the array; elsewhere, their bytes' digest."""
        most = _FINGERPRINTED_CHUNKS["local" if self.folder else "remote"]
        numbers = np.linspace(0, len(grid) - 1, min(len(grid), most)).astype(int)
        stats: list[Any] = []
        for number in numbers:
            index = tuple(int(i) for i in np.unravel_index(number, grid.counts))
            key = self.array.metadata.encode_chunk_key(index)
            if self.folder is None:
                tail = sync((self.array.store_path / key).get(byte_range=SuffixByteRequest(256)))
                stats.append(tail and tail.to_bytes()[-256:].hex())
            elif (self.folder / key).exists():
                stat = (self.folder / key).stat()
                stats.append([stat.st_size] if sizes_only else [stat.st_size, stat.st_mtime_ns])
            else:
                stats.append(None)
        return stats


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


def _local_folder(array: zarr.Array[Any]) -> Path | None:
    """The array's absolute folder. Subclasses of the stores keep their own way of reading."""
    store = array.store
    if type(store) is LocalStore:
        return Path(store.root, array.path).absolute()
    if type(store) is FsspecStore and "local" in getattr(store.fs, "sync_fs", store.fs).protocol:
        return Path(store.path, array.path).absolute()
    return None
