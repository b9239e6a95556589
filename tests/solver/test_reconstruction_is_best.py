"""`objective="reconstruction"` and `max_features` against enumeration and plain NumPy."""

import numpy as np
import pytest
from problems import (
    EPS,
    adjusted,
    dense,
    every_support,
    factors,
    loadings_of,
    random_covariance,
    supports,
)

from dask_spca import InputError
from dask_spca.options import SolverOptions
from dask_spca.solver import Factored, solve, solve_path

OBJECTIVES = ["variance", "reconstruction"]


def reconstructed(matrix, loadings):
    product = matrix @ loadings
    return np.trace(np.linalg.solve(loadings.T @ product, product.T @ product))


def value(objective, matrix, loadings):
    is_variance = objective == "variance"
    return adjusted(matrix, loadings).sum() if is_variance else reconstructed(matrix, loadings)


def best_panel(objective, matrix, size, count):
    chosen, blocks = every_support(matrix, size)
    if objective == "reconstruction":
        known = np.linalg.solve(np.linalg.cholesky(blocks), matrix[chosen])
        blocks = known @ known.mT
    return np.linalg.eigvalsh(blocks)[:, -count:].sum(axis=1).max()


@pytest.mark.parametrize(
    ("objective", "options", "size", "count"),
    [
        ("reconstruction", {"n_nonzero": 2}, 2, 1),
        ("reconstruction", {"n_nonzero": 4}, 4, 1),
        ("reconstruction", {"n_nonzero": 1}, 3, 3),
        ("reconstruction", {"max_features": 4}, 4, 2),
        ("variance", {"max_features": 4}, 4, 2),
    ],
)
def test_small_problems_equal_enumeration(objective, options, size, count):
    for seed in range(12):
        matrix = random_covariance(seed, 8 + seed % 5)
        found = loadings_of(matrix, objective=objective, n_components=count, **options)
        assert found.any(axis=1).sum() <= size
        best = best_panel(objective, matrix, size, count)
        assert value(objective, matrix, found) == pytest.approx(best, rel=1e-3)


def test_two_components_of_two_equal_a_grid_over_every_pair():
    angles = np.linspace(0, np.pi, 90, endpoint=False)
    for seed in range(4):
        matrix = random_covariance(seed, 6)
        pairs = np.eye(6)[every_support(matrix, 2)[0]]
        grid = (np.c_[np.cos(angles), np.sin(angles)] @ pairs).reshape(-1, 6)
        s, q = grid @ matrix @ grid.T, grid @ matrix @ matrix @ grid.T
        top = np.outer(s.diagonal(), q.diagonal())
        determinant = np.outer(s.diagonal(), s.diagonal()) - s**2
        best = ((top + top.T - 2 * s * q) / np.where(determinant > 1e-6, determinant, np.inf)).max()
        found = loadings_of(matrix, objective="reconstruction", n_nonzero=[2, 2])
        assert reconstructed(matrix, found) == pytest.approx(best, rel=1e-3)


def test_nonnegative_loadings_equal_a_grid():
    angles = np.linspace(0, np.pi / 2, 300)
    for seed in range(10):
        matrix = random_covariance(seed, 9)
        pairs = np.eye(9)[every_support(matrix, 2)[0]]
        grid = (np.c_[np.cos(angles), np.sin(angles)] @ pairs).reshape(-1, 9)
        best = (((grid @ matrix) ** 2).sum(axis=1) / np.vecdot(grid @ matrix, grid)).max()
        found = loadings_of(matrix, objective="reconstruction", n_nonzero=[2], nonnegative=True)
        assert found.min() >= 0
        assert reconstructed(matrix, found) == pytest.approx(best, rel=1e-3)


@pytest.fixture(scope="module")
def values():
    return factors(0, 120, 260, 20)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("nonnegative", [False, True])
