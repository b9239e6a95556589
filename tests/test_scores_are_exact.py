"""`transform` is the projection on the loadings, and `inverse_transform` least squares."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import CountingStore, ocean, planted, stored, table

import dask_spca as spca


@pytest.fixture(scope="module")
def sst():
    return ocean(dtype="float64")


@pytest.fixture(scope="module")
def result(sst):
    return spca.fit(sst, n_components=3, n_nonzero=5)


def projected(result, data, fitted):
    centred = np.nan_to_num(table(data) - table(fitted).mean(axis=0))
    return centred @ np.nan_to_num(table(result.loadings)).T


def least_squares(scores, values, intercept=True):
    design = np.column_stack([scores, np.full(len(scores), float(intercept))])
    return design @ np.linalg.pinv(design) @ values


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_scores_and_reconstruction(sst, center, standardize):
    options = {"center": center, "standardize": standardize, "weights": "coslat"}
    result = spca.fit(sst, n_components=3, n_nonzero=5, **options)
    weight = np.sqrt(np.cos(np.deg2rad(sst.lat.values)))[:, None]
    weight = weight / sst.values.std(axis=0, ddof=1) ** standardize
    analysed = table((sst.values - center * sst.values.mean(axis=0)) * weight)
    expected = np.nan_to_num(analysed) @ np.nan_to_num(table(result.loadings)).T
    scores = spca.transform(result, sst)
    assert scores.dims == ("time", "component")
    np.testing.assert_allclose(scores, expected, atol=1e-10)
    approximation = spca.inverse_transform(result, scores)
    np.testing.assert_allclose(table(approximation), least_squares(expected, table(sst), center))
    xr.testing.assert_identical(approximation.coords.to_dataset(), sst.coords.to_dataset())
    lost = np.nansum(((approximation - sst).values * weight) ** 2) / np.nansum(analysed**2)
    assert 1 - lost == pytest.approx(result.reconstruction_ratio[-1].item())


def test_both_are_lazy(sst, result):
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        approximation = spca.inverse_transform(result, spca.transform(result, sst.chunk(time=30)))
    assert dask.is_dask_collection(approximation)


def test_only_chunks_with_a_loading_are_read(tmp_path):
    values = planted()
    store = CountingStore(stored(tmp_path / "x.zarr", values, (100, 4)))
    result = spca.fit(values, n_nonzero=4)
    np.testing.assert_allclose(spca.transform(result, store), projected(result, values, values))
    assert store.reads == {f"c/{row}/{column}": 1 for row in range(3) for column in range(2)}


def test_one_sample_alone_scores_as_in_the_batch(sst, result):
    whole = spca.transform(result, sst)
    xr.testing.assert_allclose(spca.transform(result, sst[7:8]), whole[7:8])
    xr.testing.assert_allclose(spca.transform(result, sst[7]), whole[7])
    np.testing.assert_allclose(spca.transform(result, sst.values[7:8]), whole[7:8])
    assert spca.transform(result, sst[:0]).shape == (0, 3)
    with pytest.raises(spca.InputError, match="one sample"):
        spca.transform(result, sst.values[7])


def test_new_times_are_centred_by_the_fitted_mean(sst, result):
    later = ocean(9, "float64", seed=5).assign_coords(time=xr.date_range("2030", periods=9)) + 3
    scores = spca.transform(result, later)
    np.testing.assert_array_equal(scores.time, later.time)
    np.testing.assert_allclose(scores, projected(result, later, sst))


@pytest.mark.parametrize("chosen", [2, [2], [3, 1]], ids=str)
def test_reconstruction_from_selected_components(sst, result, chosen):
    scores = spca.transform(result, sst).sel(component=chosen)
    expected = least_squares(scores.values, table(sst))
    for model in (result, result.sel(component=chosen)):
        np.testing.assert_allclose(table(spca.inverse_transform(model, scores)), expected)
    np.testing.assert_allclose(spca.transform(result.sel(component=chosen), sst), table(scores))


def test_scores_that_do_not_fit_the_result(sst, result):
    scores = spca.transform(result, sst)
    with pytest.raises(spca.InputError, match="length 3"):
        spca.inverse_transform(result, scores.values[:, :2])
    with pytest.raises(spca.InputError, match="no component 3"):
        spca.inverse_transform(result.sel(component=[1, 2]), scores)


def test_features_are_matched_by_label(sst, result):
    for data in (
        sst.transpose("lon", "time", "lat"),
        sst[:, ::-1, [3, 1, 0, 2, 5, 4]],
        sst.assign_coords(lat=sst.lat.astype("float32")),
        sst.reindex(lon=[-60, *sst.lon.values]),
        sst.drop_sel(lat=30),  # no loading lies there
    ):
        np.testing.assert_allclose(spca.transform(result, data), projected(result, sst, sst))
    np.testing.assert_allclose(
        spca.transform(result.transpose("lon", "lat", ...), sst), projected(result, sst, sst)
    )


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(planted()).add_prefix("x")
    result = spca.fit(frame, n_nonzero=4)
    shuffled = frame.iloc[:, ::-1].drop(columns="x20")
    np.testing.assert_allclose(spca.transform(result, shuffled), projected(result, frame, frame))
    with pytest.raises(spca.InputError, match="lacks the feature x2,"):
        spca.transform(result, frame.drop(columns="x2"))
    with pytest.raises(spca.InputError, match="24 against 23"):
        spca.transform(result, frame.values[:, 1:])


def test_columns_with_labels_that_are_saved_as_text_are_matched_too():
    frame = pd.DataFrame(planted(), columns=[*range(23), "last"])
    result = spca.fit(frame, n_nonzero=4)
    np.testing.assert_allclose(
        spca.transform(result, frame.iloc[:, ::-1]), projected(result, frame, frame)
    )


def test_a_lacking_grid_cell_is_named(sst, result):
    with pytest.raises(spca.InputError, match="lacks the feature lat=-60, lon=0"):
        spca.transform(result, sst.drop_sel(lat=-60))


def test_gaps(sst, result):
    holed = sst.copy()
    holed[3] = np.nan
    assert spca.transform(result, holed).isnull().all("component").values.nonzero()[0] == [3]
    holed[5, 0, 0] = np.nan
    with pytest.raises(spca.InputError, match=r"lat=-60, lon=0 .*missing='mean'"):
        spca.transform(result, holed).compute()
    expected = projected(result, holed, sst)
    expected[3] = np.nan
    np.testing.assert_allclose(spca.transform(result, holed, missing="mean"), expected)


def test_a_sample_that_the_fit_skipped_has_no_score():
    values = planted()
    values[7, :12] = values[9, :4] = np.nan
    result = spca.fit(values, n_components=1, n_nonzero=4, features=range(12), missing="mean")
    scores = spca.transform(result, values).values[:, 0]
    assert result.n_samples == 299
    assert np.flatnonzero(np.isnan(scores)).tolist() == [7]
    assert scores[9] == 0
