"""Other libraries' out-of-core PCA, each given the blocks that suit it, and the floor."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.array as da
import numpy as np
import zarr
from stores import N_COMPONENTS

_BLOCK_BYTES = 2**26


def row_blocks(path):
    """Whole rows of chunks, about 64 MB at a time: small chunks are slow for all of them."""
    array = zarr.open_array(f"{path}/X", mode="r")
    (rows, _), width = array.chunks, array.shape[1]
    return da.from_zarr(array, chunks=(rows * max(1, _BLOCK_BYTES // (4 * rows * width)), width))


def scanpy_pca(path):
    import anndata
    import scanpy

    def call():
        adata = anndata.AnnData(row_blocks(path))
        scanpy.pp.pca(adata, n_comps=N_COMPONENTS, svd_solver="covariance_eigh")
        return {"passes": 1}

    return call


def scanpy_sparse_pca(path):
    import anndata
    import scanpy
    from anndata.experimental import read_elem_lazy

    def call():
        matrix = zarr.open_group(path, mode="r")["X"]
        adata = anndata.AnnData(read_elem_lazy(matrix, chunks=(20_000, matrix.attrs["shape"][1])))
        scanpy.pp.pca(adata, n_comps=N_COMPONENTS, svd_solver="covariance_eigh")

    return call


def scanpy_from_counts(path, n_genes, count):
    """Its recipe for dask, through to the scores."""
    import anndata
    import scanpy
    from anndata.experimental import read_elem_lazy

    def call():
        matrix = zarr.open_group(path, mode="r")["X"]
        adata = anndata.AnnData(read_elem_lazy(matrix, chunks=(10_000, matrix.attrs["shape"][1])))
        scanpy.pp.normalize_total(adata, target_sum=1e4)
        scanpy.pp.log1p(adata)
        scanpy.pp.highly_variable_genes(adata, n_top_genes=n_genes)
        scanpy.pp.pca(adata, n_comps=count, svd_solver="covariance_eigh")
        adata.obsm["X_pca"].compute()

    return call


def anomalies_and_eof(path):
    """Monthly means and a trend removed by xarray, then xeofs's dense EOF."""
    import xarray as xr
    from xeofs.single import EOF

    def call():
        months = xr.open_zarr(path)["sst"].load().groupby("time.month")  # quicker than lazily
        anomalies = (months - months.mean()).drop_vars("month")
        trend = anomalies.polyfit("time", 1)["polyfit_coefficients"]
        anomalies -= xr.polyval(anomalies["time"], trend)
        EOF(N_COMPONENTS, check_nans=False, random_state=0).fit(anomalies, dim="time")

    return call


def dask_cov(path):
    return lambda: da.cov(row_blocks(path), rowvar=False).compute()


def dask_ml_pca(path):
    from dask_ml.decomposition import PCA

    model = PCA(N_COMPONENTS, svd_solver="randomized", iterated_power=2, random_state=0)
    return lambda: model.fit(row_blocks(path))


def xeofs_pca(path, sparse):
    import xarray as xr
    from xeofs.single import EOF, SparsePCA

    # SparsePCA cannot test for convergence on dask, so its 4 iterations flatter it.
    model = (partial(SparsePCA, max_iter=4) if sparse else EOF)(
        N_COMPONENTS, check_nans=False, random_state=0
    )

    def call():
        values = row_blocks(path)
        coords = {"time": np.arange(values.shape[0]), "cell": np.arange(values.shape[1])}
        model.fit(xr.DataArray(values, coords), dim="time")

    return call


def floor(path, multiply=True):
    """Bare zstd into reused buffers, centring and syrk, on every core. It solves nothing."""
    from numcodecs import Zstd
    from threadpoolctl import threadpool_limits

    array = zarr.open_array(f"{path}/X", mode="r")
    (n, p), (rows, width), cores = array.shape, array.chunks, os.cpu_count()
    stacked = max(1, 4096 // rows) if multiply else 1
    n_rows, n_columns = -(-n // rows), -(-p // width)

    def decode(i, j, out):
        with open(f"{path}/X/c/{i}/{j}", "rb") as file:  # noqa: PTH123
            Zstd().decode(file.read(), out)

    def read(lane):
        chunk = np.empty(array.chunks, array.dtype)
        for number in range(lane, n_rows * n_columns, cores):
            decode(*divmod(number, n_columns), chunk)

    def fold(lane):
        block = np.empty((stacked, rows, n_columns * width), array.dtype)
        chunk, product, total = (
            np.empty(array.chunks, array.dtype),
            np.empty((p, p), array.dtype),
            np.zeros((p, p)),
        )
        for first in range(lane * stacked, n_rows, cores * stacked):
            for i in range(first, min(first + stacked, n_rows)):
                for j in range(n_columns):
                    decode(i, j, block[i - first] if n_columns == 1 else chunk)
                    if n_columns > 1:
                        block[i - first, :, j * width : (j + 1) * width] = chunk
            values = block.reshape(stacked * rows, -1)[: n - first * rows, :p]
            values -= np.ones(len(values), array.dtype) @ values / len(values)
            total += np.matmul(values.T, values, out=product)
        return total

    def call():
        with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
            list(pool.map(fold if multiply else read, range(cores)))
        return {"passes": 1}

    return call
