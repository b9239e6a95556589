"""Each solving option does what it says, and what cannot be done is an error or a warning."""

import numpy as np
import pytest
from problems import (
    EPS,
    adjusted,
    best_nonnegative_variance,
    best_variance,
    deflated,
    dense,
    factors,
    loadings_of,
    random_covariance,
    supports,
)

import dask_spca as spca
from dask_spca.errors import ConvergenceWarning, InputError
from dask_spca.options import SolverOptions
from dask_spca.solver import Dense, solve, solve_path

KINDS = [{"n_nonzero": 5}, {"n_nonzero": 45}, {"l1": 0.1, "l0": 0.005}, {"keep_variance": 0.6}]


@pytest.mark.parametrize("nonnegative", [False, True])
def test_keep_variance_uses_the_fewest_features(nonnegative):
    best = best_nonnegative_variance if nonnegative else best_variance
    shares = [0.8, 0.5, 0.95]
    for seed in range(12):
        matrix = random_covariance(seed, 9)
        loadings = loadings_of(matrix, keep_variance=shares, nonnegative=nonnegative)
        for j, (share, f) in enumerate(zip(shares, loadings.T, strict=True)):
            left, count = deflated(matrix, loadings[:, :j]), np.count_nonzero(f)
            assert f @ left @ f >= share * best(left, 9) * (1 - 1e-7)
            assert count == 1 or best(left, count - 1) < share * best(left, 9)


def test_the_default_is_two_components_that_keep_half():
    values = factors(0, 100, 600, 150)
    matrix, loadings = np.cov(values, rowvar=False), spca.fit(values).loadings.to_numpy().T
    most = [np.linalg.eigvalsh(deflated(matrix, loadings[:, :j]))[-1] for j in range(2)]
    shares = adjusted(matrix, loadings) / most
    assert ((shares >= 0.5) & (shares < 0.51)).all()


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize(("nonnegative", "disjoint"), [(True, False), (False, True), (True, True)])
def test_constraints_hold(options, nonnegative, disjoint):
    for seed, size in ((1, 220), (2, 320)):
        constraints = {"nonnegative": nonnegative, "disjoint": disjoint}
        loadings = loadings_of(
            random_covariance(seed, size), n_components=3, **constraints, **options
        )
        np.testing.assert_allclose(np.linalg.norm(loadings, axis=0), 1)
        assert not nonnegative or loadings.min() == 0
        assert not disjoint or np.count_nonzero(loadings, axis=1).max() == 1
        if "n_nonzero" in options:
            assert (np.count_nonzero(loadings, axis=0) == options["n_nonzero"]).all()


def test_disjoint_components_can_share_out_every_feature():
    for seed in range(8):
        loadings = loadings_of(random_covariance(seed, 12), n_nonzero=[5, 4, 3], disjoint=True)
        assert np.count_nonzero(loadings, axis=0).tolist() == [5, 4, 3]
        assert (np.count_nonzero(loadings, axis=1) == 1).all()


@pytest.mark.parametrize("constraint", [{}, {"nonnegative": True}, {"disjoint": True}], ids=str)
def test_refinement_never_loses_and_often_gains(constraint):
    gains = []
    for seed in range(12):
        matrix, options = random_covariance(seed, 30), {"n_nonzero": [6] * 4, **constraint}
        totals = [
            adjusted(matrix, loadings_of(matrix, refine=r, **options)).sum() for r in (False, True)
        ]
        gains.append(totals[1] / totals[0] - 1)
    assert min(gains) > -1e-12
    assert np.mean(gains) > 2e-3


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_unrefined_components_are_nested(options):
    matrix = random_covariance(5, 240)
    few, many = (loadings_of(matrix, n_components=k, refine=False, **options) for k in (2, 4))
    np.testing.assert_allclose(many[:, :2], few, atol=1e-12)


def test_each_component_takes_its_own_setting():
    matrix = random_covariance(1, 40)
    assert np.count_nonzero(loadings_of(matrix, n_nonzero=[3, 0.5, 1]), axis=0).tolist() == [
        3,
        20,
        1,
    ]
    penalised = loadings_of(matrix, l0=[0, 0.9, 0], l1=[0, 0, 1])
    assert np.count_nonzero(penalised, axis=0).tolist() == [40, 1, 1]


def test_a_feature_that_cannot_add_variance_is_left_out():
    matrix = np.diag([3.0, 3, 0, 1, 1]) + np.pad([[0, 1], [1, 0]], (0, 3))
    assert supports(loadings_of(matrix, n_components=1, n_nonzero=4)) == [[0, 1]]


