"""However the rows arrive, `update` and `merge` give the covariance of all of them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_covariance, assert_exact, ocean, planted, stored
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import dask_spca as spca


def table_with(missing, rng):
    """A large mean, a constant, land and empty samples, and gaps where they are allowed."""
    n_samples, n_features = rng.integers(12, 40), rng.integers(5, 9)
    values = rng.standard_normal((n_samples, n_features)) @ rng.standard_normal((n_features,) * 2)
    values += 1e4 * rng.standard_normal(n_features)
    values[:, 1], values[:, 2] = 7.1, np.nan
    if missing != "raise":
        gaps = rng.random(values.shape) < rng.choice([0.02, 0.4])
        gaps[: n_samples // 2, 3] = True  # a station that opened late
        values[:, 3:][gaps[:, 3:]] = np.nan
    values[rng.integers(n_samples)] = np.nan
    return values


@given(
    seed=st.integers(0, 2**32),
    missing=st.sampled_from(["raise", "mean", "drop_features"]),
    cuts=st.lists(st.integers(0, 40), min_size=1, max_size=6),
)
def test_any_split_in_any_order_equals_one_pass(seed, missing, cuts):
    rng = np.random.default_rng(seed)
    values = table_with(missing, rng)
    names = np.array([f"x{i}" for i in range(values.shape[1])])
    whole = xr.DataArray(values, {"station": names}, ("time", "station"))
    batches = np.split(np.arange(len(values)), sorted(cuts))
    parts = []
    for i in rng.permutation(len(batches)):
        batch = whole[batches[i], rng.permutation(len(names))]
        if parts and rng.random() < 0.5:
            parts.append(parts.pop(rng.integers(len(parts))).update(batch))
        else:
            parts.append(spca.covariance(batch, missing=missing))
    while len(parts) > 1:
        first, second = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        parts.append(first.merge(second))

    (found,), filled_rows = parts, ~np.isnan(values).all(axis=1)
    order = [names.tolist().index(name) for name in found.matrix.station.values]
    expected = values[filled_rows][:, order]
    if missing == "drop_features":
        expected[:, np.isnan(expected).any(axis=0)] = np.nan
    # A feature with one value has no variance, which NumPy's mean would give it by rounding.
    assert_covariance(found, expected - np.nan_to_num(np.fmax.reduce(expected)), 1e-10)
    assert found.n_samples == filled_rows.sum()


def test_row_by_row_from_nothing_gives_the_same_fit():
    data = ocean(40)
    covariance = spca.covariance(data[:0])
    assert covariance.n_samples == 0
    with pytest.raises(spca.InputError, match="samples"):
        spca.fit(covariance)
    for i in range(len(data)):
        covariance = covariance.update(data[i : i + 1]).update(data[:0])
    assert_exact(spca.fit(covariance, n_nonzero=4), data)


def test_neither_side_is_changed():
    values = planted()
    values[::7, 3] = np.nan
    empty, first, second = (spca.covariance(v, missing="mean") for v in np.split(values, [0, 100]))
    empty.merge(first).merge(second).update(values)
    first.merge(empty).merge(second)
    assert_covariance(first, values[:100], 1e-12)
    assert_covariance(second, values[100:], 1e-12)


def test_batches_may_be_of_any_kind(tmp_path):
    values = planted()
    batches = np.split(values, 6)
    covariance = spca.covariance(batches[0])
    np.save(tmp_path / "batch.npy", batches[5])
    for batch in (
        da.from_array(batches[1], 20),
        sparse.csr_array(batches[2]),
        pd.DataFrame(batches[3]),
        stored(tmp_path / "batch.zarr", batches[4], (20, 7)),
        tmp_path / "batch.npy",
    ):
        covariance = covariance.update(batch)
    assert_covariance(covariance, values, 1e-12)


def test_a_grid_is_matched_by_its_labels():
    data = ocean()
    turned = data[60:].isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    first = spca.covariance(data[:60])
    assert_covariance(first.update(turned), data, 2e-6)
    assert_covariance(first.merge(spca.covariance(turned)), data, 2e-6)


def test_updates_keep_the_selection_and_the_fill_value():
    values, wanted = planted(), np.arange(24) % 3 > 0
    marked = values.copy()
    values[200:220, 4], marked[200:220, 4] = np.nan, -999
    first = spca.covariance(marked[:100], features=wanted, fill_value=-999, missing="mean")
    assert_covariance(first.update(marked[100:]), values[:, wanted], 1e-12)


def test_the_coarsest_precision_is_recorded():
    fine, coarse = spca.covariance(planted()), planted(dtype="float32")
    assert fine.update(coarse).precision == "float32"
    assert fine.update(coarse[:0]).precision == "float64"
    assert fine.update(coarse, precision="float64").precision == "float64"


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (ocean().isel(lon=slice(1, None)), "lon=0 is only in the old data"),
        (ocean().assign_coords(lon=np.arange(6) * 60.0 + 1), "lon=1 is only in the new data"),
        (ocean().rename(lon="x"), "feature dimensions differ"),
        (np.ones((3, 5, 7)), "sizes along"),
        (ocean().where(ocean().lat > -60), "lat=-60, lon=0 is missing"),
    ],
)
def test_other_features_are_a_clear_error(batch, message):
    covariance = spca.covariance(ocean())
    with pytest.raises(spca.InputError, match=message):
        covariance.update(batch)
    with pytest.raises(spca.InputError, match=message):
        covariance.merge(spca.covariance(batch))


def test_covariances_that_cannot_be_combined_are_a_clear_error():
    covariance = spca.covariance(planted())
    for other, message in [
        (spca.covariance(planted(), missing="mean"), "treat gaps differently"),
        (spca.covariance(planted(), features=np.arange(24) > 0), "Only one of the covariances"),
        (spca.Covariance.from_matrix(np.eye(24)), "has no means"),
        (planted(), "To add data, use update"),
    ]:
        with pytest.raises(spca.InputError, match=message):
            covariance.merge(other)
    with pytest.raises(spca.InputError, match="fixed by a covariance's first pass"):
        covariance.update(planted(), missing="mean")
