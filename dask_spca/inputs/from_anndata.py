"""Opens AnnData objects, and their .h5ad and zarr files without loading the matrix."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import zarr

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.inputs.columns import index_coordinates, row_coordinates
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.from_arrays import any_array
from dask_spca.labels.samples import label_name
from dask_spca.labels.storable import Coordinates
from dask_spca.table import Decoding
from dask_spca.table.absent_chunks import SparseIndices, SparsePointers, ZeroFilledVariable
from dask_spca.table.file_storage import naming_damage
from dask_spca.table.sparse_storage import CompressedStorage


def is_anndata(data: Any) -> bool:
    return hasattr(data, "obs_names") and hasattr(data, "layers")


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
    var = _in_memory(matrices[name].var)
    return annotated(
        _matrix(getattr(values, "group", values)),
        name,
        var,
        cell_labels(lambda: _in_memory(adata.obs), wanted),
    )


def from_h5ad(path: Path, wanted: Wanted) -> Contents:
    h5py = require("h5py", "anndata", "Reading .h5ad")
    with h5py.File(path, "r") as file:
        found = from_anndata_group(file, wanted)

    def obs() -> Any:
        with naming_damage(path), h5py.File(path, "r") as file:
            return _table(file["obs"])

    return annotated(found.fields[0], found.fields[0].name, found.masks, cell_labels(obs, wanted))


def from_anndata_group(group: Any, wanted: Wanted) -> Contents:
    places = {"X": ("X", "var")}
    raw = "raw." if "raw.X" in group else "raw/"  # early files have no group for it
    places["raw"] = (f"{raw}X", f"{raw}var")
    places |= {name: (f"layers/{name}", "var") for name in group.get("layers", default=())}
    name = _chosen([name for name, (matrix, _) in places.items() if matrix in group], wanted)
    matrix, var = places[name]
    return annotated(
        _matrix(group[matrix]),
        name,
        _table(group[var]),
        cell_labels(lambda: _table(group["obs"]), wanted),
    )


def _chosen(names: list[str], wanted: Wanted) -> str:
    name, *others = wanted.among(names, names if wanted.asked or "X" not in names else ["X"])
    if others:
        raise InputError("Set variables to one matrix of an AnnData: 'X', 'raw' or a layer's name.")
    return name


def cell_labels(obs: Callable[[], Any], wanted: Wanted) -> Callable[[], Coordinates]:
    """The cells' names, and the `obs` columns that options name."""
    if wanted.sample_labels:
        wanted.require_labels(list(obs()))

    def coordinates() -> Coordinates:
        table = obs()
        names = [name for name in wanted.labels if name in table]
        if unknown := {name for name in wanted.mentioned if name not in table and "." not in name}:
            # Any column of dates may serve "season" and "trend". For a slip, all are choices.
            dated = unknown <= {"season", "trend", "time"}
            names += [name for name in table if not dated or table[name].dtype.kind == "M"]
        return row_coordinates(table.index, {label_name(name): table[name] for name in names})

    return coordinates


def annotated(
    field: Field, name: str | None, var: Any, rows: Callable[[], Coordinates]
) -> Contents:
    def coordinates(dims: Collection[str]) -> Coordinates:
        found = index_coordinates("feature", var.index) if "feature" in dims else {}
        return found | (rows() if "sample" in dims else {})

    return Contents([replace(field, name=name, dims=("sample", "feature"))], coordinates, masks=var)


def _matrix(node: Any) -> Field:
    if hasattr(node, "shape"):
        return any_array(node)
    attrs = node.attrs
    n_rows, n_columns = map(int, attrs["shape"] if "shape" in attrs else attrs["h5sparse_shape"])
    data, indices, indptr = (node[name] for name in ("data", "indices", "indptr"))
    layout = str(attrs.get("encoding-type") or attrs.get("h5sparse_format") or "")
    if not layout and n_rows == n_columns:
        raise InputError("The sparse matrix does not say whether it is CSR or CSC. Write it again.")
    by_rows = "csr" in layout if layout else indptr.shape[0] == n_rows + 1
    arrays = [any_array(array).storage for array in (data, indices, indptr)]
    if isinstance(data, zarr.Array) and not (data.fill_value or indices.fill_value):
        arrays = [
            ZeroFilledVariable(data, (0,), Decoding(), "the matrix from anndata.read_zarr"),
            SparseIndices(indices, indptr),
            SparsePointers(indptr, data.size, n_columns if by_rows else n_rows),
        ]
    return Field(CompressedStorage(arrays, (n_rows, n_columns), by_rows))


def _in_memory(table: Any) -> Any:
    """`read_lazy` gives obs and var as lazy stand-ins for DataFrames."""
    return table.to_memory() if hasattr(type(table), "to_memory") else table


def _is_table(node: Any) -> bool:
    return bool(node.dtype.names) if hasattr(node, "dtype") else "_index" in node.attrs


def _table(node: Any) -> Any:
    """obs or var as a DataFrame. Early files hold them as records, with the names first."""
    if hasattr(node, "dtype"):
        records = node[...]
        return pd.DataFrame(records).set_index(records.dtype.names[0])
    io = require("anndata.io", "anndata", "Reading AnnData files")
    if node.attrs.get("encoding-type") == "dataframe" and "encoding-version" in node.attrs:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*without encoding metadata")
            return io.read_elem(node)
    index = node.attrs.get("_index", "_index" if "_index" in node else "index")
    index = index.decode() if isinstance(index, bytes) else index
    names = [name for name in node if name not in (index, "__categories")]
    return pd.DataFrame({name: _column(node[name]) for name in names}, _column(node[index]))


def _column(node: Any) -> Any:
    """A column of a table that another program wrote without anndata's attributes."""
    if hasattr(node, "dtype"):
        values = node[...]
        if values.dtype.kind in "OS":
            return [item.decode() if isinstance(item, bytes) else item for item in values]
        return values
    if "codes" in node:
        return pd.Categorical.from_codes(node["codes"][...], _column(node["categories"]))
    values = pd.array(_column(node["values"]))
    values[node["mask"][...]] = None
    return values
