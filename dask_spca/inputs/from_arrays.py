"""Opens NumPy, SciPy and dask arrays. A dask array that only wraps a zarr array is unwrapped."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from dask.base import is_dask_collection

from dask_spca._util.internals import applied_attributes, stored_chains, untouched_chain
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field
from dask_spca.inputs.from_zarr import array_field
from dask_spca.inputs.stored_values import representable
from dask_spca.table import InMemory
from dask_spca.table.dask_storage import DaskStorage
from dask_spca.table.decoding import other_signedness
from dask_spca.table.file_storage import NpyStorage, hdf5_storage
from dask_spca.table.storage import is_sparse


def any_array(values: Any) -> Field:
    if isinstance(values, zarr.Array):
        return replace(array_field(values), dims=None)
    if is_dask_collection(values):
        if chain := untouched_chain(values, zarr.Array):
            return _unwrapped(chain)
        return Field(DaskStorage(values), unmasked_fills=_unmasked_fills(values))
    if is_sparse(values):
        from scipy.sparse import csr_array

        return Field(InMemory(csr_array(values.tocsr())))
    if "h5py" in sys.modules and isinstance(values, sys.modules["h5py"].Dataset):
        return _hdf5_field(values)
    try:
        array = np.asanyarray(values)  # a netCDF4 variable gives a masked array
        array = array if np.ma.isMaskedArray(array) else np.asarray(array)
    except ValueError:
        raise InputError("The data is ragged. Pass rows of one length, with NaN in gaps.") from None
    if not array.ndim and isinstance(values, np.ndarray | np.generic):
        raise InputError("The data is a single value. It needs a dimension of samples.")
    if not array.ndim:
        raise InputError(
            f"Cannot read a {type(values).__name__}. Pass a path, or an xarray, dask, NumPy, "
            "SciPy, pandas or AnnData object with one row per sample."
        )
    return Field(InMemory(array.astype(array.dtype.newbyteorder("="), copy=False)))


def _hdf5_field(dataset: Any) -> Field:
    attrs = {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in dataset.attrs.items()
    }
    netcdf = "_NCProperties" in dataset.file.attrs
    store_fill = None if netcdf else hdf5_fill(dataset)
    return Field(hdf5_storage(dataset), attrs=attrs, store_fill=store_fill, netcdf=netcdf)


def hdf5_fill(dataset: Any) -> Any:
    """0 is HDF5's default, so it says nothing."""
    return (dataset.fillvalue or None) if dataset.dtype.kind in "iuf" else None


def _unwrapped(chain: list[Any]) -> Field:
    """The zarr array behind `from_zarr` or `open_zarr`, which is read far faster directly."""
    field = replace(array_field(chain[-1]), dims=None)
    if len(chain) == 1:
        return field
    # Behind xarray, only the decoding that it was going to apply counts.
    packing = applied_attributes(chain)
    masked = packing.pop("missing_value", [])
    declared = np.ravel(field.attrs.get("missing_value", [])).tolist()
    if field.store_fill == 0 and 0 not in declared and (declared or not packing):
        masked = [value for value in masked if value != 0]  # xarray took zarr's default for a mask
    return replace(field, attrs=packing, seen_as_nan=tuple(masked))


def _unmasked_fills(array: Any) -> tuple[Any, ...]:
    fills = []
    for *wrappers, stored in stored_chains(array, zarr.Array):
        masked = applied_attributes(wrappers).get("missing_value", [])
        fill = stored.fill_value if stored.dtype.kind in "iuf" else None
        known = representable(masked, stored.dtype)
        if stored.dtype.kind in "iu":  # xarray masks after it has applied _Unsigned
            known += [
                v.view(stored.dtype) for v in representable(masked, other_signedness(stored.dtype))
            ]
        if fill and not np.isnan(fill) and fill not in known:
            fills.append(fill)
    return tuple(fills)


def from_npy(path: Path) -> Contents:
    return Contents([Field(NpyStorage(path))])
