"""Reads a zarr array: with tensorstore where it can, else with zarr itself."""

import copy
import json
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import tensorstore
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.table.grid import Box, Grid, box_shape, overlap, within
from dask_spca.table.remote import RetryingStore, describe, fetch, retrying, without_secrets
from dask_spca.table.stamps import Stamps
from dask_spca.table.storage import REQUEST_BYTES, Storage
from dask_spca.table.visibility import cannot_see, local_folder, metadata_key, require_visible
from dask_spca.table.zarr_files import ZarrFiles
from dask_spca.table.zstd_chunks import ZstdChunks

logger = logging.getLogger("dask_spca")

_REMOTE_READERS = 8  # with zarr's own reader; each keeps up to ten requests in flight
_LARGEST_WHOLE_SHARD = 2**28
_LOADED_IN = os.getpid()


class ZarrStorage(Storage):
    def __init__(self, array: zarr.Array[Any]) -> None:
        self.folder = (folder := local_folder(array)) and folder.absolute()
        if self.folder is not None:
            array = _in_store(array, StorePath(LocalStore(self.folder, read_only=True)))
        elif (store := retrying(array.store)) is not array.store:
            array = _in_store(array, StorePath(store, array.path))
        self.array = array
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        self.remote = isinstance(array.store, RetryingStore)
        self.grid = self._files = _grid(array, of_files=True)
        # Only tensorstore reads part of a shard as fast as all of it.
        if self.folder or self._files.largest * self.dtype.itemsize > _LARGEST_WHOLE_SHARD:
            self.grid = _grid(array, of_files=False)
        self._fast: Any = None
        self._threads = 1
        self._zstd = ZstdChunks.of(self.folder, array, self.grid) if self.folder else None
        self.quick = self._zstd is not None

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
        }
        # Memory stores would be shared through a context, so each gets a child of its own.
        context = tensorstore.Context(
            {"memory_key_value_store": {}}, _pools(threading.get_ident(), threads)
        )
        try:
            if self.remote:
                files = self.array.metadata.to_buffer_dict(default_buffer_prototype())
                metadata = json.loads(files[metadata_key(self.array)].to_bytes())
                spec |= {"kvstore": {"driver": "memory"}, "metadata": metadata}
                return tensorstore.open(spec, create=True, context=context).result()
            return tensorstore.open(spec, read=True, context=context).result()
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
        elif self._zstd and out.size:
            for piece in self._decode_into(self._zstd, out, box, scratch):
                self._read_into(out[within(piece, box)], piece)
        else:
            for piece in self.grid.divide(box, cells):
                self._read_into(out[within(piece, box)], piece)
        self._require_visible()  # a store that has gone since would have given fill values
        return out

    def _decode_into(self, zstd: ZstdChunks, out: Array, box: Box, scratch: Scratch) -> list[Box]:
        chunks, read = list(self.grid.touching(box)), partial(zstd.read_into, out, box)
        if (lanes := min(self._threads, len(chunks))) <= 1:
            return read(chunks, scratch)
        cuts = pairwise(len(chunks) * lane // lanes for lane in range(lanes + 1))
        with ThreadPoolExecutor(lanes) as pool:
            left = pool.map(lambda span: read(chunks[slice(*span)], Scratch()), cuts)
            return [part for parts in left for part in parts]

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

    def stamps(self, axis: int, length: int) -> Stamps:
        self._require_visible()
        place, version = self.array.store_path, self.array.metadata.zarr_format
        now = zarr.open_array(place, mode="r", zarr_format=version)  # its metadata may be new too
        return ZarrFiles(now, self.folder, _grid(now, of_files=True)).stamps(axis, length)

    def fingerprint(self) -> str:
        return ZarrFiles(self.array, self.folder, self._files).fingerprint()

    def prefix_fingerprint(self, axis: int, length: int) -> str:
        return ZarrFiles(self.array, self.folder, self._files).prefix_fingerprint(axis, length)


@cache
def _pools(reader: int, threads: int) -> Any:
    """tensorstore's thread pools for one reading thread, kept from task to task."""
    return tensorstore.Context(
        {"data_copy_concurrency": {"limit": threads}, "file_io_concurrency": {"limit": 2 * threads}}
    )


def _forked() -> bool:
    """tensorstore aborts the process when it is used after a fork."""
    return os.getpid() != _LOADED_IN


def _grid(array: Any, of_files: bool) -> Grid:
    try:
        return Grid.of(array.shape, (of_files and array.shards) or array.chunks)
    except NotImplementedError:  # the chunks or shards are of several sizes
        return Grid.of(array.shape, array.write_chunk_sizes if of_files else array.read_chunk_sizes)


def _in_store(array: zarr.Array[Any], place: StorePath) -> zarr.Array[Any]:
    return zarr.Array(zarr.AsyncArray(array.metadata, place))
