"""Default settings reach what enumeration, dense PCA and the literature say is best."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from problems import (
    adjusted,
    best_nonnegative_variance,
    best_variance,
    deflated,
    factors,
    loadings_of,
    random_covariance,
    supports,
)

import dask_spca as spca

ROOT = Path(__file__).parents[2]
DATASETS = runpy.run_path(str(ROOT / "benchmarks/datasets.py"))
EXAMPLE = runpy.run_path(str(ROOT / "examples/ten_variables.py"))


def test_one_component_equals_enumeration():
    for seed in range(200):
        rng = np.random.default_rng([seed, 1])
        size = int(rng.integers(6, 19))
        matrix, count = random_covariance(seed, size), int(rng.integers(1, size))
        result = spca.fit(spca.Covariance.from_matrix(matrix), n_components=1, n_nonzero=count)
        (f,) = result.loadings.to_numpy()
        assert np.count_nonzero(f) == count
        assert f @ matrix @ f == pytest.approx(best_variance(matrix, count), rel=1e-9), seed


def test_a_nonnegative_component_equals_enumeration():
    for seed in range(40):
        matrix, count = random_covariance(seed, 9), 1 + seed % 9
        (f,) = loadings_of(matrix, n_components=1, n_nonzero=count, nonnegative=True).T
        assert f.min() >= 0
        assert np.count_nonzero(f) <= count
        assert f @ matrix @ f == pytest.approx(best_nonnegative_variance(matrix, count)), seed


def test_an_l0_penalty_equals_enumeration():
    for seed in range(40):
        matrix, l0 = random_covariance(seed, 10), (0.01, 0.03, 0.1)[seed % 3]
        costs = [(1 - l0 + l0 * n) / best_variance(matrix, n) ** 0.5 for n in range(1, 11)]
        (f,) = loadings_of(matrix, n_components=1, l0=l0).T
        found = (1 - l0 + l0 * np.count_nonzero(f)) / np.sqrt(f @ matrix @ f)
        assert found == pytest.approx(min(costs)), seed


def test_without_refinement_each_component_is_the_best_addition():
    for seed in range(12):
        matrix = random_covariance(seed, 11)
        loadings = loadings_of(matrix, n_nonzero=[4, 2, 3], refine=False)
        for j, count in enumerate([4, 2, 3]):
            best = best_variance(deflated(matrix, loadings[:, :j]), count)
            assert adjusted(matrix, loadings)[j] == pytest.approx(best), seed


@pytest.mark.parametrize("size", [5, 40, 300])
@pytest.mark.parametrize("kind", ["l2", "l0", "keep_variance", "n_nonzero"])
def test_no_penalty_gives_dense_pca(size, kind):
    options = {kind: {"l2": 1, "l0": 0, "keep_variance": 1, "n_nonzero": size}[kind]}
    for seed in range(4):
        matrix = random_covariance(seed, size)
        values, vectors = np.linalg.eigh(matrix)
        loadings = loadings_of(matrix, n_components=3, **options)
        np.testing.assert_allclose(adjusted(matrix, loadings), values[:-4:-1], rtol=1e-10)
        signs = np.sign(np.vecdot(loadings, vectors[:, :-4:-1], axis=0))
        np.testing.assert_allclose(loadings, vectors[:, :-4:-1] * signs, atol=1e-6)


@pytest.mark.parametrize("size", [10, 60, 1200])
def test_planted_supports_are_recovered_and_refitted(size):
    values = factors(0, 200, 4000, size)
    result = spca.fit(values, n_components=3, n_nonzero=size, refine=False)
    loadings = result.loadings.to_numpy().T
    assert sorted(supports(loadings)) == np.arange(3 * size).reshape(3, size).tolist()
    first = values[:, loadings[:, 0] != 0]
    best = np.linalg.norm(first, ord=2) ** 2 / (len(values) - 1)
    assert result.explained_variance[0].item() == pytest.approx(best, rel=1e-10)


@pytest.mark.parametrize("name", DATASETS["BEST_KNOWN"])
@pytest.mark.usefixtures("real_data")
def test_best_known_values_are_reached(name):
    matrix = DATASETS["correlation"](name)
    covariance = spca.Covariance.from_matrix(matrix)
    for count, best in DATASETS["BEST_KNOWN"][name].items():
        (f,) = spca.fit(covariance, n_components=1, n_nonzero=count).loadings.fillna(0).to_numpy()
        assert np.count_nonzero(f) == count
        assert f @ matrix @ f >= best - 2e-6


@pytest.mark.parametrize(("counts", "least"), [([7, 4, 4, 1, 1, 1], 0.7735), ([4] * 6, 0.7555)])
@pytest.mark.usefixtures("real_data")
def test_six_components_of_pitprops(counts, least):
    matrix = DATASETS["correlation"]("pitprops")
    for seed in range(5):
        result = spca.fit(spca.Covariance.from_matrix(matrix), n_nonzero=counts, random_state=seed)
        loadings = result.loadings.to_numpy().T
        assert np.count_nonzero(loadings, axis=0).tolist() == counts
        assert adjusted(matrix, loadings).sum() / 13 >= least


def test_the_ten_variable_example_prints_the_published_figures(capsys):
    np.testing.assert_allclose(
        np.cov(EXAMPLE["samples"]().T), EXAMPLE["exact_covariance"](), atol=1e-9
    )
    EXAMPLE["main"]()
    lines = capsys.readouterr().out.splitlines()
    expected = {
        "dense PCA": ["X1..X10", "X1..X10", "99.68%", "99.68%"],
        "4 non-zeros": ["X5..X8", "X1..X4", "80.41%", "99.64%"],
        "L1-L2: l1=0.9": ["X5..X8"],
        "L0-L2: l0=0.1": ["X5..X10"],
        "L0-L2: l0=0.2": ["X5..X8"],
        "combined: l1=0.3, l0=0.1": ["X5..X8"],
    }
    steps = {}
    for name, cells in expected.items():
        rows = [line.removeprefix(name).split() for line in lines if line.startswith(name)]
        assert [row[: 1 + len(cells)] for row in rows] == [
            [s, *cells] for s in ("1", "1e-08", "1e+08")
        ]
        steps[name] = [float(cell) for cell in rows[0][5:]]
    assert steps["combined: l1=0.3, l0=0.1"] < steps["L1-L2: l1=0.9"] < steps["dense PCA"]


@pytest.mark.parametrize(("n_patterns", "count"), [(5, 5), (30, 30), (30, 5)])
@pytest.mark.parametrize("weak", ["variances", "correlations"])
def test_faint_features_that_are_strong_together_are_found(weak, n_patterns, count):
    """As in log counts, noisy features have the most variance, and broad factors lead dense PCA.

    Those give components of about 2.4, and the weakest pattern has 3.
    """
    rng, size, width = np.random.default_rng(0), 30, 3000
    planted = rng.permutation(width)[: n_patterns * size].reshape(n_patterns, size)
    noise = rng.uniform(0.02, 1.3, width)
    noise[planted] = 0.04 if weak == "variances" else 0.7
    broad = rng.standard_normal((width, 12)) * np.sqrt(12 * noise[:, None] / width)
    matrix = np.diag(noise) + broad @ broad.T
    for shared, members in zip(np.linspace(0.13, 0.1, n_patterns), planted, strict=True):
        matrix[np.ix_(members, members)] += shared
    best = np.zeros((width, count))
    best[planted[:count].T, np.arange(count)] = size**-0.5
    found = loadings_of(matrix, n_components=count, n_nonzero=size)
    assert adjusted(matrix, found).sum() >= adjusted(matrix, best).sum()
