"""`SparsePCA` gives `fit`'s numbers, behaves as scikit-learn expects, and loads nothing whole."""

import pickle
from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import assert_exact, assert_same_fit, ocean, planted, stored, table
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import dask_spca as spca

NAMES = [f"x{i}" for i in range(24)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    outcomes = estimator_checks.check_estimator(spca.SparsePCA())
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_the_checks_of_names_that_check_estimator_leaves_out(check):
    check("SparsePCA", spca.SparsePCA())


def test_without_sparsity_it_is_pca():
    values = planted()
    ours, theirs = spca.SparsePCA(3, n_nonzero=24), PCA(3, svd_solver="full")
    scores = ours.fit_transform(values)
    np.testing.assert_allclose(scores, theirs.fit_transform(values), atol=1e-5)
    for name in ("components_", "mean_", "explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    np.testing.assert_allclose(
        ours.inverse_transform(scores), theirs.inverse_transform(scores), 1e-5
    )


def test_one_row_and_fit_transform_score_as_the_batch():
    values, model = planted(), spca.SparsePCA(3, n_nonzero=4)
    scores = model.fit_transform(values)
    assert_same_fit(model.result_, spca.fit(values, n_components=3, n_nonzero=4))
    np.testing.assert_allclose(scores, (values - values.mean(axis=0)) @ model.components_.T)
    np.testing.assert_array_equal(model.transform(values), scores)
    np.testing.assert_allclose(model.transform(values[7:8]), scores[7:8])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(values), scores)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, da.from_array, pd.DataFrame])
def test_partial_fit_equals_fit(kind):
    values, model = planted(), spca.SparsePCA(n_nonzero=4)
    for batch in np.split(values, [1, 100]):
        model.partial_fit(kind(batch))
    assert_exact(model.result_, values, rtol=1e-10)
    model.fit(kind(values[:50]))
    assert_exact(model.result_, values[:50], rtol=1e-10)
    assert_exact(model.partial_fit(kind(values[50:])).result_, values, rtol=1e-10)


def test_partial_fit_after_a_fit_that_kept_no_covariance():
    model = spca.SparsePCA(method="reduced").fit(planted())
    with pytest.raises(spca.InputError, match="method='covariance'"):
        model.partial_fit(planted())


def test_a_fit_that_fails_leaves_the_model_as_it_was():
    model = spca.SparsePCA()
    with pytest.raises(spca.InputError):
        model.fit(np.ones((5, 3)))
    with pytest.raises(NotFittedError):
        model.transform(np.ones((5, 3)))
    scores = model.fit_transform(planted())
    with pytest.raises(spca.InputError):
        model.fit(np.ones((5, 3)))
    np.testing.assert_array_equal(model.transform(planted()), scores)


def test_score_is_the_share_of_the_given_data_that_is_explained():
    values, other = planted(), 2 * planted(seed=1)
    model = spca.SparsePCA(n_nonzero=4).fit(values)
    assert model.score(values) == pytest.approx(model.explained_variance_ratio_.sum())
    centred = other - values.mean(axis=0)
    adjusted = (np.linalg.qr(centred @ model.components_.T)[1].diagonal() ** 2).sum()
    assert model.score(other) == pytest.approx(adjusted / 300 / values.var(axis=0).sum())


def test_pipeline_and_grid_search():
    frame = pd.DataFrame(planted(), columns=NAMES)
    target = frame.x8 - frame.x9  # only the third factor predicts it
    pipeline = make_pipeline(StandardScaler(), spca.SparsePCA(n_nonzero=4), LinearRegression())
    search = GridSearchCV(pipeline, {"sparsepca__n_components": [1, 3]}, cv=2).fit(frame, target)
    assert search.best_params_ == {"sparsepca__n_components": 3}
    assert search.best_score_ > 0.9
    search = GridSearchCV(spca.SparsePCA(), {"n_nonzero": [1, 4]}, cv=2).fit(frame)
    assert search.best_params_ == {"n_nonzero": 4}


def test_names_in_and_out():
    frame = pd.DataFrame(planted(), pd.date_range("2020", periods=300), NAMES)
    model = clone(spca.SparsePCA(n_nonzero=4).set_output(transform="pandas"))
    scores = model.fit_transform(frame)
    assert model.feature_names_in_.tolist() == NAMES
    assert scores.columns.tolist() == ["sparsepca0", "sparsepca1"]
    assert scores.index.equals(frame.index)
    pd.testing.assert_frame_equal(model.transform(frame[NAMES[::-1]]), scores)
    np.testing.assert_allclose(model.inverse_transform(scores).mean(axis=0), frame.mean())


def test_a_dask_array_is_read_once_by_fit_and_not_at_all_by_transform(monkeypatch):
    values, reads = planted(), Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    def scores_only(array, *args, **kwargs):
        assert array.shape != values.shape, "the whole array was computed"
        return array.compute()

    monkeypatch.setattr(da.Array, "__array__", scores_only)
    lazy = da.from_array(values, (50, 24)).map_blocks(read, meta=values[:0])
    model = spca.SparsePCA(n_nonzero=4)
    scores = model.fit_transform(lazy)
    approximation = model.inverse_transform(scores)
    assert list(reads.values()) == [1] * 6
    assert isinstance(approximation, da.Array)
    np.testing.assert_allclose(scores.compute(), model.transform(values))
    assert model.score(lazy) == pytest.approx(model.score(values))


def test_grids_stores_tables_and_covariances(tmp_path):
    sst = ocean()
    model = spca.SparsePCA(n_nonzero=4).fit(sst)
    scores = model.transform(sst)
    xr.testing.assert_identical(scores, spca.transform(model.result_, sst))
    assert model.inverse_transform(scores).dims == sst.dims
    assert model.components_.shape == (2, 30)
    for data in (stored(tmp_path / "x.zarr", sst, (50, 5, 6)), sst.values, table(sst)):
        np.testing.assert_allclose(clone(model).fit_transform(data), scores, atol=1e-4)
    lazy = dd.from_pandas(pd.DataFrame(table(sst)), npartitions=3)
    np.testing.assert_allclose(clone(model).fit_transform(lazy), scores, atol=1e-4)
    assert_same_fit(clone(model).fit(spca.covariance(sst)).result_, model.result_)
