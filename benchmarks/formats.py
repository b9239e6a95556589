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


def _quarters(cells, shuffled=True):
    """As each file of a study has its own order of genes."""
    rng, rows = np.random.default_rng(0), np.array_split(np.arange(cells.n_obs), 4)
    orders = [rng.permutation(cells.n_vars) if shuffled and i else slice(None) for i in range(4)]
    return [cells[own][:, order].copy() for own, order in zip(rows, orders, strict=True)]


def _collection(path):
    from anndata.experimental import AnnCollection

    return AnnCollection(_quarters(_annotated(path)), join_vars="inner")


def _two_grids(path):
    data = xr.open_zarr(path).X
    data = data.assign_coords(feature=np.arange(data.shape[1]))
    half = data.shape[1] // 2
    return [data[:, :half].rename("a").copy().load(), data[:, half:].rename("b").copy().load()]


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
    "four AnnData": lambda path: _quarters(_annotated(path)),
    "AnnCollection": _collection,
    "DataArrays on two grids": _two_grids,
}


def _write_netcdf(path, folder, n_files):
    data = xr.open_zarr(path).drop_encoding().rename(sample="time")
    data = data.assign_coords(time=np.arange(data.sizes["time"]))
    for i, rows in enumerate(np.array_split(data.time.values, n_files)):
        data.isel(time=slice(rows[0], rows[-1] + 1)).to_netcdf(folder / f"{i}.nc")


def _write_members(path, folder):
    data = xr.open_zarr(path).drop_encoding().rename(sample="time")
    length = data.sizes["time"] // 4
    for i in range(4):
        run = data.isel(time=slice(i * length, (i + 1) * length))
        run.assign_coords(time=np.arange(length), realization=i).to_netcdf(folder / f"{i}.nc")


def _write_h5ads(parts, folder):
    for i, part in enumerate(parts):
        part.write_h5ad(folder / f"{i}.h5ad")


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
    "netCDF members": ("*.nc", _write_members),
    "four h5ad": ("*.h5ad", lambda path, folder: _write_h5ads(_quarters(_annotated(path)), folder)),
    "zipped zarr": ("data.zarr.zip", _write_zip),
    "npy": ("data.npy", lambda path, folder: np.save(folder / "data.npy", _values(path))),
    "Parquet": ("", lambda path, folder: _dask_frame(path).to_parquet(folder)),
    "h5ad": ("data.h5ad", lambda path, folder: _annotated(path).write_h5ad(folder / "data.h5ad")),
}


def _counts(path):
    import anndata

    return anndata.read_zarr(path)


def _write_10x(path, folder, antibodies=0):
    """With wide indices, each cell's in falling order. It is not compressed."""
    import h5py

    cells = _counts(path)
    backwards = cells.X[::-1]
    with h5py.File(folder / "data.h5", "w") as file:
        group = file.create_group("matrix")
        group["data"] = backwards.data[::-1].astype("int32")
        group["indices"] = backwards.indices[::-1].astype("int64")
        group["indptr"], group["shape"] = cells.X.indptr.astype("int64"), cells.shape[::-1]
        group["barcodes"] = cells.obs_names.to_numpy("S")
        group["features/name"] = group["features/id"] = cells.var_names.to_numpy("S")
        kinds = [b"Gene Expression"] * (cells.n_vars - antibodies) + [
            b"Antibody Capture"
        ] * antibodies
        group["features/feature_type"] = np.array(kinds)


# The same, from a store of sparse counts.
COUNTS = {
    "sparse h5ad": ("0.h5ad", lambda path, folder: _write_h5ads([_counts(path)], folder)),
    "four sparse h5ad": (
        "*.h5ad",
        lambda path, folder: _write_h5ads(_quarters(_counts(path), False), folder),
    ),
    "four sparse h5ad in other orders": (
        "*.h5ad",
        lambda path, folder: _write_h5ads(_quarters(_counts(path)), folder),
    ),
    "10x": ("data.h5", _write_10x),
    "10x with antibodies": ("data.h5", lambda path, folder: _write_10x(path, folder, 20)),
}


def saved(path, kind):
    """The folder that holds the store's values as this kind of file, written once."""
    folder = Path(f"{path}.{kind.replace(' ', '-')}")
    if not folder.exists():
        partial = Path(f"{folder}.partial")
        partial.mkdir(exist_ok=True)
        (FILES | COUNTS)[kind][1](path, partial)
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
