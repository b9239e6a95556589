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
from dask_spca.table import InMemory
from dask_spca.table.dask_storage import DaskStorage
from dask_spca.table.file_storage import Hdf5Storage, NpyStorage
from dask_spca.table.storage import is_sparse


def any_array(values: Any) -> Field:
    if isinstance(values, zarr.Array):
        return replace(array_field(values), dims=None)
    if is_dask_collection(values):
        return _unwrapped(values) or Field(
            DaskStorage(values), unmasked_fills=_unmasked_fills(values)
        )
    if is_sparse(values):
        from scipy.sparse import csr_array

        return Field(InMemory(csr_array(values.tocsr())))
    if "h5py" in sys.modules and isinstance(values, sys.modules["h5py"].Dataset):
        return Field(Hdf5Storage(values), attrs=dict(values.attrs))
    try:
        array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    except ValueError:
        raise InputError("The data is ragged. Pass rows of one length, with NaN in gaps.") from None
    if not array.ndim:
        raise InputError(
            f"Cannot read a {type(values).__name__}. Pass a path, or an xarray, dask, NumPy, "
            "SciPy, pandas or AnnData object with one row per sample."
        )
    return Field(InMemory(array.astype(array.dtype.newbyteorder("="), copy=False)))


def _unwrapped(array: Any) -> Field | None:
    """The zarr array behind `from_zarr` or `open_zarr`, which is read far faster directly.

    Anything that is not recognised goes through its dask graph.
    """
    if not (chain := untouched_chain(array, zarr.Array)):
        return None
    inner, attrs = chain[-1], applied_attributes(chain)
    field = array_field(inner)
    if inner.metadata.zarr_format == 2 and inner.fill_value == 0 and "missing_value" in attrs:
        # xarray took zarr's default fill value for a mask.
        declared = np.ravel(field.attrs.get("missing_value", [])).tolist()
        attrs["missing_value"] = [v for v in attrs["missing_value"] if v != 0 or v in declared]
    # Behind xarray, only the decoding that it was going to apply counts.
    return replace(field, dims=None, attrs=field.attrs if len(chain) == 1 else attrs)


def _unmasked_fills(array: Any) -> tuple[Any, ...]:
    fills = []
    for *wrappers, stored in stored_chains(array, zarr.Array):
        masked = applied_attributes(wrappers).get("missing_value", [])
        fill = stored.fill_value if stored.dtype.kind in "iuf" else None
        if fill and not np.isnan(fill) and fill not in masked:
            fills.append(fill)
    return tuple(fills)


def from_npy(path: Path) -> Contents:
    return Contents([Field(NpyStorage(path))])
