"""Raw data, and the same data prepared in float64 NumPy or by scanpy."""

from contextlib import contextmanager

import anndata
import dask
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
from helpers import planted

from dask_spca.passes.planning.costs import Costs, Route

ROUTES = [Route.FULL, Route.BY_ROWS, Route.BY_COLUMNS, Route.KEPT]


@contextmanager
def on_route(route):
    """Gives the `method`, and makes small data take that route in many blocks."""
    routes = (route, Route.BY_ROWS) if route == Route.KEPT else (route,)
    with dask.config.set(spca_costs=Costs(routes, block_bytes=2**13, n_tasks=3)):
        yield "covariance" if route == Route.FULL else "reduced"


def climate(n_samples=240, freq="MS", dtype="float64", cycle=5.0, calendar=None, n_lon=8):
    """Anomalies on a 5 x n_lon grid, under a seasonal cycle and a trend. Two cells are land."""
    cftime = {"calendar": calendar, "use_cftime": True} if calendar else {}
    time = xr.date_range("1990-01-01", periods=n_samples, freq=freq, **cftime)
    rng, size = np.random.default_rng(1), 5 * n_lon
    angle = 2 * np.pi * np.arange(n_samples) / (12 if freq == "MS" else 365.2425)
    values = planted(n_samples, size, mean=280.0)
    values += cycle * np.sin(angle[:, None] + rng.uniform(0, 6, size))
    values += np.linspace(0, 1, n_samples)[:, None] * rng.normal(0, 6, size)
    values[:, [20, 21]] = np.nan
    coords = {"time": time, "lat": np.linspace(-60, 60, 5), "lon": np.arange(n_lon) * 10.0}
    grid = values.reshape(n_samples, 5, n_lon).astype(dtype)
    return xr.DataArray(grid, coords, ("time", "lat", "lon"), "sst")


def cells(n_cells=300, n_genes=120, seed=0):
    """Counts with three programmes, uneven depth and a batch effect."""
    rng = np.random.default_rng(seed)
    batch = rng.integers(3, size=n_cells)
    logs = rng.normal(-1, 1.2, n_genes) + rng.normal(0, 0.5, (3, n_genes))[batch]
    for i in range(3):
        logs[:, 6 * i : 6 * i + 6] += 1 + rng.normal(0, 1.5 - 0.2 * i, (n_cells, 1))
    logs[:, -1] = 6  # never zero
    counts = rng.poisson(np.exp(logs + rng.normal(0, 0.4, (n_cells, 1)))).astype("float32")
    obs = pd.DataFrame(
        {
            "batch": pd.Categorical(batch),  # numbers, yet groups
            "donor": np.array(["ann", "bo"])[rng.integers(2, size=n_cells)],
            "age": rng.uniform(20, 70, n_cells),
            "passed": rng.random(n_cells) < 0.8,
        },
        [f"cell{i}" for i in range(n_cells)],
    )
    var = pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)])
    return anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, var)


def groups(labels):
    labels = np.asarray(labels)
    return (labels[:, None] == np.unique(labels)).astype(float)


def days(data):
    time = data.indexes["time"]
    return np.array([(when - time[0]).total_seconds() / 86400 for when in time])[:, None]


def harmonics(data, year=365.2425):
    angles = 2 * np.pi * days(data) / year * np.arange(1, 5)
    return np.hstack([np.cos(angles), np.sin(angles)])


def residuals(values, *designs):
    """Each column is fitted on its own values, and its gaps stay NaN."""
    values = np.array(values, float).reshape(len(values), -1)
    design = np.column_stack([np.ones(len(values)), *designs])
    design /= np.linalg.norm(design, axis=0)
    for column in values.T:
        if (known := ~np.isnan(column)).any():
            column[known] -= design[known] @ np.linalg.lstsq(design[known], column[known])[0]
    return values


def lognorm(counts):
    counts = np.asarray(counts.toarray() if hasattr(counts, "toarray") else counts, float)
    return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))


def clipped(values, most):
    mean, deviation = np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)
    return np.clip(values, mean - most * deviation, mean + most * deviation)


def variable_genes(logs, count):
    import scanpy

    scanpy.pp.highly_variable_genes(adata := anndata.AnnData(logs), n_top_genes=count)
    return adata.var["highly_variable"].to_numpy()


def scores_of(result, prepared):
    """From data that is centred already, with NaN for features that were left out."""
    weighted = np.nan_to_num(result.loadings * result.weight).reshape(result.sizes["component"], -1)
    return np.nan_to_num(prepared) @ weighted.T
