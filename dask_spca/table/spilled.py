"""A matrix in a temporary file, for inputs that are too dear to decode in every pass."""

import hashlib
import platform
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import dask
import numpy as np

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.table.grid import Box, Grid
from dask_spca.table.stamps import NO_STAMPS, Stamps
from dask_spca.table.storage import InMemory, Storage

_HELD_BYTES = 2**24  # so little is read back whole, and travels to workers with their tasks


class Spill:
    """Rows of float64. Its folder is removed when nothing refers to it, or else at exit."""

    def __init__(self, n_columns: int) -> None:
        parent = dask.config.get("temporary-directory", None)
        self.folder = Path(tempfile.mkdtemp(prefix="dask-spca-", dir=parent)).absolute()
        self.remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.path, self.n_rows, self.n_columns = self.folder / "values", 0, n_columns
        self.path.touch()

    def append(self, rows: Array) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(np.ascontiguousarray(rows, float).data)
        except OSError as error:
            remedy = "Set TMPDIR to a folder with room for 8 bytes a value"
            raise OSError(error.errno, f"{error.strerror}. {remedy}", str(self.path)) from None
        self.n_rows += len(rows)

    def cut(self, n_rows: int) -> None:
        with self.path.open("ab") as file:
            file.truncate(8 * n_rows * self.n_columns)
        self.n_rows = n_rows

    def storage(self) -> Storage:
        if self.path.stat().st_size <= _HELD_BYTES:
            return _Held(np.fromfile(self.path).reshape(self.n_rows, self.n_columns))
        return SpilledStorage(self)


class _Held(InMemory):
    def stamps(self, axis: int, length: int) -> Stamps:
        """Unlike a user's array it has a path, under which other values may come later."""
        return NO_STAMPS


class SpilledStorage(Storage):
    unchunked = True

    def __init__(self, spill: Spill) -> None:
        self.path, self.dtype = spill.path, np.dtype(float)
        self.grid = Grid.of((spill.n_rows, spill.n_columns), (1, spill.n_columns))
        self._owner: Spill | None = spill

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_owner": None}  # only the process that made the file removes it

    def read(self, box: Box, scratch: Scratch) -> Array:
        """Mapped anew for each block, so that the pages read do not pile up as resident memory."""
        if not self.path.exists():
            raise InputError(
                f"The process on {platform.node()} cannot see {self.path}, which holds the parsed "
                "table. Set TMPDIR, or dask's temporary-directory, to a folder that all workers "
                "share."
            )
        return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.grid.shape)[box])

    def fingerprint(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
