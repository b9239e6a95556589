"""What the netCDF library leaves unsaid about a file: that it is cut short, or is plain HDF5."""

import math
from pathlib import Path
from typing import Any, BinaryIO

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.inputs.from_arrays import hdf5_fill
from dask_spca.labels.storable import Variable

_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))


def require_whole(path: Path) -> None:
    """The library reads zeros beyond the end of a classic file."""
    with path.open("rb") as file:
        if (start := file.read(4)) not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return
        needed = _Header(file, start[3]).end_of_data()
    if (size := path.stat().st_size) < needed:
        raise InputError(
            f"{path} is truncated: it has {size:,} bytes, but its header describes {needed:,}. "
            "Download or write it again."
        )


class _Header:
    """A reader of the classic format's header, in its three versions."""

    def __init__(self, file: BinaryIO, version: int) -> None:
        self._file = file
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def end_of_data(self) -> int:
        n_records = self._number()
        if n_records == 256**self._count_bytes - 1:  # a stream, whose length says how many
            n_records = 0
        lengths = [self._number() for _ in self._named_items()]
        self._skip_attributes()
        variables = [self._variable(lengths) for _ in self._named_items()]
        sizes = [size for _, size, has_records in variables if has_records]
        record = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
        ends = (
            start + size + has_records * (n_records - 1) * record
            for start, size, has_records in variables
            if n_records or not has_records
        )
        return max(ends, default=0)

    def _variable(self, lengths: list[int]) -> tuple[int, int, bool]:
        """Where it starts, its size or that of one record, and whether it has records."""
        shape = [lengths[self._number()] for _ in range(self._number())]
        self._skip_attributes()
        size = _TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
        self._number()  # the size again, but capped
        return self._number(self._offset_bytes), size, 0 in shape

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip(_TYPE_BYTES[self._number(4)])

    def _named_items(self) -> Any:
        """Stops after the name of each item of a list."""
        self._number(4)  # the kind of list
        for _ in range(self._number()):
            self._skip(1)
            yield

    def _skip(self, item_bytes: int) -> None:
        self._file.seek(_padded(item_bytes * self._number()), 1)

    def _number(self, size: int | None = None) -> int:
        size = size or self._count_bytes
        if len(found := self._file.read(size)) < size:
            raise EOFError("the header is cut short")
        return int.from_bytes(found)


def _padded(size: int) -> int:
    return size + -size % 4


def plain_hdf5_fill(path: Path, name: str, variable: Variable) -> Any:
    """HDF5's own fill value, for an array that netCDF did not write and so has to name axes for."""
    if not any(str(dim).startswith("phony_dim_") for dim in variable.dims):
        return None
    h5py = require("h5py", "netcdf", "Reading HDF5")
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path, "r") as file:
        if all(part in file for part in ("matrix", "row_attrs", "col_attrs")):
            raise loom_refusal(path)
        return hdf5_fill(file[name]) if isinstance(file.get(name), h5py.Dataset) else None


def loom_refusal(place: object) -> InputError:
    return InputError(
        "A loom file has genes as rows, so read this one first: "
        f"import anndata; data = anndata.io.read_loom({str(place)!r})"
    )