@pytest.mark.parametrize(
    "options", [{}, {"refine": False}, {"nonnegative": True}, {"disjoint": True}], ids=str
)
def test_a_path_never_decreases(options):
    budgets = [8, 1, 2, 3, 5, 4, 12, 9]
    for seed in range(4):
        matrix = random_covariance(seed, 40)
        curve = spca.path(spca.Covariance.from_matrix(matrix), budgets, n_components=3, **options)
        assert curve.budget.to_numpy().tolist() == budgets
        fits = curve.loadings.sortby("budget").transpose("budget", ..., "component").to_numpy()
        assert (sorted(budgets) == np.count_nonzero(fits, axis=1).T).all()
        assert (np.diff([adjusted(matrix, fit).sum() for fit in fits]) >= -1e-12).all()


def test_a_path_is_as_good_as_separate_fits_for_far_less_work(monkeypatch):
    values = factors(0, 200, 600, 40, strengths=(1, 0.9, 0.8, 0.7))
    matrix, entries = values.T @ values, []
    for name in ("apply", "rows"):

        def counted(self, argument, method=getattr(Dense, name)):  # noqa: B008
            entries.append(len(argument) * self.size)
            return method(self, argument)

        monkeypatch.setattr(Dense, name, counted)
    budgets = SolverOptions(n_components=4).for_budgets([4, 6, 9, 13, 20, 30, 45, 60])
    separate = [solve(dense(matrix), budget, EPS) for budget in budgets]
    separate_work = sum(entries)
    entries.clear()
    together = solve_path(dense(matrix), budgets, EPS)
    assert sum(entries) < 0.4 * separate_work
    for one, other in zip(together, separate, strict=True):
        assert adjusted(matrix, one.loadings).sum() > 0.995 * adjusted(matrix, other.loadings).sum()


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_an_iteration_limit_is_reported_once(options):
    covariance = spca.Covariance.from_matrix(random_covariance(2, 300))
    assert spca.fit(covariance, n_components=3, **options).converged.all()
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        result = spca.fit(covariance, n_components=3, max_iter=1, **options)
    assert len(caught) == 1
    assert not result.converged.all()
    assert (result.n_iter == 1).all()


@pytest.mark.parametrize("options", [*KINDS, {"l2": 1}], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("size", "method"), [(50, "covariance"), (300, "covariance"), (300, "reduced")]
)
def test_more_components_than_directions_is_an_error(options, dtype, size, method):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((80, 3)) @ rng.standard_normal((3, size)) + 5).astype(dtype)
    full = spca.fit(values, n_components=3, method=method, **options)
    assert full.reconstruction_ratio[-1].item() == pytest.approx(1, abs=1e-4)
    with pytest.raises(InputError, match="only 3 directions"):
        spca.fit(values, n_components=4, method=method, **options)


def test_a_faint_feature_is_still_a_direction():
    assert supports(loadings_of(np.diag([1e-20, 1, 0]), n_nonzero=1)) == [[1], [0]]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.zeros((3, 3)), {}, "0 directions"),
        (np.eye(3) + 1, {"l2": 1, "disjoint": True}, "no unused feature"),
    ],
)
def test_running_out_of_variance_is_an_error(matrix, options, message):
    with pytest.raises(InputError, match=message):
        loadings_of(matrix, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_nonzero": 2, "l1": 0.1}, "Give only one"),
        ({"n_nonzero": 0}, "n_nonzero must be"),
        ({"n_nonzero": 2.5}, "n_nonzero must be"),
        ({"n_nonzero": True}, "n_nonzero must be"),
        ({"n_nonzero": []}, "is empty"),
        ({"n_nonzero": 7}, "more than the data's 6"),
        ({"n_nonzero": 4, "disjoint": True}, "need 8 features"),
        ({"n_nonzero": [1, 2], "n_components": 3}, "2 value"),
        ({"n_components": 7}, "at most 6"),
        ({"l0": 0.6, "l1": 0.6}, "more than 1"),
        ({"l2": 0}, "all zero"),
        ({"l1": np.nan}, "l1 must be"),
        ({"keep_variance": 1.5}, "keep_variance must be"),
        ({"refine": "no"}, "True or False"),
    ],
    ids=str,
)
def test_impossible_options_are_refused(options, message):
    values = factors(0, 20, 6, 2)
    for data in (values, spca.covariance(values)):
        with pytest.raises(InputError, match=message):
            spca.fit(data, **options)
