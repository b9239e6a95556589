"""One store's values in every form that users pass, and the least that reading each one costs."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr


def _values(path):
    return zarr.open_array(f"{path}/X", mode="r")[:]


def _frame(path):
    return pd.DataFrame(_values(path)).add_prefix("x")


def _annotated(path):
    import anndata

    return anndata.AnnData(_values(path))


def _dask_frame(path):
    import dask.dataframe as dd

    return dd.from_pandas(_frame(path), npartitions=8)


def _anomalies(path):
    data = xr.open_zarr(path).X
    return data - data.mean("sample")


# Each takes the store's path, and is not timed.
OBJECTS = {
    "path": str,
    "xr.open_zarr": lambda path: xr.open_zarr(path).X,
    "dask array": lambda path: da.from_zarr(f"{path}/X"),
    "lazy anomalies": _anomalies,
    "NumPy": _values,
    "pandas": _frame,
    "dask DataFrame": _dask_frame,
    "AnnData": _annotated,
}


def _write_netcdf(path, folder, n_files):
    data = xr.open_zarr(path).drop_encoding().rename(sample="time")
    data = data.assign_coords(time=np.arange(data.sizes["time"]))
    for i, rows in enumerate(np.array_split(data.time.values, n_files)):
        data.isel(time=slice(rows[0], rows[-1] + 1)).to_netcdf(folder / f"{i}.nc")


def _write_zip(path, folder):
    import zipfile

    with zipfile.ZipFile(folder / "data.zarr.zip", "w") as archive:
        for file in Path(path).rglob("*"):
            if file.is_file():
                archive.write(file, file.relative_to(path))


# The name within a folder, and how to write it there.
FILES = {
    "netCDF": ("0.nc", lambda path, folder: _write_netcdf(path, folder, 1)),
    "netCDF glob": ("*.nc", lambda path, folder: _write_netcdf(path, folder, 4)),
    "zipped zarr": ("data.zarr.zip", _write_zip),
    "npy": ("data.npy", lambda path, folder: np.save(folder / "data.npy", _values(path))),
    "Parquet": ("", lambda path, folder: _dask_frame(path).to_parquet(folder)),
    "h5ad": ("data.h5ad", lambda path, folder: _annotated(path).write_h5ad(folder / "data.h5ad")),
}


def saved(path, kind):
    """The folder that holds the store's values as this kind of file, written once."""
    folder = Path(f"{path}.{kind.replace(' ', '-')}")
    if not folder.exists():
        partial = Path(f"{folder}.partial")
        partial.mkdir(exist_ok=True)
        FILES[kind][1](path, partial)
        partial.rename(folder)
    return str(folder)


def read_anomalies(path):
    """The user's expression, computed block by block and thrown away."""
    data = xr.open_zarr(path).X

    def call():
        mean = data.mean("sample").compute()  # in one graph, dask would hold the whole array
        (data - mean).data.map_blocks(lambda block: block[:1, :1], chunks=(1, 1)).compute()

    return call


def read_parquet(path):
    import dask.dataframe as dd

    return lambda: dd.read_parquet(path).map_partitions(lambda part: part.to_numpy()[:1]).compute()
