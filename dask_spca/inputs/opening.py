"""Decides what kind of input an object, path or URL is."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from dask_spca._util.files import as_place, existing, is_zarr, matching
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.from_anndata import (
    from_anndata,
    from_anndata_group,
    from_h5ad,
    is_anndata_group,
)
from dask_spca.inputs.from_arrays import any_array, from_npy
from dask_spca.inputs.from_frames import PARQUET, from_frame, from_parquet, parquet_files
from dask_spca.inputs.from_netcdf import from_netcdf
from dask_spca.inputs.from_xarray import from_xarray
from dask_spca.inputs.from_zarr import array_field, from_group, open_node
from dask_spca.options import ReadOptions
from dask_spca.table.remote import without_secrets

_TEXT = (".csv", ".tsv", ".txt")
_NETCDF_SIGNATURES = (b"CDF", b"\x89HD")


def find(data: Any, options: ReadOptions, wanted: Wanted) -> Contents:
    if (place := as_place(data)) is not None:
        with opening(place):
            return _at_place(place, options, wanted)
    if isinstance(data, Store | StorePath):
        return _in_zarr(open_node(data), wanted)
    if isinstance(data, zarr.Array | zarr.Group):
        return _in_zarr(data, wanted)
    if isinstance(data, xr.DataArray | xr.Dataset):
        return from_xarray(data, wanted)
    if isinstance(data, pd.DataFrame) or (
        hasattr(data, "columns") and hasattr(data, "map_partitions")
    ):
        return from_frame(data, wanted, options.features)
    if hasattr(data, "obs_names") and hasattr(data, "layers"):
        return from_anndata(data, wanted)
    if isinstance(data, list | tuple) and data and all(map(as_place, data)):
        places = list(map(as_place, data))
        paths = [path for place in places if isinstance(place, Path) for path in matching(place)]
        if len(paths) < len(places):
            raise InputError("A list of inputs takes local files only. Pass one URL at a time.")
        with opening("one of the files"):
            return _in_files(paths, options, wanted)
    if wanted.asked:
        raise InputError("A plain array has no variables to choose from. Leave out variables.")
    return Contents([any_array(data)])


@contextmanager
def opening(place: object) -> Iterator[None]:
    """Each format's library has its own exceptions for a damaged file, which rarely name it."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (ValueError, KeyError, EOFError, BadZipFile, OSError) as error:
        if isinstance(error, OSError) and "://" in str(place):
            raise  # the network's fault, not the file's
        raise InputError(
            without_secrets(f"Cannot open {place} ({type(error).__name__}: {error}). ")
            + "Check that it is whole, and of a format that dask-spca reads."
        ) from None


def _in_zarr(node: Any, wanted: Wanted) -> Contents:
    if isinstance(node, zarr.Array):
        return Contents([array_field(node)])
    if node.attrs.get("dask_spca") == "covariance":
        raise InputError(
            "This store is a saved covariance, not data. Open it with Covariance.load."
        )
    return (from_anndata_group if is_anndata_group(node) else from_group)(node, wanted)


def _at_place(place: Path | str, options: ReadOptions, wanted: Wanted) -> Contents:
    suffixes = [suffix.lower() for suffix in Path(without_secrets(place)).suffixes[-2:]]
    paths = [] if isinstance(place, str) else list(map(existing, matching(place)))
    if set(suffixes) & set(_TEXT) and not Path(place).is_dir():
        separator = ", sep='\\t'" if ".tsv" in suffixes else ""
        raise InputError(
            "Text files need choices about headers, separators and labels, so read this one first: "
            "import dask.dataframe as dd; "
            f"data = dd.read_csv({without_secrets(place)!r}{separator})"
        )
    if isinstance(place, str):
        if set(suffixes) & set(PARQUET):
            return from_parquet(place, [], wanted, options)
        return _in_zarr(open_node(place, options.storage_options), wanted)
    if not place.is_dir():
        return _in_files(paths, options, wanted)
    if not is_zarr(place) and (files := parquet_files(place)):
        return from_parquet(place, files, wanted, options)
    return _in_zarr(open_node(place), wanted)


def _in_files(paths: list[Path], options: ReadOptions, wanted: Wanted) -> Contents:
    ((commonest, count),) = Counter(path.resolve() for path in paths).most_common(1)
    if count > 1:
        raise InputError(f"{commonest} is given twice, so its samples would count twice. Drop one.")
    return replace(_by_signature(paths, options, wanted), files=tuple(paths))


def _by_signature(paths: list[Path], options: ReadOptions, wanted: Wanted) -> Contents:
    signatures = {_signature(path) for path in paths}
    first, single = paths[0], len(paths) == 1
    if single and first.suffix.lower() == ".h5ad":
        return from_h5ad(first, wanted)
    if signatures <= set(_NETCDF_SIGNATURES):
        return from_netcdf(paths, wanted, options.fill_value)
    if signatures == {b"PAR"}:
        return from_parquet(paths, paths, wanted, options)
    if single and signatures == {b"\x93NU"}:
        return from_npy(first)
    if first.suffix == ".npz":
        raise InputError(
            f"{first.name} is an archive of arrays. Pass one of them, from numpy.load, or the "
            "matrix from scipy.sparse.load_npz."
        )
    if single and (first.is_dir() or signatures == {b"PK\x03"}):
        return _in_zarr(open_node(first), wanted)
    raise InputError(
        f"Cannot read {first}{'' if single else ' together with the other matches'}. Pass one zarr "
        "store (a folder or a zip), .h5ad or .npy file, any number of netCDF or Parquet files, or "
        "load the data and pass the object."
    )


def _signature(path: Path) -> bytes:
    if existing(path).is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(3)
