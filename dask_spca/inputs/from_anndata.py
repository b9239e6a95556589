"""Opens AnnData objects, and their .h5ad and zarr files without loading the matrix."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import zarr

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.from_arrays import any_array
from dask_spca.inputs.from_frames import index_coordinates
from dask_spca.labels.storable import Coordinates
from dask_spca.table.sparse_storage import CompressedStorage


def is_anndata_group(group: zarr.Group) -> bool:
    return group.attrs.get("encoding-type") == "anndata" or (
        all(name in group for name in ("var", "obs", "X")) and _is_table(group["var"])
    )


def from_anndata(adata: Any, wanted: Wanted) -> Contents:
    matrices = {"X": adata, "raw": adata.raw, **dict.fromkeys(filter(None, adata.layers), adata)}
    name = _chosen([name for name, owner in matrices.items() if owner is not None], wanted)
    values = matrices[name].X if name in ("X", "raw") else adata.layers[name]
    if values is None:
        raise InputError("This AnnData has no X. Set variables to 'raw' or to a layer's name.")
    return _found(
        _matrix(getattr(values, "group", values)), name, matrices[name].var, lambda: adata.obs_names
    )


def from_h5ad(path: Path, wanted: Wanted) -> Contents:
    h5py = require("h5py", "anndata", "Reading .h5ad")
    with h5py.File(path, "r") as file:
        found = from_anndata_group(file, wanted)

    def obs_names() -> Any:
        with h5py.File(path, "r") as file:
            return _table(file["obs"]).index

    return _found(found.fields[0], found.fields[0].name, found.masks, obs_names)


def from_anndata_group(group: Any, wanted: Wanted) -> Contents:
    places = {"X": ("X", "var")}
    raw = "raw." if "raw.X" in group else "raw/"  # early files have no group for it
    places["raw"] = (f"{raw}X", f"{raw}var")
    places |= {name: (f"layers/{name}", "var") for name in group.get("layers", default=())}
    name = _chosen([name for name, (matrix, _) in places.items() if matrix in group], wanted)
    matrix, var = places[name]
    return _found(
        _matrix(group[matrix]), name, _table(group[var]), lambda: _table(group["obs"]).index
    )


def _chosen(names: list[str], wanted: Wanted) -> str:
    name, *others = wanted.among(names, names if wanted.asked or "X" not in names else ["X"])
    if others:
        raise InputError("Set variables to one matrix of an AnnData: 'X', 'raw' or a layer's name.")
    return name


def _found(field: Field, name: str | None, var: Any, obs_names: Callable[[], Any]) -> Contents:
    def coordinates(dims: Collection[str]) -> Coordinates:
        found = index_coordinates("feature", var.index) if "feature" in dims else {}
        return found | (index_coordinates("sample", obs_names()) if "sample" in dims else {})

    return Contents([replace(field, name=name, dims=("sample", "feature"))], coordinates, masks=var)


def _matrix(node: Any) -> Field:
    attrs = {} if hasattr(node, "shape") else node.attrs
    if not attrs:
        return any_array(node)
    layout = str(attrs.get("encoding-type") or attrs["h5sparse_format"])
    n_rows, n_columns = map(int, attrs["shape"] if "shape" in attrs else attrs["h5sparse_shape"])
    arrays = [any_array(node[name]).storage for name in ("data", "indices", "indptr")]
    return Field(CompressedStorage(arrays, (n_rows, n_columns), by_rows="csr" in layout))


def _is_table(node: Any) -> bool:
    return bool(node.dtype.names) if hasattr(node, "dtype") else "_index" in node.attrs


def _table(node: Any) -> Any:
    """obs or var as a DataFrame. Early files hold them as records, with the names first."""
    if hasattr(node, "dtype"):
        records = node[...]
        return pd.DataFrame(records).set_index(records.dtype.names[0])
    return require("anndata.io", "anndata", "Reading AnnData files").read_elem(node)
