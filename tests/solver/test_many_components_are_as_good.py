"""The shortcuts for many or large components lose nothing: waves, float32 copies, narrow blocks."""

import numpy as np
import pytest
from problems import EPS, adjusted, dense, factors, loadings_of, supports
from threadpoolctl import threadpool_info, threadpool_limits

import dask_spca as spca
from dask_spca.options import SolverOptions
from dask_spca.solver import leading_eigenvalues, tuning
from dask_spca.solver.search.power import Count, evaluate
from dask_spca.solver.search.waves import _jacobi_step
from dask_spca.solver.settings import Settings

COUNT, SIZE = 26, 16


@pytest.fixture(scope="module")
def planted():
    values = factors(0, 1500, 700, SIZE, strengths=np.linspace(2, 1, COUNT))
    return values.T @ values / len(values)


@pytest.mark.parametrize("disjoint", [False, True])
def test_every_planted_support_is_found(planted, disjoint):
    found = loadings_of(planted, n_components=COUNT, n_nonzero=SIZE, disjoint=disjoint)
    assert sorted(supports(found)) == np.arange(COUNT * SIZE).reshape(COUNT, SIZE).tolist()


@pytest.mark.parametrize("nonnegative", [False, True])
def test_waves_are_no_worse_than_a_search_for_each(planted, nonnegative):
    asked = {"n_components": 32, "n_nonzero": 20, "nonnegative": nonnegative}
    found, greedy = loadings_of(planted, **asked), loadings_of(planted, refine=False, **asked)
    assert adjusted(planted, found).sum() >= adjusted(planted, greedy).sum()
    assert np.count_nonzero(found, axis=0).max() == 20
    assert found.min() >= 0 or not nonnegative


def test_components_below_float32_resolution_are_found(planted):
    scale = np.where(np.arange(700) < 4 * SIZE, 1e5, 1)
    matrix = planted * np.outer(scale, scale)
    found = loadings_of(matrix, n_components=4 * SIZE + 4, n_nonzero=SIZE)
    assert adjusted(matrix, found)[-4:].min() > 20  # noise alone gives about 1.5


def test_a_start_that_has_no_variance_left_does_not_overflow():
    operator, rule = dense(np.ones((3, 3))), Count(2)
    start = evaluate(operator, rule, np.array([[1.0, -1, 0]]) / np.sqrt(2))
    found = _jacobi_step(operator, rule, start, Settings.of(SolverOptions(), EPS, 1))
    np.testing.assert_allclose(np.linalg.norm(found.f, axis=1), 1)


def test_too_many_components_for_the_rank_are_refused():
    values = factors(1, 21, 700, SIZE)
    with pytest.raises(spca.InputError, match="only 20 directions"):
        loadings_of(values.T @ values, n_components=30, n_nonzero=SIZE)


def test_threads_change_neither_the_answer_nor_the_settings(planted, monkeypatch):
    monkeypatch.setattr(tuning, "PANEL", 1 << 16)
    with threadpool_limits(2):
        covariance, before = spca.Covariance.from_matrix(planted), threadpool_info()
        found = spca.fit(covariance, n_components=30, n_nonzero=20)
        assert threadpool_info()[: len(before)] == before
    with threadpool_limits(1):
        again = spca.fit(covariance, n_components=30, n_nonzero=20)
    for name in ("loadings", "regression", "pca_variance_ratio"):
        np.testing.assert_allclose(again[name], found[name], rtol=1e-14, atol=0)


@pytest.mark.parametrize(
    "top",
    [np.linspace(9, 2, 40), np.full(40, 5.0), np.r_[9, np.full(25, 5.0)], np.geomspace(1e7, 2, 40)],
    ids=["distinct", "repeated", "partly repeated", "graded"],
)
def test_many_eigenvalues_are_right(top):
    rng = np.random.default_rng(0)
    values = np.r_[top, np.linspace(1.5, 0, 500 - len(top))]
    basis = np.linalg.qr(rng.standard_normal((500, 500)))[0]
    found = leading_eigenvalues(dense(basis * values @ basis.T), 30, EPS)
    np.testing.assert_allclose(found, values[:30], rtol=1e-7)
