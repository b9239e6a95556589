"""The inverse power step is an exact minimiser, so the objective falls."""

from itertools import combinations

import numpy as np
import pytest
from problems import EPS, cost, dense, random_covariance
from scipy.optimize import minimize

from dask_spca.options import SolverOptions
from dask_spca.solver.search.power import Count, Penalty, Target, converge, evaluate, step
from dask_spca.solver.settings import Settings


def begin(seed, size, nonnegative=False, count=8):
    """A matrix, penalty weights of which some are zero, unit starts and settings."""
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet([0.3, 1, 1]) * [seed % 3 > 0, seed % 5 > 0, 1]
    starts = rng.standard_normal((count, size)) * (rng.random((count, size)) < 0.7)
    starts[:, 0] = 1
    starts = np.abs(starts) if nonnegative else starts
    starts /= np.linalg.norm(starts, axis=1, keepdims=True)
    matrix = random_covariance(seed, size) * 10.0 ** rng.integers(-8, 9)
    return matrix, weights, starts, Settings.of(SolverOptions(nonnegative=nonnegative), EPS)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_objective_never_rises(nonnegative):
    for seed in range(150):
        matrix, weights, starts, settings = begin(seed, 3 + seed % 20, nonnegative)
        operator, rule = dense(matrix), Penalty(*weights)
        now, costs = evaluate(operator, rule, starts), []
        for _ in range(10):
            costs.append([cost(matrix, f, *weights) for f in now.f])
            np.testing.assert_allclose(now.lam, costs[-1], rtol=1e-10)
            now = step(operator, rule, now, settings)
        assert (np.diff(np.log(costs), axis=0) <= 1e-10).all(), seed
        assert np.mean(costs[-1]) < np.mean(costs[0])


def least_on_support(support, pull, l0, l1):
    """The least `l0 |f|_0 + l1 |f|_1 - <f, pull>` on the unit sphere, by a general optimiser."""
    slopes = l1 - np.abs(pull[list(support)])
    found = minimize(
        lambda sizes: slopes @ sizes / np.linalg.norm(sizes),
        np.ones(len(support)),
        bounds=[(1e-12, None)] * len(support),
        tol=1e-14,
    )
    return found.fun + l0 * len(support)


@pytest.mark.parametrize("seed", range(30))
def test_one_step_equals_brute_force(seed):
    size = 3 + seed % 3
    matrix, (l0, l1, l2), starts, settings = begin(seed, size, count=1)
    operator, rule, (f,) = dense(matrix), Penalty(l0, l1, l2), starts
    pull = cost(matrix, f, l0, l1, l2) * matrix @ f / np.sqrt(f @ matrix @ f)
    every = (s for count in range(1, size + 1) for s in combinations(range(size), count))
    least = min(least_on_support(support, pull, l0, l1) for support in every)
    (g,) = step(operator, rule, evaluate(operator, rule, starts), settings).f
    assert np.linalg.norm(g) == pytest.approx(1)
    assert l0 * np.count_nonzero(g) + l1 * np.abs(g).sum() - g @ pull == pytest.approx(
        least, abs=1e-7
    )


def test_truncation_never_loses_variance():
    for seed in range(60):
        matrix, _, starts, settings = begin(seed, 12)
        operator, rule = dense(matrix), Count(1 + seed % 11)
        now = step(operator, rule, evaluate(operator, rule, starts), settings)
        for _ in range(6):
            before, now = now, step(operator, rule, now, settings)
            assert (np.count_nonzero(now.f, axis=1) == rule.n_nonzero).all()
            assert (now.variance >= before.variance * (1 - 1e-10)).all()


def test_a_vector_that_reaches_its_target_keeps_it_and_never_grows():
    for seed in range(40):
        matrix, _, _, settings = begin(seed, 15)
        values, vectors = np.linalg.eigh(matrix)
        operator, rule = dense(matrix), Target(0.7 * values[-1])
        now = evaluate(operator, rule, vectors.T[-1:])
        for _ in range(6):
            before, now = now, step(operator, rule, now, settings)
            assert now.f[0] @ matrix @ now.f[0] >= rule.variance
            assert np.count_nonzero(now.f) <= np.count_nonzero(before.f)
        assert np.count_nonzero(now.f) < 15


def test_looking_ahead_ends_where_a_plain_step_gains_nothing():
    for seed in range(40):
        matrix, weights, starts, settings = begin(seed, 25, count=1)
        operator, rule = dense(matrix), Penalty(*weights)
        end, status = converge(operator, rule, evaluate(operator, rule, starts), settings)
        assert status.converged
        assert cost(matrix, end.f[0], *weights) <= cost(matrix, starts[0], *weights)
        assert step(operator, rule, end, settings).lam[0] >= end.lam[0] * (1 - 1e-7)


def test_a_vector_stays_put_when_no_entry_survives():
    operator, rule, start = dense(np.diag([2.0, 1.0])), Penalty(0, 1, 0), np.array([[1.0, 0.0]])
    after = step(operator, rule, evaluate(operator, rule, start), Settings.of(SolverOptions(), EPS))
    np.testing.assert_array_equal(after.f, start)
