"""Reads arrays in HDF5 and .npy files. They are held by name: open files cannot go to workers."""

from pathlib import Path
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.table.grid import Box, Grid, box_shape
from dask_spca.table.storage import Storage

_CONTIGUOUS_STEP = 2**16  # of a vector without chunks


class _FileStorage(Storage):
    path: Path
    key = ""

    def fingerprint(self) -> str:
        return f"{file_fingerprint(self.path)} {self.key}"


def file_fingerprint(path: Path) -> str:
    stat = path.stat()
    return f"{path} {stat.st_size} {stat.st_mtime_ns}"


class Hdf5Storage(_FileStorage):
    def __init__(self, dataset: Any) -> None:
        self.path, self.key = Path(dataset.file.filename).absolute(), dataset.name
        self.dtype = dataset.dtype.newbyteorder("=")
        contiguous = (_CONTIGUOUS_STEP,) if dataset.ndim == 1 else (1,) * dataset.ndim
        self.grid = Grid.of(dataset.shape, dataset.chunks or contiguous)

    def read(self, box: Box, scratch: Scratch) -> Array:
        import h5py

        out = scratch.array("stored", box_shape(box), self.dtype)
        if out.size:
            with h5py.File(self.path, "r") as file:
                file[self.key].read_direct(out, box)
        return out


class NpyStorage(_FileStorage):
    """Mapped anew for each block, so that the pages read do not pile up as resident memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        mapped = np.load(path, mmap_mode="r")
        self.dtype = mapped.dtype.newbyteorder("=")
        # Whole lines in the file's own order.
        chunks = [1] * mapped.ndim
        if mapped.ndim > 1:
            fastest = -1 if mapped.flags.c_contiguous else 0
            chunks[fastest] = (
                min(mapped.shape[fastest], 2**12) if fastest == 0 else mapped.shape[-1]
            )
        self.grid = Grid.of(mapped.shape, chunks)

    def read(self, box: Box, scratch: Scratch) -> Array:
        return np.asarray(np.load(self.path, mmap_mode="r")[box], self.dtype)
