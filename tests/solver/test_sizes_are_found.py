"""`n_nonzero="auto"` finds planted supports, and one feature where nothing is shared."""

import numpy as np
import pytest
from problems import EPS, dense, loadings_of, supports

from dask_spca.options import SolverOptions
from dask_spca.solver import solve_path


def found_in(values, count, **options):
    asked = SolverOptions(n_components=count, n_nonzero="auto", **options)
    matrix = np.cov(values, rowvar=False)
    return solve_path(dense(matrix), [asked], EPS, len(values))[0].loadings


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("weakest", [0.3, 0.6])
def test_planted_supports_are_recovered(weakest, nonnegative):
    rng, sizes = np.random.default_rng(0), [500, 100, 30, 5]
    values = rng.standard_normal((1000, 1400)) * rng.uniform(0.7, 1.3, 1400)
    planted = np.split(rng.permutation(1400), np.cumsum(sizes))[:-1]
    for support in planted:
        signs = 1 if nonnegative else rng.choice([-1, 1], len(support))
        pattern = signs * rng.uniform(weakest, 1, len(support))
        values[:, support] += rng.standard_normal((1000, 1)) * pattern
    found = found_in(values, 4, nonnegative=nonnegative)
    assert found.min() >= 0 or not nonnegative
    for ours, true in zip(supports(found), planted, strict=True):
        assert 2 * len(set(ours) & set(true)) / (len(ours) + len(true)) >= 0.95


@pytest.mark.parametrize("shape", [(2000, 300), (50, 600), (5000, 8), (20, 3)])
def test_noise_gives_one_feature(shape):
    values = np.random.default_rng(1).standard_normal(shape)
    assert np.count_nonzero(found_in(values, 3), axis=0).max() == 1


def test_a_feature_of_large_variance_does_not_hide_a_pattern():
    matrix = np.eye(30)
    matrix[:6, :6] += 1
    matrix[20, 20] = 1000
    assert supports(loadings_of(matrix, n_components=1, n_nonzero="auto")) == [[*range(6)]]
    assert supports(loadings_of(np.diag([1.0, 3, 2]), n_nonzero="auto")) == [[1], [2]]


def test_features_that_only_oppose_share_nothing_without_signs():
    matrix = 1.3 * np.eye(3) - 0.3
    assert supports(loadings_of(matrix, n_nonzero="auto", nonnegative=True)) == [[0], [1]]
