"""Decides what kind of input an object, path or URL is."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import fsspec
import xarray as xr
import zarr
from dask.utils import natural_sort_key
from zarr.abc.store import Store
from zarr.storage import StorePath

from dask_spca._util.files import as_place, existing, is_zarr, matching
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.delimited.text_file import is_text
from dask_spca.inputs.from_anndata import (
    from_anndata,
    from_anndata_group,
    is_anndata,
    is_anndata_group,
)
from dask_spca.inputs.from_arrays import any_array, from_npy
from dask_spca.inputs.from_csv import from_csv
from dask_spca.inputs.from_frames import from_frame, is_frame
from dask_spca.inputs.from_netcdf import flattened, from_netcdf
from dask_spca.inputs.from_parquet import from_parquet
from dask_spca.inputs.from_xarray import from_xarray
from dask_spca.inputs.from_zarr import array_field, from_group, open_node
from dask_spca.inputs.netcdf_files import loom_refusal
from dask_spca.inputs.several import (
    from_files_of_cells,
    from_several,
    holds_cells,
    is_several,
    mtx_refusal,
)
from dask_spca.options import ReadOptions
from dask_spca.table import parquet_files
from dask_spca.table.file_storage import naming_damage
from dask_spca.table.parquet_files import ParquetFiles
from dask_spca.table.remote import without_secrets

_NETCDF_SIGNATURES = (b"CDF", b"\x89HD")
_JOINED_SIGNATURES = (*_NETCDF_SIGNATURES, b"PAR")


def find(data: Any, options: ReadOptions, wanted: Wanted) -> Contents:
    if (place := as_place(data)) is not None:
        with naming_damage(place):
            return _at_place(place, options, wanted)
    if isinstance(data, Store | StorePath):
        return _in_zarr(open_node(data), wanted)
    if isinstance(data, zarr.Array | zarr.Group):
        return _in_zarr(data, wanted)
    if isinstance(data, xr.DataTree):
        groups = {node.path: node.to_dataset() for node in data.subtree}
        return from_xarray(flattened(groups, wanted), wanted)
    if is_several(data):
        return from_several(data, options, wanted)
    if isinstance(data, xr.DataArray | xr.Dataset):
        return from_xarray(data, wanted)
    if is_frame(data):
        return from_frame(data, wanted, options.features)
    if is_anndata(data):
        return from_anndata(data, wanted)
    if isinstance(data, list | tuple) and data and all(map(as_place, data)):
        places = list(map(as_place, data))
        patterns = [place for place in places if isinstance(place, Path)]
        if len(patterns) < len(places):
            raise InputError("A list of inputs takes local files only. Pass one URL at a time.")
        with naming_damage(patterns[0] if len(patterns) == 1 else "one of the files"):
            return _in_files([path for p in patterns for path in _matches(p)], options, wanted)
    if wanted.asked:
        raise InputError("A plain array has no variables to choose from. Leave out variables.")
    return Contents([any_array(data)])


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
    paths = [] if isinstance(place, str) else _matches(place)
    if isinstance(place, str) and is_text(place):
        return from_csv([place], options, wanted)
    if suffixes[-1:] == [".loom"]:
        raise loom_refusal(without_secrets(place))
    if ".mtx" in suffixes:
        raise mtx_refusal(without_secrets(place))
    if isinstance(place, str):
        return _at_url(place, bool(set(suffixes) & set(parquet_files.SUFFIXES)), options, wanted)
    if not place.is_dir():
        return _in_files(paths, options, wanted)
    if not is_zarr(place) and (matrix := min(place.glob("*.mtx*"), default=None)):
        raise mtx_refusal(matrix.as_posix())
    if not is_zarr(place) and (parts := parquet_files.in_folder(_local(), place.as_posix())):
        return from_parquet(ParquetFiles(parts), wanted, options.features)
    return _in_zarr(open_node(place), wanted)


def _at_url(url: str, named_parquet: bool, options: ReadOptions, wanted: Wanted) -> Contents:
    absent = FileNotFoundError(
        f"There is no Parquet file at {without_secrets(url)}. Check the path."
    )
    if not named_parquet:
        try:
            return _in_zarr(open_node(url, options.storage_options), wanted)
        except FileNotFoundError as error:
            absent = error
    try:
        files = parquet_files.at_url(url, options.storage_options)
    except (InputError, ImportError):
        raise
    except FileNotFoundError:
        raise absent from None
    except Exception as error:  # each remote file system has its own
        cause = without_secrets(f"Cannot open {url} ({type(error).__name__}: {error}).")
        raise (OSError(cause) if named_parquet else absent) from None
    if not files.paths:
        raise absent
    return from_parquet(files, wanted, options.features)


def _matches(pattern: Path) -> list[Path]:
    """A pattern takes Parquet files as their folder would be taken."""
    paths = list(map(existing, matching(pattern)))
    if paths == [pattern]:
        return paths
    if all(map(is_text, paths)):
        return sorted(paths, key=lambda path: natural_sort_key(str(path)))
    shown = [
        p.as_posix() for p in paths if not parquet_files.is_hidden(p.as_posix(), pattern.as_posix())
    ]
    if not shown or _signature(Path(shown[-1])) != b"PAR":
        return paths
    parts = sorted((part for part in shown if Path(part).is_file()), key=natural_sort_key)
    parquet_files.require_no_table_format(_local(), parts)
    return list(map(Path, parts))


def _local() -> Any:
    return fsspec.filesystem("file")


def _in_files(paths: list[Path], options: ReadOptions, wanted: Wanted) -> Contents:
    ((commonest, count),) = Counter(path.resolve() for path in paths).most_common(1)
    if count > 1:
        raise InputError(f"{commonest} is given twice, so its samples would count twice. Drop one.")
    return replace(_by_signature(paths, options, wanted), files=tuple(paths))


def _by_signature(paths: list[Path], options: ReadOptions, wanted: Wanted) -> Contents:
    signatures = {_signature(path) for path in paths}
    first, single = paths[0], len(paths) == 1
    if any(cells := list(map(holds_cells, paths))):
        if not all(cells):
            raise InputError(
                f"Cannot read {paths[cells.index(False)]} together with files of cells."
            )
        return from_files_of_cells(paths, options, wanted)
    if all(is_text(path) and not path.is_dir() for path in paths):
        return from_csv(paths, options, wanted)
    if signatures <= set(_NETCDF_SIGNATURES):
        return from_netcdf(paths, wanted, options)
    if signatures == {b"PAR"}:
        return from_parquet(ParquetFiles(list(map(str, paths))), wanted, options.features)
    if single and signatures == {b"\x93NU"}:
        return from_npy(first)
    if first.suffix == ".npz":
        raise InputError(
            f"{first.name} is an archive of arrays. Pass one of them, from numpy.load, or the "
            "matrix from scipy.sparse.load_npz."
        )
    if single and (first.is_dir() or signatures == {b"PK\x03"}):
        return _in_zarr(open_node(first), wanted)
    odd = next((path for path in paths if _signature(path) not in _JOINED_SIGNATURES), first)
    raise InputError(
        f"Cannot read {odd}{'' if single else ' together with the other matches'}. Pass one zarr "
        "store (a folder or a zip) or .npy file, any number of netCDF, Parquet, CSV or .h5ad "
        "files, or load the data and pass the object."
    )


def _signature(path: Path) -> bytes:
    if existing(path).is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(3)
