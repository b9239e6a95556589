"""Data and independent oracles that several test files share."""

from collections import Counter

import numpy as np
import xarray as xr
import zarr
from zarr.storage import LocalStore, WrapperStore


def planted(n_samples=300, n_features=24, dtype="float64", seed=0, mean=10.0, size=4):
    """Noise plus three factors, on the features 0..size, size..2 size and 2 size..3 size."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_samples, n_features))
    for i, strength in enumerate((4, 3, 2)):
        pattern = strength * np.linspace(1, 1.5, size) * (-1) ** np.arange(size)
        values[:, i * size : (i + 1) * size] += rng.standard_normal((n_samples, 1)) * pattern
    return (values + mean).astype(dtype)


def ocean(n_samples=120, dtype="float32", seed=0):
    """`planted` on a 5 x 6 grid, with three cells of land."""
    values = planted(n_samples, 30, dtype, seed).reshape(n_samples, 5, 6)
    values[:, 3, 1:4] = np.nan
    coords = {
        "time": xr.date_range("2000-01-01", periods=n_samples),
        "lat": ("lat", np.linspace(-60, 60, 5), {"units": "degrees_north"}),
        "lon": np.arange(6) * 60.0,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


def stored(path, values, chunks, **options):
    """A bare zarr array, or for a DataArray a group as xarray writes it."""
    if isinstance(values, xr.DataArray):
        encoding = {values.name: {"chunks": chunks, **options.pop("encoding", {})}}
        values.to_zarr(path, encoding=encoding, consolidated=False, **options)
    else:
        zarr.create_array(path, data=values, chunks=chunks, **options)
    return str(path)


class CountingStore(WrapperStore):
    """Counts the reads of each chunk."""

    def __init__(self, path):
        super().__init__(LocalStore(path, read_only=True))
        self.reads = Counter()

    async def get(self, key, prototype, byte_range=None):
        if "c" in key.split("/"):
            self.reads[key] += 1
        return await self._store.get(key, prototype, byte_range)


def table(data):
    values = data.toarray() if hasattr(data, "toarray") else np.asarray(data)
    return values.astype(float).reshape(len(values), -1)


def filled(values):
    """Empty rows dropped and gaps filled with the column's mean; land stays NaN."""
    values = values[~np.isnan(values).all(axis=1)]
    with np.errstate(invalid="ignore"):
        means = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
    return np.where(np.isnan(values), means, values)


def assert_covariance(covariance, values, tolerance):
    """Equal to NumPy's, within a share of sqrt(Sii Sjj)."""
    values = filled(table(values))
    expected = np.atleast_2d(np.cov(values - values[0], rowvar=False))
    found = covariance.matrix.values
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    deviation = np.sqrt(expected.diagonal())
    assert not (np.abs(found - expected) > tolerance * np.outer(deviation, deviation)).any()


def assert_exact(result, values, weight=1.0, center=True, standardize=False, rtol=1e-5):
    """Every figure of a result, recomputed in float64 from the data and the loadings."""
    values = filled(table(values))
    loadings = result.loadings.values.reshape(result.sizes["component"], -1).T
    used = ~np.isnan(values[0])
    np.testing.assert_array_equal(~np.isnan(loadings[:, 0]), used)
    weight, values, loadings = (
        np.broadcast_to(np.ravel(weight), used.shape)[used],
        values[:, used],
        loadings[used],
    )
    if standardize:
        weight = weight / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, ddof=1), 1)
    raw = (values - center * values.mean(axis=0)) / np.sqrt(len(values) - 1)
    analysed = raw * weight
    scores, total = analysed @ loadings, (analysed**2).sum()
    basis, triangle = np.linalg.qr(scores)
    regression = raw.T @ (scores / np.linalg.norm(scores, axis=0))
    expected = {
        "total_variance": total,
        "n_samples": len(values),
        "score_variance": (scores**2).sum(axis=0),
        "explained_variance": triangle.diagonal() ** 2,
        "cumulative_variance_ratio": np.cumsum(triangle.diagonal() ** 2) / total,
        "reconstruction_ratio": np.cumsum(((basis.T @ analysed) ** 2).sum(axis=1)) / total,
        "n_nonzero": np.count_nonzero(loadings, axis=0),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(result[name], value, rtol=rtol, err_msg=name)
    np.testing.assert_allclose(np.linalg.norm(loadings, axis=0), 1, rtol=1e-12)
    found = result.regression.values.reshape(len(regression.T), -1).T[used]
    slack = (
        rtol * np.linalg.norm(raw, axis=0)[:, None] + 1e-12 * np.abs(values).max(axis=0)[:, None]
    )
    assert (np.abs(found - regression) <= slack).all()
    return analysed


def supports(result):
    loadings = np.nan_to_num(result.loadings.values).reshape(result.sizes["component"], -1)
    return [np.flatnonzero(row).tolist() for row in loadings]


def assert_same_fit(found, expected, atol=1e-5):
    assert supports(found) == supports(expected)
    np.testing.assert_allclose(
        found.loadings.values.ravel(), expected.loadings.values.ravel(), atol=atol
    )
    np.testing.assert_allclose(found.explained_variance, expected.explained_variance, rtol=atol)


def contents(folder):
    """Every file under a folder with its bytes, and every subfolder."""
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def reopened(dataset, path):
    """Saved as netCDF or zarr, by the suffix, and opened the way a user would."""
    if path.suffix == ".nc":
        dataset.to_netcdf(path)
        return xr.load_dataset(path)
    dataset.to_zarr(path, consolidated=False)
    return xr.open_zarr(path, consolidated=False)
