"""Units, the operator's form and rounding do not change an answer; ties go to the lowest index."""

import numpy as np
import pytest
from problems import EPS, adjusted, dense, factors, loadings_of, random_covariance, supports

from dask_spca.options import SolverOptions
from dask_spca.solver import Dense, Factored, leading_eigenvalues, plus_outer, solve

KINDS = [
    {"n_nonzero": 6},
    {"n_nonzero": 50},
    {"n_nonzero": 6, "nonnegative": True},
    {"n_nonzero": 6, "disjoint": True},
    {"l1": 0.2, "l0": 0.01},
    {"keep_variance": 0.7},
]


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("size", [60, 260])
def test_units_do_not_matter(options, size):
    matrix = random_covariance(1, size)
    expected = loadings_of(matrix, n_components=3, **options)
    for scale in (1e-60, 1e-16, 1e16, 1e60):
        found = loadings_of(scale * matrix, n_components=3, **options)
        assert supports(found) == supports(expected)
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_the_factored_form_equals_the_dense_one(options):
    values = factors(2, 40, 500, 50)
    asked = SolverOptions(n_components=3, **options)
    expected = solve(dense(values.T @ values), asked, EPS).loadings
    found = solve(Factored(values.T.copy()), asked, EPS).loadings
    assert supports(found) == supports(expected)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("size", [30, 700])
@pytest.mark.parametrize("form", ["dense", "factored", "uncentred"])
def test_every_operator_acts_as_its_matrix(form, size):
    rng = np.random.default_rng(0)
    root, scale, mean = rng.standard_normal((size, 20)), rng.random(size), rng.random(size)
    matrix = (root * scale[:, None]) @ (root * scale[:, None]).T
    operator = Dense(root @ root.T, scale) if form == "dense" else Factored(root * scale[:, None])
    if form == "uncentred":
        operator, matrix = plus_outer(operator, mean), matrix + np.outer(mean, mean)
    values = np.linalg.eigvalsh(matrix)[:-5:-1]
    np.testing.assert_allclose(leading_eigenvalues(operator, 4, EPS), values, rtol=1e-7)
    for share in (1, 0.8, 0.4, 0.1):
        kept = np.sort(rng.choice(size, int(share * size), replace=False))
        part, expected = operator.restrict(kept), matrix[np.ix_(kept, kept)]
        np.testing.assert_allclose(part.diagonal, expected.diagonal())
        np.testing.assert_allclose(part.rows(np.array([2, 0])), expected[[2, 0]], atol=1e-12)
        for count, density in ((1, 0.02), (40, 0.01), (3, 1)):
            vectors = rng.random((count, len(kept))) * (rng.random((count, len(kept))) < density)
            np.testing.assert_allclose(part.apply(vectors), vectors @ expected, atol=1e-10)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_fit_repeats_and_leaves_the_matrix_alone(options):
    matrix = random_covariance(2, 250)
    matrix.flags.writeable = False
    np.testing.assert_array_equal(loadings_of(matrix, **options), loadings_of(matrix, **options))


def rounded(matrix, seed):
    noise = np.random.default_rng(seed).standard_normal(matrix.shape)
    return matrix * (1 + 2 * EPS * (noise + noise.T))


@pytest.mark.parametrize(("size", "count"), [(12, 1), (12, 4), (300, 7), (300, 60)])
def test_ties_in_support_go_to_the_lowest_index(size, count):
    for seed in range(10):
        matrix = rounded(np.eye(size) + 1, seed)
        assert supports(loadings_of(matrix, n_components=1, n_nonzero=count)) == [[*range(count)]]


@pytest.mark.parametrize(
    "options", [{"n_nonzero": 3}, {"l0": 0.1}, {"keep_variance": 0.9}], ids=str
)
@pytest.mark.parametrize("blocks", [4, 80])
def test_of_equal_components_the_first_comes_first(options, blocks):
    for seed in range(3):
        matrix = rounded(np.kron(np.eye(blocks), 0.1 * np.eye(3) + 1), seed)
        found = loadings_of(matrix, n_components=3, **options)
        assert supports(found) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_of_duplicate_features_the_first_is_taken():
    for seed in range(8):
        twice = np.tile(np.arange(10), 2)
        matrix = rounded(random_covariance(seed, 10)[np.ix_(twice, twice)], seed)
        for support in supports(loadings_of(matrix, n_nonzero=[3, 5])):
            assert all(i - 10 in support for i in support if i >= 10)


def test_the_first_of_the_largest_loadings_is_positive():
    for seed in range(8):
        signs = np.random.default_rng(seed).choice([-1, 1], 6)
        matrix = rounded(np.outer(signs, signs) + np.eye(6), seed)
        (f,) = loadings_of(matrix, n_components=1, n_nonzero=4).T
        np.testing.assert_allclose(f, np.r_[signs[0] * signs[:4] / 2, 0, 0])


def test_the_order_of_the_features_does_not_matter():
    values = factors(3, 300, 400, 12)
    matrix, order = values.T @ values, np.random.default_rng(0).permutation(400)
    expected = loadings_of(matrix, n_components=3, n_nonzero=12)
    found = loadings_of(matrix[np.ix_(order, order)], n_components=3, n_nonzero=12)
    assert supports(found) == supports(expected[order])
    assert adjusted(matrix, found[np.argsort(order)]) == pytest.approx(
        adjusted(matrix, expected), rel=1e-4
    )
