"""Decodes zarr's default kind of chunk from local files, straight into a block.

That spares tensorstore's two copies, which are a third of the time to read. Whatever is unusual
about a chunk, such as being absent or damaged, is left to tensorstore.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.table.grid import Box, Grid, overlap, within

_SMALLEST = 2**16  # bytes; for smaller chunks, Python's time on each is more than the copies'
_PLAIN = {"name": "bytes", "configuration": {"endian": "little"}}
# A chunk that decodes to too few bytes leaves this in place.
_END_MARK = b"\x93end of chunk\xfe\x00\x7f"
_ZSTD = Zstd()


@dataclass(frozen=True)
class ZstdChunks:
    folder: Path
    array: zarr.Array[Any]
    grid: Grid

    @classmethod
    def of(cls, folder: Path, array: zarr.Array[Any], grid: Grid) -> "ZstdChunks | None":
        metadata: dict[str, Any] = array.metadata.to_dict()
        if metadata["zarr_format"] == 2:
            plain = metadata["order"] == "C" and not metadata["filters"]
            plain = plain and (metadata["compressor"] or {}).get("id") == "zstd"
        else:
            first, *others = metadata["codecs"]
            plain = first == _PLAIN and [codec["name"] for codec in others] == ["zstd"]
            plain = plain and metadata["chunk_grid"]["name"] == "regular"
        native = np.little_endian and array.dtype.isnative
        large = grid.largest * array.dtype.itemsize >= _SMALLEST
        return cls(folder, array, grid) if plain and native and large else None

    def read_into(
        self, out: Array, box: Box, chunks: Sequence[tuple[int, ...]], scratch: Scratch
    ) -> list[Box]:
        """Fill what these chunks hold of a box. Returns the parts that could not be filled."""
        shape, left = self.array.chunks, []
        prefix, key = f"{self.folder}/", self.array.metadata.encode_chunk_key
        size = math.prod(shape) * out.itemsize
        stored = scratch.array("file", (size + size // 128,), np.uint8)  # zstd adds no more
        for index in chunks:
            part = overlap(whole := self.grid.box(index), box)
            target = out[within(part, box)]
            direct = target.shape == shape and target.flags.c_contiguous
            decoded = target if direct else scratch.array("chunk", shape, out.dtype)
            if not _decode(prefix + key(index), stored, decoded.reshape(-1).view(np.uint8)):
                left.append(part)
            elif not direct:
                # As one item, a short row is copied in one step.
                row = np.dtype((np.void, target.shape[-1] * out.itemsize))
                target.view(row)[...] = decoded[within(part, whole)].view(row)
        return left


def _decode(path: str, stored: Array, out: Array) -> bool:
    end = out.data[-len(_END_MARK) :]
    end[:] = _END_MARK
    try:
        # Each system call hands the GIL over, and a buffered file makes more of them.
        with FileIO(path) as file:
            size = file.readinto(stored.data)
        _ZSTD.decode(stored[:size], out)
    except (OSError, RuntimeError, ValueError):
        return False
    return end != _END_MARK
