"""Labels and rules that could be misread select and remove what their writer meant, or fail."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_covariance, planted
from raw_data import climate, lognorm, residuals, scores_of

import dask_spca as spca
from dask_spca import InputError

SMALL = {"n_components": 2, "n_nonzero": 3}


def table(n_rows=60):
    return pd.DataFrame(planted(n_rows, 40)[:, :4], columns=list("abcd"))


def test_a_mask_in_a_dict_is_not_taken_for_the_labels_0_and_1():
    data = climate().assign_coords(lon=np.arange(8), run=("time", np.arange(240) % 3))
    with pytest.raises(InputError, match="'run' is a mask"):
        spca.covariance(data, samples={"run": data.run == 2})
    with pytest.raises(InputError, match="'lon' is a mask"):
        spca.covariance(data, features={"lon": data.lon > 3})


def test_a_term_names_one_column_even_with_a_dot_or_a_number():
    values, term = table(), np.arange(60) % 7
    for name in ("a.length", 9):
        found = spca.covariance(values.join(pd.Series(term, name=name)), regress_out=name)
        assert_covariance(found, residuals(values, term), 1e-12)
    for given in (term / 2, values[["a"]]):
        with pytest.raises(InputError, match="takes names, not values"):
            spca.covariance(values, regress_out=given)


def test_a_date_that_cannot_be_is_refused():
    with pytest.raises(InputError, match="'1995-31-01' is not a date"):
        spca.covariance(climate(), samples={"time": slice("1995-31-01", None)})


def test_a_missing_date_has_no_season():
    dates = pd.date_range("2001", periods=60, freq="MS").where(np.arange(60) != 5)
    with pytest.raises(InputError, match=r"needs 'time\.season' for every sample"):
        spca.covariance(table().set_index(dates), regress_out="time.season")


def test_the_scores_of_one_sample_rebuild_it():
    data = climate()
    result = spca.fit(data, regress_out=["season", "trend"], **SMALL)
    scores = spca.transform(result, data).compute()
    np.testing.assert_allclose(
        spca.inverse_transform(result, scores[5]), spca.inverse_transform(result, scores)[5]
    )


def test_a_range_of_months_passes_the_turn_of_the_year():
    data = climate()
    winter = data[data.time.dt.month.isin([11, 12, 1, 2])].values.reshape(80, -1)
    assert_covariance(spca.covariance(data, samples={"time.month": slice(11, 2)}), winter, 1e-12)
    for part, typed in (("month", [1, 13]), ("season", ["DJF", "jja"])):
        with pytest.raises(InputError, match=f"'time.{part}' takes the values"):
            spca.covariance(data, samples={f"time.{part}": typed})


@pytest.mark.parametrize("years", [range(1991, 1993), {1991, 1992}], ids=str)
def test_years_may_come_in_any_collection(years):
    assert spca.covariance(climate(), samples={"time": years}).n_samples == 24


def test_a_time_in_another_zone_is_the_same_instant():
    local = pd.date_range("2001", periods=60, freq="h", tz="America/New_York")
    values, utc = table().set_index(local), local.tz_convert("UTC")
    for rule in (slice(utc[10], utc[19]), utc[10:20]):
        found = spca.covariance(values, samples={"time": rule})
        assert_covariance(found, values.to_numpy()[10:20], 1e-12)


def test_true_and_false_in_a_csv_file_choose_samples(tmp_path):
    values, passed = table(), np.arange(60) % 3 > 0
    values.assign(passed=passed).to_csv(tmp_path / "table.csv", index=False)
    found = spca.covariance(tmp_path / "table.csv", samples="passed")
    assert_covariance(found, values.to_numpy()[passed], 1e-12)
    assert_covariance(spca.covariance(tmp_path / "table.csv"), np.c_[values, passed], 1e-12)


@pytest.mark.parametrize("term", ["season", "trend"])
def test_a_column_is_not_passed_over_for_the_dates(term):
    values = table().assign(**{term: np.arange(60) % 2, "date": pd.date_range("2001", periods=60)})
    with pytest.raises(InputError, match="the label of that name or the dates"):
        spca.covariance(values, regress_out=term)


def test_a_trend_in_dates_is_not_applied_to_numbers():
    dated = climate()
    counted = dated.assign_coords(time=np.arange(240) * 30.0)
    for first, later in ((dated, counted), (counted, dated)):
        with pytest.raises(InputError, match="'trend' was fitted on"):
            spca.transform(spca.fit(first, regress_out="trend", **SMALL), later)


def test_a_month_in_which_a_cell_has_no_values_gets_its_mean():
    data = climate()
    data[data.time.dt.month == 7, 0, 0] = np.nan
    cell = spca.fit(data, regress_out="season", missing="mean", **SMALL).isel(lat=0, lon=0)
    assert float(cell.feature_mean) == pytest.approx(float(data[:, 0, 0].mean()), abs=1e-3)
    assert float(cell.covariate_effect.sel(covariate="season=7")) == pytest.approx(0, abs=1e-3)


def test_a_column_that_chose_samples_is_not_counted_in_later_totals():
    counts = table().abs()
    with_age = counts.assign(age=np.arange(60) % 9 * 100.0)
    result = spca.fit(with_age, preprocess="lognorm", samples={"age": slice(200, None)}, **SMALL)
    logs = lognorm(counts)
    expected = scores_of(result, logs - logs[with_age.age >= 200].mean(axis=0))
    np.testing.assert_allclose(spca.transform(result, with_age), expected, atol=1e-10)


def test_covariates_are_matched_by_name():
    data = climate()
    result = spca.fit(data, regress_out=["season", "trend"], **SMALL)
    np.testing.assert_array_equal(
        spca.transform(result.sortby("covariate"), data), spca.transform(result, data)
    )
    with pytest.raises(InputError, match="lacks some of its covariates"):
        spca.transform(result.sel(covariate="trend"), data)
