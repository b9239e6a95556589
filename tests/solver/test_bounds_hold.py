"""`variance_bound` is never below the optimum, whatever loadings it is given."""

import numpy as np
import pytest
from problems import (
    EPS,
    best_nonnegative_variance,
    best_variance,
    deflated,
    dense,
    factors,
    random_covariance,
)

from dask_spca.options import SolverOptions
from dask_spca.solver import Factored, solve, tuning
from dask_spca.solver.bounds import variance_bounds


def optima(matrix, loadings, size, best=best_variance):
    earlier = range(1, loadings.shape[1])
    return np.array(
        [best(m, size) for m in (matrix, *(deflated(matrix, loadings[:, :j]) for j in earlier))]
    )


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_seeded_problems_are_bounded_and_proved(precision):
    """250 problems in each precision, from random loadings, so that no search can hide a fault."""
    for seed in range(250):
        rng, size = np.random.default_rng(seed), 2 + seed % 3
        root = np.linalg.cholesky(
            random_covariance(seed, 7 + seed % 4) + 1e-6 * np.eye(7 + seed % 4)
        )
        matrix, rounded = root @ root.T, root.astype(precision)
        loadings = rng.standard_normal((2, len(root)))
        loadings *= rng.permuted(np.tile(np.arange(len(root)) < size, (2, 1)), axis=1)
        loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
        operator, asked = dense((rounded @ rounded.T).astype(float)), SolverOptions(n_nonzero=size)
        bounds = variance_bounds(operator, loadings, asked, np.finfo(precision).eps)
        best = optima(matrix, loadings.T, size)
        assert (bounds >= best).all()
        np.testing.assert_allclose(bounds, best, rtol=1e-6 if precision == "float64" else 1e-2)


@pytest.mark.parametrize("work", [0, 1e5, 1e6])
@pytest.mark.parametrize("kept", [0, 1 << 22])
def test_a_search_that_is_cut_short_is_still_a_bound(monkeypatch, work, kept):
    monkeypatch.setattr(tuning, "BOUND_WORK", work)
    monkeypatch.setattr(tuning, "MAX_NEIGHBOURS", kept)
    monkeypatch.setattr(tuning, "SPARE_NEIGHBOURS", -7)  # so that each row keeps two entries
    for seed in range(6):
        matrix = random_covariance(seed, 32)
        poor = np.eye(32)[[matrix.diagonal().argmin()]]
        (bound,) = variance_bounds(dense(matrix), poor, SolverOptions(n_nonzero=[3]), EPS)
        assert best_variance(matrix, 3) <= bound < np.sort(matrix.diagonal())[-3:].sum()


def test_a_nonnegative_fit_is_bounded_among_nonnegative_loadings():
    for seed in range(20):
        matrix = random_covariance(seed, 10)
        fit = solve(dense(matrix), SolverOptions(n_nonzero=3, nonnegative=True, certify=True), EPS)
        best = optima(matrix, fit.loadings, 3, best_nonnegative_variance)
        assert (fit.variance_bound >= best).all()
        np.testing.assert_allclose(fit.variance_bound, best, rtol=0.02)


def test_a_disjoint_component_is_bounded_among_the_features_left():
    matrix = random_covariance(1, 12)
    fit = solve(dense(matrix), SolverOptions(n_nonzero=3, disjoint=True, certify=True), EPS)
    free = np.flatnonzero(fit.loadings[:, 0] == 0)
    left = deflated(matrix, fit.loadings[:, :1])[np.ix_(free, free)]
    assert fit.variance_bound[1] == pytest.approx(best_variance(left, 3), rel=1e-6)


def test_planted_components_are_proved_on_a_factored_covariance():
    values = factors(0, 60, 400, 8)
    asked = SolverOptions(n_components=3, n_nonzero=8, refine=False, certify=True)
    fit = solve(Factored(values.T.copy()), asked, EPS)
    added = np.linalg.qr(values @ fit.loadings)[1].diagonal() ** 2
    np.testing.assert_allclose(fit.variance_bound, added, rtol=1e-6)