def test_a_path_of_panels_keeps_its_limits_and_never_falls(values, objective, nonnegative):
    matrix, sizes = values.T @ values, [3, 9, 30]
    asked = SolverOptions(
        n_components=3, objective=objective, nonnegative=nonnegative, max_features=sizes
    )
    totals = []
    for size, fit in zip(
        sizes, solve_path(dense(matrix), asked.for_budgets(None), EPS), strict=True
    ):
        assert 0.8 * size <= fit.loadings.any(axis=1).sum() <= size
        assert fit.loadings.min() >= 0 or not nonnegative
        totals.append(value(objective, matrix, fit.loadings))
        apart = loadings_of(
            matrix, n_nonzero=[size // 3] * 3, objective=objective, nonnegative=nonnegative
        )
        assert totals[-1] >= 0.999 * value(objective, matrix, apart)
    assert totals == sorted(totals)


@pytest.mark.parametrize(
    "options",
    [{"n_nonzero": 5}, {"n_nonzero": 5, "disjoint": True}, {"max_features": 12}, {}],
    ids=str,
)
def test_neither_units_nor_the_form_matter(values, options):
    asked = SolverOptions(n_components=3, objective="reconstruction", **options)
    expected = solve(dense(values.T @ values), asked, EPS).loadings
    for operator in (Factored(1e-20 * values.T), dense(1e40 * values.T @ values)):
        np.testing.assert_allclose(solve(operator, asked, EPS).loadings, expected, atol=1e-5)
    assert not options.get("disjoint") or np.count_nonzero(expected, axis=1).max() == 1


def test_keep_variance_takes_the_fewest_features_that_reach_its_share():
    for seed in range(6):
        matrix = random_covariance(seed, 10)
        found = loadings_of(matrix, objective="reconstruction", keep_variance=[0.9])
        goal, size = 0.9 * np.linalg.eigvalsh(matrix)[-1], np.count_nonzero(found)
        assert reconstructed(matrix, found) >= goal
        assert size == 1 or best_panel("reconstruction", matrix, size - 1, 1) < goal


def test_without_refinement_components_are_nested(values):
    asked = {"objective": "reconstruction", "n_nonzero": 6, "refine": False}
    few, more = (loadings_of(values.T @ values, n_components=k, **asked) for k in (2, 4))
    assert supports(more)[:2] == supports(few)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("options", [{"n_nonzero": 10}, {"max_features": 50}], ids=str)
def test_every_feature_gives_dense_pca(objective, options):
    matrix = random_covariance(1, 10)
    found = loadings_of(matrix, objective=objective, n_components=3, **options)
    np.testing.assert_allclose(adjusted(matrix, found), np.linalg.eigvalsh(matrix)[:-4:-1])


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("options", [{"n_nonzero": 30}, {"max_features": 40}], ids=str)
def test_rounding_does_not_pass_for_information(precision, options):
    """More features than samples, with duplicates and constants."""
    values = factors(1, 12, 80, 10)[:, np.r_[:80, :20]] * (np.arange(100) != 50)
    rounded = values.astype(precision)
    asked = SolverOptions(n_components=3, objective="reconstruction", **options)
    found = solve(dense((rounded.T @ rounded).astype(float)), asked, np.finfo(precision).eps)
    matrix = values.T @ values
    best = np.linalg.eigvalsh(matrix)[-3:].sum()
    assert reconstructed(matrix, found.loadings) == pytest.approx(best, rel=1e-3)
    assert not found.loadings[50].any()


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("options", [{"n_nonzero": 3}, {"max_features": 8}], ids=str)
def test_too_many_components_are_refused(objective, options):
    values = factors(2, 4, 40, 5)
    with pytest.raises(InputError, match="only 3 directions"):
        loadings_of(values.T @ values, objective=objective, n_components=4, **options)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_panel_of_duplicates_is_not_chosen(objective):
    twice = np.tile(np.arange(20), 2)
    matrix = np.diag(np.geomspace(100, 1, 20))[np.ix_(twice, twice)]
    found = loadings_of(matrix, objective=objective, n_components=3, max_features=3)
    assert sorted(supports(found)) == [[0], [1], [2]]


@pytest.mark.parametrize("options", [{"n_nonzero": 2}, {"max_features": 2}], ids=str)
def test_a_predictor_counts_whatever_its_units(options):
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((2, 300, 1))
    values = np.hstack([1e-9 * first, second, first + second + rng.standard_normal((300, 20))])
    matrix = values.T @ values
    found = loadings_of(matrix, objective="reconstruction", n_components=1, **options)
    assert supports(found) == [[0, 1]]
