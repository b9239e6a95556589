"""Opens lists and dicts of objects, and HDF5 files of cells, of which there may be several."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xarray as xr

from dask_spca._util.files import is_zarr
from dask_spca._util.text import short_names
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.from_10x import from_10x, matrix_groups
from dask_spca.inputs.from_anndata import (
    from_anndata,
    from_anndata_group,
    from_h5ad,
    is_anndata,
    is_anndata_group,
)
from dask_spca.inputs.from_xarray import candidates, from_xarray
from dask_spca.inputs.from_zarr import open_node
from dask_spca.inputs.own_grids import side_by_side
from dask_spca.inputs.several_anndata import for_part, from_collection, is_collection, stacked
from dask_spca.options import ReadOptions
from dask_spca.table.file_storage import naming_damage


def is_several(data: Any) -> bool:
    """AnnData objects, which are more samples, or xarray's, which are more variables."""
    items = list(data.values()) if isinstance(data, dict) else data
    if not (isinstance(items, list | tuple) and items):
        return is_collection(data)
    return all(map(is_anndata, items)) or all(
        isinstance(item, xr.DataArray | xr.Dataset) for item in items
    )


def from_several(data: Any, options: ReadOptions, wanted: Wanted) -> Contents:
    if is_collection(data):
        return from_collection(data, options, wanted)
    items = {str(k): v for k, v in (data.items() if isinstance(data, dict) else enumerate(data))}
    if not is_anndata(next(iter(items.values()))):
        return _variables(items, isinstance(data, dict), wanted)
    if len(set(map(id, items.values()))) < len(items):
        raise InputError("One AnnData is given twice, so its cells would count twice. Drop one.")
    parts = {name: from_anndata(adata, for_part(wanted)) for name, adata in items.items()}
    return stacked(parts, options, wanted)


def _variables(items: Mapping[str, Any], keys_are_names: bool, wanted: Wanted) -> Contents:
    arrays = []
    for key, item in items.items():
        if isinstance(item, xr.Dataset):
            names = [name for name in wanted.names if name in item.data_vars]
            names = names if wanted.asked or names else wanted.among((), candidates(item))
            arrays += [from_xarray(item, Wanted([name])) for name in names]
        else:
            arrays.append(from_xarray(item.rename(key) if keys_are_names else item, Wanted(None)))
    if wanted.asked:
        names = [str(array.fields[0].name) for array in arrays]
        arrays = [arrays[names.index(name)] for name in wanted.among(names, names)]
    return side_by_side(arrays)


def holds_cells(path: Path) -> bool:
    if path.is_dir():
        return is_zarr(path) and _is_anndata_store(open_node(path))
    return path.suffix.lower() == ".h5ad" or _is_10x(path)


def _is_anndata_store(node: Any) -> bool:
    return not hasattr(node, "shape") and is_anndata_group(node)


def _is_10x(path: Path) -> bool:
    if path.suffix.lower() not in (".h5", ".hdf5") or not find_spec("h5py"):
        return False
    import h5py

    if not h5py.is_hdf5(path):
        return False
    with naming_damage(path), h5py.File(path, "r") as file:
        return bool(matrix_groups(file))


def from_files_of_cells(paths: list[Path], options: ReadOptions, wanted: Wanted) -> Contents:
    def opened(path: Path, wanted: Wanted) -> Contents:
        with naming_damage(path):
            if path.is_dir():
                return from_anndata_group(open_node(path), wanted)
            return (from_h5ad if path.suffix.lower() == ".h5ad" else from_10x)(path, wanted)

    if len(paths) == 1:
        return opened(paths[0], wanted)
    parts = [opened(path, for_part(wanted)) for path in paths]
    return stacked(dict(zip(short_names(paths), parts, strict=True)), options, wanted)


def mtx_refusal(place: str) -> InputError:
    """Cell Ranger's folders have genes as rows, and nothing in the format says so."""
    folder, _, name = place.rpartition("/")
    prefix, is_10x, _ = name.partition("matrix.mtx")
    named = f", prefix={prefix!r}" if prefix else ""
    line = (
        f"import scanpy; scanpy.io.read_10x_mtx({folder!r}{named}).write_h5ad('cells.h5ad')"
        if is_10x
        else f"import anndata; anndata.io.read_mtx({place!r}).write_h5ad('matrix.h5ad')"
    )
    rows = "" if is_10x else " (add .T before .write_h5ad if its columns are the samples)"
    return InputError(f"A .mtx file cannot be read in pieces, so convert it once{rows}: {line}")
