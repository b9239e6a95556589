"""Has every read of stored values checked, also where a user's dask graph makes it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from xarray.backends import BackendArray

from dask_spca._util import internals
from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.inputs import stored_values
from dask_spca.inputs.contents import Field
from dask_spca.inputs.from_zarr import array_field
from dask_spca.table import Decoding, Storage
from dask_spca.table.absent_chunks import ZeroFilledVariable
from dask_spca.table.dask_storage import DaskStorage
from dask_spca.table.file_storage import naming_damage
from dask_spca.table.zarr_storage import ZarrStorage


def checked(
    field: Field, sample_axes: tuple[int, ...], fill_value: Any, for_scores: bool
) -> tuple[Storage, Decoding]:
    """The storage to read, and what is left to be done to its values."""
    storage, decoding = field.storage, stored_values.decoding(field, fill_value, for_scores)
    if isinstance(storage, ZarrStorage):
        return _zero_filled(field, sample_axes, fill_value) or storage, decoding
    if not isinstance(storage, DaskStorage):
        return storage, decoding
    own = {
        applied["file"]: stored_values.decoding(
            replace(field, applied=(applied,)), fill_value, for_scores
        )
        for applied in field.applied
        if "file" in applied
    }
    if len(set(own.values())) < 2:
        own = {}
    elif storage.dtype.kind == "f":
        decoding = replace(Decoding(), scale=decoding.scale, offset=decoding.offset)
    else:
        raise InputError(
            f"The files behind {field.name!r} have different valid ranges. Pass their paths, or "
            "fill_value=None to ignore the ranges."
        )
    lazy = internals.with_originals(storage.array, BackendArray, partial(_of_file, own))
    lazy = internals.with_originals(lazy, zarr.Array, partial(_of_zarr, fill_value))
    return storage if lazy is storage.array else DaskStorage(lazy), decoding


def _zero_filled(field: Field, axes: tuple[int, ...], fill_value: Any) -> ZeroFilledVariable | None:
    """For a zarr array whose absent chunks read as zeros that would count as data."""
    assert isinstance(field.storage, ZarrStorage)
    array, decoding = field.storage.array, stored_values.decoding(field, fill_value)
    if fill_value != "auto" or array.fill_value or 0 in decoding.masked:
        return None
    return ZeroFilledVariable(
        array, axes, decoding, stored_values.keeping_only_the_fill_value(field)
    )


def _of_file(decodings: dict[str, Decoding], chain: list[Any]) -> Any:
    if isinstance(chain[-1], BackendArray) and (file := internals.file_of(chain[-1])):
        return FileReader(chain[0], file, decodings.get(str(file)))
    return chain[0]


def _of_zarr(fill_value: Any, chain: list[Any]) -> Any:
    stored = chain[-1]
    if not (stored.ndim > 1 and stored.dtype.kind in "iuf" and internals.only_decodes(chain)):
        return chain[0]
    field = array_field(stored)
    dims = [dim.lower() for dim in field.dims or ()]
    guard = _zero_filled(field, (dims.index("time") if "time" in dims else 0,), fill_value)
    zero = internals.applied_attributes(chain).get("add_offset", 0)
    return _ZarrReader(chain[0], guard, zero) if guard else chain[0]


@dataclass(frozen=True, eq=False)
class FileReader:
    """An array in a file. Its errors name the file, and it may mask by that file's own rules."""

    array: Any
    path: Any
    decoding: Decoding | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        stored = np.dtype(self.array.dtype)
        return np.result_type(stored, np.float32) if self.decoding else stored

    def __getitem__(self, key: Any) -> Array:
        with naming_damage(self.path):
            values = np.asarray(self.array[key])
        if self.decoding is None or not values.size:
            return values.astype(self.dtype, copy=False)
        rows = np.atleast_1d(values).reshape((*values.shape[:1], -1) if values.ndim else (1, 1))
        rows = self.decoding.mask(rows, self.dtype, Scratch())
        return np.asarray(rows, self.dtype).reshape(values.shape)


@dataclass(frozen=True, eq=False)
class _ZarrReader:
    array: Any
    guard: ZeroFilledVariable
    zero: float  # what a stored 0 is decoded to

    def __getitem__(self, key: Any) -> Array:
        values = np.asarray(self.array[key])
        if len(key) == values.ndim and all(type(k) is slice and k.step in (None, 1) for k in key):
            spans = zip(key, self.array.shape, strict=True)
            box = tuple(slice(*span.indices(size)[:2]) for span, size in spans)
            self.guard.require_written(box, values, self.zero)
        return values
