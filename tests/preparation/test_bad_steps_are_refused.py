"""Options that cannot be applied get a message before the data is read."""

import numpy as np
import pytest
from helpers import CountingStore, planted, stored
from raw_data import cells, climate

import dask_spca as spca
from dask_spca import InputError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regress_out": "seasons"}, "no term 'seasons'.*'season', 'trend', .*'time'"),
        ({"regress_out": "lat"}, "no term 'lat'"),
        ({"regress_out": "index"}, "'index' for every sample.*missing for time=1990-03"),
        ({"regress_out": "index.month"}, "'index' does not hold dates"),
        ({"regress_out": ["time.year", "season"], "samples": "1990"}, "nothing is left"),
        (
            {"regress_out": "season", "samples": slice("1990", "1991-02"), "n_components": 3},
            "at most 2",
        ),
        ({"samples": {"time": slice("2050", None)}}, "samples selects nothing"),
        ({"samples": np.zeros(240, bool)}, "samples selects nothing"),
        ({"samples": np.ones(7, bool)}, "samples has the shape"),
        ({"samples": ["1990-01", "1890-01"]}, "no sample dated '1890-01'"),
        ({"samples": {"time": slice("01/02/1990", None)}}, "not a date"),
        ({"samples": {"run": 1}}, "no such label.*'time.month'"),
        ({"samples": "index"}, "not boolean"),
        ({"preprocess": "log"}, "'log1p' or 'lognorm'"),
        ({"clip": 0}, "clip must be"),
        ({"highly_variable": 0}, "highly_variable must be"),
        ({"highly_variable": 5, "n_nonzero": 6}, "n_nonzero"),
    ],
    ids=str,
)
def test_before_any_read(tmp_path, options, message):
    index = np.where(np.arange(240) == 2, np.nan, np.arange(240) % 5)
    store = CountingStore(
        stored(tmp_path, climate().assign_coords(index=("time", index)), (60, 5, 8))
    )
    with pytest.raises(InputError, match=message):
        spca.fit(store, **options)
    assert not any(key.startswith("sst") for key in store.reads)


def test_labels_that_the_data_lacks():
    with pytest.raises(InputError, match="'season' needs dates"):
        spca.fit(planted(), regress_out="season")
    adata = cells()
    with pytest.raises(InputError, match=r"'btach'.*'batch', 'donor'"):
        spca.fit(adata, regress_out="btach")
    with pytest.raises(InputError, match="no sample labelled 'cy'"):
        spca.fit(adata, samples={"donor": ["ann", "cy"]})
    adata.obs.loc["cell7", "batch"] = np.nan
    with pytest.raises(InputError, match="missing for cell7"):
        spca.fit(adata, regress_out="batch")
    assert spca.fit(adata, regress_out="batch", samples={"batch": [0, 1]}).n_samples > 100


def test_values_that_a_step_cannot_take():
    with pytest.raises(InputError, match=r"negative value -\d"):
        spca.fit(planted(mean=0), preprocess="lognorm")
    with pytest.raises(InputError, match="highly_variable is for logarithms"):
        spca.fit(cells(), highly_variable=20)
    values = planted()
    values[5, 3] = np.inf
    with pytest.raises(InputError, match="infinity"):
        spca.fit(values, clip=3)


def test_scores_need_effects_that_the_fit_saw():
    adata, daily = cells(), climate(1100, "D")
    result = spca.fit(adata, regress_out="batch", samples={"batch": [0, 2]}, n_nonzero=4)
    with pytest.raises(InputError, match="never saw batch=1"):
        spca.transform(result, adata)
    with pytest.raises(InputError, match="scores need the labels"):
        spca.inverse_transform(result, np.ones((3, result.sizes["component"])))
    result = spca.fit(daily, regress_out="season", samples={"time.season": "DJF"}, n_nonzero=4)
    with pytest.raises(InputError, match="never saw month=3"):
        spca.transform(result, daily)


def test_a_subset_of_genes_has_other_totals():
    adata = cells()
    result = spca.fit(adata, preprocess="lognorm", highly_variable=40, n_nonzero=4)
    with pytest.raises(InputError, match="lacks 80 of the 120 features"):
        spca.transform(result, adata[:, result.feature_mean.notnull().values])
