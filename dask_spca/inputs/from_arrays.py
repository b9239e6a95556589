"""Opens NumPy, SciPy and dask arrays. A dask array that only wraps a zarr array is unwrapped."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from dask.base import is_dask_collection

from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field
from dask_spca.inputs.from_zarr import array_field
from dask_spca.table import InMemory
from dask_spca.table.dask_storage import DaskStorage
from dask_spca.table.file_storage import Hdf5Storage, NpyStorage
from dask_spca.table.storage import is_sparse
from dask_spca.table.visibility import stored_chains

# xarray's lazy wrappers that leave values as they are.
_TRANSPARENT = (
    "ImplicitToExplicitIndexingAdapter",
    "CopyOnWriteArray",
    "MemoryCachedArray",
    "NativeEndiannessArray",
)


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
    layers, original = array.dask.layers, f"original-{array.name}"
    if layers.keys() != {array.name, original}:
        return None
    inner = layers[original][original]
    attrs: dict[str, Any] = {}
    while not isinstance(inner, zarr.Array):
        kind = type(inner).__name__
        if kind == "ZarrArrayWrapper":
            inner = inner.get_array()
        elif kind in _TRANSPARENT or (kind == "LazilyIndexedArray" and _selects_all(inner)):
            inner = inner.array
        elif kind == "_ElementwiseFunctionArray" and (step := _cf_step(inner.func)) is not None:
            inner, attrs = inner.array, attrs | step
        else:
            return None
    if inner.shape != array.shape:
        return None
    field = array_field(inner)
    if inner.metadata.zarr_format == 2 and inner.fill_value == 0 and "missing_value" in attrs:
        # xarray took zarr's default fill value for a mask.
        declared = np.ravel(field.attrs.get("missing_value", [])).tolist()
        attrs["missing_value"] = [v for v in attrs["missing_value"] if v != 0 or v in declared]
    # Behind xarray, only the decoding that it was going to apply counts.
    bare = layers[original][original] is inner
    return replace(field, dims=None, attrs=field.attrs if bare else attrs)


def _unmasked_fills(array: Any) -> tuple[Any, ...]:
    fills = []
    for *wrappers, stored in stored_chains(array):
        steps = (_cf_step(getattr(wrapper, "func", None)) or {} for wrapper in wrappers)
        masked = [value for step in steps for value in step.get("missing_value", [])]
        fill = stored.fill_value if stored.dtype.kind in "iuf" else None
        if fill and not np.isnan(fill) and fill not in masked:
            fills.append(fill)
    return tuple(fills)


def _selects_all(lazy: Any) -> bool:
    keys = lazy.key.tuple
    return lazy.shape == lazy.array.shape and all(
        isinstance(k, slice) and k.step in (None, 1) for k in keys
    )


def _cf_step(function: Any) -> dict[str, Any] | None:
    """The CF attributes that one of xarray's lazy decoding steps applies."""
    name, given = (
        getattr(getattr(function, "func", None), "__name__", ""),
        getattr(function, "keywords", {}),
    )
    if name == "_apply_mask":
        return {"missing_value": list(given["encoded_fill_values"])}
    if name == "_scale_offset_decoding":
        return {key: given[key] for key in ("scale_factor", "add_offset") if given[key] is not None}
    return None


def from_npy(path: Path) -> Contents:
    return Contents([Field(NpyStorage(path))])
