"""Reads arrays in HDF5 and .npy files. They are held by name: open files cannot go to workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from zipfile import BadZipFile

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca._util.packing import digest
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.table.grid import Box, Grid, box_shape
from dask_spca.table.remote import without_secrets
from dask_spca.table.stamps import Stamps, stamps_of_files
from dask_spca.table.storage import InMemory, Storage

_CONTIGUOUS_STEP = 2**16  # of a vector without chunks


@contextmanager
def naming_damage(place: object) -> Iterator[None]:
    """Each format's library has its own exceptions for a damaged file, which rarely name it."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except (ValueError, KeyError, EOFError, BadZipFile, OSError, RuntimeError) as error:
        if isinstance(error, OSError) and "://" in str(place):
            raise  # the network's fault, not the file's
        raise InputError(
            without_secrets(f"Cannot read {place} ({type(error).__name__}: {error}). ")
            + "Check that it is whole, and of a format that dask-spca reads."
        ) from None


class _FileStorage(Storage):
    path: Path
    key = ""

    def stamps(self, axis: int, length: int) -> Stamps:
        return stamps_of_files([self.path], length)

    def fingerprint(self) -> str:
        return f"{file_fingerprint(self.path)} {self.key}"


def file_fingerprint(path: Path) -> str:
    stat = path.stat()
    return f"{path} {stat.st_size} {stat.st_mtime_ns}"


def hdf5_storage(dataset: Any) -> Storage:
    """By name only if that name still leads to the open file, which chdir may have ended."""
    file = dataset.file
    try:
        named = file.driver in ("sec2", "windows") and os.path.samestat(
            os.fstat(file.id.get_vfd_handle()), Path(file.filename).stat()
        )
    except OSError:
        named = False
    return Hdf5Storage(dataset) if named and dataset.name else OpenHdf5Storage(dataset)


def _hdf5_grid(dataset: Any) -> Grid:
    contiguous = (_CONTIGUOUS_STEP,) if dataset.ndim == 1 else (1,) * dataset.ndim
    return Grid.of(dataset.shape, dataset.chunks or contiguous)


def _read_hdf5(dataset: Any, box: Box, out: Array) -> Array:
    if out.size:
        dataset.read_direct(out, box)
    return out


class Hdf5Storage(_FileStorage):
    def __init__(self, dataset: Any) -> None:
        self.path, self.key = Path(dataset.file.filename).absolute(), dataset.name
        self.dtype, self.grid = dataset.dtype.newbyteorder("="), _hdf5_grid(dataset)

    def read(self, box: Box, scratch: Scratch) -> Array:
        import h5py

        out = scratch.array("stored", box_shape(box), self.dtype)
        with naming_damage(self.path), h5py.File(self.path, "r") as file:
            return _read_hdf5(file[self.key], box, out)


class OpenHdf5Storage(Storage):
    """A dataset that only the user's own handle leads to."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.name = dataset, dataset.file.filename
        self.dtype, self.grid = dataset.dtype.newbyteorder("="), _hdf5_grid(dataset)

    def read(self, box: Box, scratch: Scratch) -> Array:
        out = scratch.array("stored", box_shape(box), self.dtype)
        with naming_damage(self.name):
            return _read_hdf5(self.dataset, box, out)

    def fingerprint(self) -> str:
        boxes = self.grid.joined(2**22)
        return digest([InMemory(self.read(box, Scratch())).fingerprint() for box in boxes])

    def __reduce__(self) -> NoReturn:
        raise InputError(
            f"Other processes cannot open {self.name}, which is no path from here. Open the file "
            "by its absolute path, or fit without a cluster."
        )


class NpyStorage(_FileStorage):
    """Mapped anew for each block, so that the pages read do not pile up as resident memory."""

    unchunked = True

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
