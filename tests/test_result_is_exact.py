"""Every variable of a result equals a float64 calculation, before and after it is saved."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_exact, assert_same_fit, ocean, planted, reopened, supports, table

import dask_spca as spca

GRID, BY_COMPONENT = ("lat", "lon"), ("component",)
DIMENSIONS = {
    "loadings": ("component", *GRID),
    "regression": ("component", *GRID),
    "feature_mean": GRID,
    "weight": GRID,
    "score_variance": BY_COMPONENT,
    "score_correlation": ("component", "other_component"),
    "n_nonzero": BY_COMPONENT,
    "sparsity": BY_COMPONENT,
    "explained_variance": BY_COMPONENT,
    "explained_variance_ratio": BY_COMPONENT,
    "cumulative_variance_ratio": BY_COMPONENT,
    "reconstruction_ratio": BY_COMPONENT,
    "pca_variance_ratio": BY_COMPONENT,
    "converged": BY_COMPONENT,
    "n_iter": BY_COMPONENT,
    "total_variance": (),
    "n_samples": (),
}


def test_the_schema():
    result = spca.fit(ocean().assign_attrs(long_name="Temperature"), n_components=3, n_nonzero=4)
    assert {name: variable.dims for name, variable in result.items()} == DIMENSIONS
    assert result.component.values.tolist() == [1, 2, 3]
    assert result.converged.values.tolist() == [True] * 3
    assert result.n_iter.dtype.kind == "i"
    assert result.n_iter.min() >= 1
    assert all(variable.attrs["long_name"] for variable in result.values())
    assert result.loadings.attrs == {"long_name": "Temperature: loading", "units": "1"}
    assert (result.regression.units, result.explained_variance.units) == ("K", "(K)^2")
    assert result.lat.attrs == {"units": "degrees_north"}
    options = json.loads(result.attrs.pop("options"))
    assert options.items() >= {"n_components": 3, "n_nonzero": 4, "missing": "raise"}.items()
    assert result.attrs == {
        "format_version": 1,
        "dask_spca_version": spca.__version__,
        "method": "covariance",
        "n_passes": 1,
    }


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("weights", [None, "coslat"])
def test_every_variable(method, center, standardize, weights):
    sst = ocean(dtype="float64")
    options = {"center": center, "standardize": standardize}
    result = spca.fit(sst, n_components=3, n_nonzero=5, weights=weights, method=method, **options)
    weight = np.sqrt(np.cos(np.deg2rad(sst.lat))) ** bool(weights) * sst[0] ** 0
    analysed = assert_exact(result, sst, weight.values, **options, rtol=1e-9)
    loadings = table(result.loadings)[:, sst[0].notnull().values.ravel()]
    scores, total = analysed @ loadings.T, (analysed**2).sum()
    unit = scores / np.linalg.norm(scores, axis=0)
    expected = {
        "feature_mean": sst.values.mean(axis=0),
        "weight": weight / sst.values.std(axis=0, ddof=1) ** standardize + 0 * sst[0],
        "score_correlation": unit.T @ unit,
        "sparsity": 1 - 5 / 27,
        "explained_variance_ratio": np.linalg.qr(scores)[1].diagonal() ** 2 / total,
        "pca_variance_ratio": np.linalg.svdvals(analysed)[:3] ** 2 / total,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(result[name], value, rtol=1e-8, atol=1e-12, err_msg=name)
    assert (loadings.max(axis=1) == np.abs(loadings).max(axis=1)).all()


def curvilinear():
    sst = ocean().rename(lat="y", lon="x").drop_vars(["y", "x"])
    north = np.linspace(-60, 60, 30, dtype="float32").reshape(5, 6)
    return sst.assign_coords(
        nav_lat=(("y", "x"), north, {"units": "degrees_north"}), nav_lon=(("y", "x"), 2 * north)
    )


def labelled(columns, index=None):
    return pd.DataFrame(planted(120), index, columns)


def calendar():
    days = xr.date_range("2000-02-25", periods=120, calendar="360_day", use_cftime=True)
    return ocean().assign_coords(time=days)


def awkward_attributes():
    sst = ocean().assign_coords(depth=5.0)
    sst.lon.attrs = {"none": None, "flag": True, "map": {"a": 1}, "range": np.array([0, 300])}
    sst.lat.encoding = {"dtype": "int8", "scale_factor": 100}
    return sst


LABELLINGS = {
    "grid": ocean,
    "no labels": planted,
    "360-day calendar": calendar,
    "cftime features": lambda: calendar()[:, :3].rename(time="day").stack(sample=GRID).T,
    "2-D coordinates": curvilinear,
    "stacked features": lambda: ocean().stack(cell=GRID),
    "stacked samples": lambda: (
        xr.concat([ocean(), ocean(seed=1)], "run")
        .stack(case=["run", "time"])
        .transpose("case", ...)
    ),
    "awkward attributes": awkward_attributes,
    "text": lambda: labelled([f"{i:03} β=$x$" for i in range(24)]),
    "mixed": lambda: labelled([*range(23), "last"]),
    "categories": lambda: labelled(pd.CategoricalIndex([f"c{i}" for i in range(24)])),
    "intervals": lambda: labelled(pd.interval_range(0, 24)),
    "periods": lambda: labelled(None, pd.period_range("2000-01", periods=120, freq="M")),
    "time zones": lambda: labelled(
        *(pd.date_range("2020", periods=n, tz="Asia/Tokyo") for n in (24, 120))
    ),
    "column levels": lambda: labelled(pd.MultiIndex.from_product([list("abcd"), range(6)])),
}


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
@pytest.mark.parametrize("kind", LABELLINGS)
def test_a_saved_result_works_like_the_original(tmp_path, kind, suffix):
    data = LABELLINGS[kind]()
    first = data.dims[0] if isinstance(data, xr.DataArray) else None
    result = spca.fit(data, n_nonzero=4, sample_dims=first)
    assert_exact(result, data)
    again = reopened(result, tmp_path / f"result{suffix}")
    xr.testing.assert_identical(again.compute(), result)
    scores = spca.transform(result, data).compute()
    for saved in (again, tmp_path / f"result{suffix}"):
        xr.testing.assert_identical(spca.transform(saved, data).compute(), scores)
        xr.testing.assert_identical(
            spca.inverse_transform(saved, scores), spca.inverse_transform(result, scores)
        )
        tables = spca.top_features(saved), spca.top_features(result)
        pd.testing.assert_frame_equal(*tables, check_dtype=False)  # xarray reopens times in ns
    xr.testing.assert_equal(reopened(scores, tmp_path / f"scores{suffix}").scores, scores)


def test_stacked_features_can_be_unstacked_again(tmp_path):
    result = spca.fit(ocean().stack(cell=GRID), n_nonzero=4, weights="coslat")
    loadings = reopened(result, tmp_path / "x.nc").loadings.set_index(cell=GRID).unstack()
    xr.testing.assert_allclose(loadings, spca.fit(ocean(), n_nonzero=4, weights="coslat").loadings)


def test_coslat_finds_a_two_dimensional_latitude():
    data = curvilinear()
    weight = np.sqrt(np.cos(np.deg2rad(data.nav_lat.values.astype(float))))
    assert_exact(spca.fit(data, weights="coslat"), data, weight)


def test_weights_are_matched_by_label():
    sst = ocean()
    weight = (sst.lat + 100) * (sst.lon + 10)
    assert_exact(spca.fit(sst, weights=weight[::-1].T), sst, weight.values)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_several_variables_survive_saving(tmp_path, suffix):
    data = xr.Dataset({"sst": ocean(), "slp": ocean(seed=1).isel(lat=0, drop=True)})
    result = spca.fit(data, variables=["sst", "slp"], weights={"sst": 1, "slp": 3}, n_nonzero=4)
    again = reopened(result, tmp_path / f"result{suffix}")
    assert again.loadings_slp.dims == ("component", "lon")
    assert (again.weight_slp == 3).all()
    scores = spca.transform(again.sel(component=2), data)
    assert scores.var(ddof=1).values == pytest.approx(result.score_variance[1].item(), rel=1e-5)


def test_a_path_holds_a_whole_result_for_each_budget(tmp_path):
    sst = ocean()
    curve = reopened(spca.path(sst, [2, 4, 8]), tmp_path / "path.nc")
    assert curve.loadings.dims == ("budget", "component", *GRID)
    for budget in (2, 4, 8):
        assert_exact(curve.sel(budget=budget), sst)
        assert (curve.n_nonzero.sel(budget=budget) == budget).all()
    np.testing.assert_allclose(
        spca.transform(curve.sel(budget=4), sst),
        spca.transform(spca.fit(sst, n_nonzero=4), sst),
        atol=1e-3,
    )


def test_a_given_matrix_fits_like_its_data():
    frame = labelled([f"x{i}" for i in range(24)])
    expected, matrix = spca.fit(frame, n_nonzero=4), frame.cov()
    for given in (matrix, matrix[::-1], matrix.values, spca.covariance(frame).matrix):
        covariance = spca.Covariance.from_matrix(given)
        np.testing.assert_allclose(covariance.matrix, matrix, rtol=1e-10)
        result = spca.fit(covariance, n_nonzero=4)
        assert_same_fit(result, expected, atol=1e-9)
        assert result.n_passes == 0
        assert np.isnan(result.n_samples)
    result = spca.fit(spca.Covariance.from_matrix(matrix, n_samples=120), standardize=True)
    assert_exact(result, frame, standardize=True)
    assert result.feature.values.tolist() == list(frame)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_in_a_given_matrix_is_fine(dtype):
    matrix = np.cov(planted(10), rowvar=False).astype(dtype)
    matrix[0, 1] = np.nextafter(matrix[0, 1], 0)
    assert np.linalg.eigvalsh(matrix)[0] < 0
    result = spca.fit(spca.Covariance.from_matrix(matrix), n_nonzero=4)
    assert supports(result) == supports(spca.fit(planted(10), n_nonzero=4))
