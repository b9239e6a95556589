"""Labels and rules that could be misread select and remove what their writer meant, or fail."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_covariance, planted
from raw_data import climate, residuals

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
