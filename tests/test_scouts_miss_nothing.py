"""A scout saves arithmetic and passes, and whatever it skips is found all the same."""

from dataclasses import replace

import dask
import numpy as np
import pytest
import xarray as xr
from helpers import CountingStore, assert_exact, assert_same_fit, planted, stored, supports

import dask_spca as spca
from dask_spca.passes.planning.costs import Costs, Route
from dask_spca.reductions.survey import SurveyPass
from dask_spca.solver.lowrank.model import Model

N_SAMPLES, N_FEATURES, CHUNK = 4000, 700, 100
FIT = {"n_components": 3, "n_nonzero": 8}
# Slow arithmetic makes these few features count as many.
TALL = Costs((Route.BY_ROWS,), float32_rate=3e10, scout_seconds=0, matrix_seconds=0)
WIDE = Costs((Route.BY_ROWS,), working_set=150, whole_cells=0)
SERIES = Costs((Route.BY_COLUMNS,), working_set=150)


def fitted(tmp_path, values, costs, **options):
    """The result, the full route's, and how often the data was read."""
    chunks = (N_SAMPLES, 20) if costs is SERIES else (CHUNK, N_FEATURES)
    store, options = (
        CountingStore(stored(tmp_path, values, chunks, compressors=None)),
        FIT | options,
    )
    with dask.config.set(spca_costs=costs, num_workers=2):
        found = spca.fit(store, method="auto" if costs is TALL else "reduced", **options)
    return found, spca.fit(values, method="covariance", **options), store.reads


def data():
    return planted(N_SAMPLES, N_FEATURES, "float32", mean=1000, size=8)


@pytest.mark.parametrize(("costs", "passes"), [(TALL, 1), (WIDE, 2), (SERIES, 2)])
@pytest.mark.parametrize(
    "options", [{}, {"n_nonzero": None}, {"nonnegative": True, "n_nonzero": 4}]
)
def test_clear_patterns_take_few_reads(tmp_path, costs, passes, options):
    values = data()
    values[:, 300:340] = values[[5, 1234]] = np.nan
    found, expected, reads = fitted(tmp_path, values, costs, **options)
    assert (found.method, found.n_passes) == ("reduced", passes)
    assert sum(reads.values()) <= (passes + 0.1) * len(reads)
    assert_same_fit(found, expected, atol=1e-4)
    assert_exact(found, values)
    rtol = 1e-2 if costs is SERIES else 1e-3  # no probe there follows the leading directions twice
    np.testing.assert_allclose(found.pca_variance_ratio, expected.pca_variance_ratio, rtol=rtol)


@pytest.fixture(scope="module")
def skipped(tmp_path_factory):
    """The rows of a chunk that the scout does not read."""
    _, _, reads = fitted(tmp_path_factory.mktemp("scouted"), data(), TALL)
    number = int(min(sorted(reads), key=reads.get).split("/")[1])
    return slice(number * CHUNK, (number + 1) * CHUNK)


@pytest.mark.parametrize("costs", [TALL, WIDE])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("elsewhere", [1, 0])
def test_a_pattern_in_one_skipped_chunk_is_found(tmp_path, skipped, costs, standardize, elsewhere):
    """Standardised, it adds no variance, and only the random probes can show it."""
    values = data()
    values[:, 500:508] *= elsewhere
    values[skipped, 500:508] += 60 * np.random.default_rng(1).standard_normal((CHUNK, 1))
    found, expected, _ = fitted(tmp_path, values, costs, standardize=standardize)
    assert list(range(500, 508)) in supports(found)
    assert_same_fit(found, expected, atol=1e-4)
    assert found.n_passes <= 3


def test_a_faint_wide_pattern_in_a_skipped_chunk_counts_in_dense_pca(tmp_path, skipped):
    values = data()
    values[skipped, 100:] += 3.5 * np.random.default_rng(1).standard_normal((CHUNK, 1))
    found, expected, _ = fitted(tmp_path, values, TALL)
    assert supports(found) == [list(range(start, start + 8)) for start in (0, 8, 16)]
    np.testing.assert_allclose(found.pca_variance_ratio, expected.pca_variance_ratio, rtol=1e-3)


def test_near_ties_go_to_the_full_covariance_without_a_second_pass(tmp_path):
    steps = np.random.default_rng(0).standard_normal((N_SAMPLES, N_FEATURES), dtype="float32")
    found, expected, reads = fitted(tmp_path, steps.cumsum(axis=1), TALL, standardize=True)
    assert (found.method, found.n_passes) == ("covariance", 1)
    assert sum(reads.values()) <= 1.1 * len(reads)
    assert found.explained_variance.sum() > 0.999 * expected.explained_variance.sum()


@pytest.mark.parametrize("costs", [TALL, WIDE])
@pytest.mark.parametrize("missing", ["mean", "drop_features"])
def test_gaps_that_the_scout_skips(tmp_path, skipped, costs, missing):
    values = data()
    values[skipped, [2, 400]] = np.nan
    found, expected, _ = fitted(tmp_path, values, costs, missing=missing, n_nonzero=7)
    assert_same_fit(found, expected, atol=1e-4)
    np.testing.assert_allclose(found.regression, expected.regression, atol=1e-4)
    assert found.n_passes <= 3


def test_a_group_that_the_scout_lacks_is_regressed_out_in_one_pass(tmp_path, skipped):
    batch = np.where(np.arange(N_SAMPLES) % 3, "a", "b")
    batch[skipped] = "c"
    values, rng = data(), np.random.default_rng(2)
    for name in "abc":
        values[batch == name] += 100 * rng.standard_normal(N_FEATURES)
    labelled = xr.DataArray(values, {"batch": ("time", batch)}, ("time", "cell"), "x")
    path = stored(
        tmp_path, labelled.assign_coords(batch=labelled.batch.astype(object)), (CHUNK, 700)
    )
    with dask.config.set(spca_costs=TALL, num_workers=2):
        found = spca.fit(path, regress_out="batch", **FIT)
    assert (found.method, found.n_passes) == ("reduced", 1)
    residuals = values.astype(float)
    for name in "abc":
        residuals[batch == name] -= residuals[batch == name].mean(axis=0)
    assert_exact(found, residuals)


@pytest.mark.parametrize(("spread", "most_probes"), [(0, 24), (0.5, 96)])
def test_only_variances_that_truly_differ_make_a_small_scout_doubt(
    tmp_path, monkeypatch, spread, most_probes
):
    """In 60 samples, hundreds of features seem by chance to have the variance to be rivals."""
    rng, probes, fold = np.random.default_rng(0), [], SurveyPass.fold
    values = rng.standard_normal((1200, 8000), dtype="float32")
    values *= rng.lognormal(0, spread, 8000).clip(max=1.6).astype("float32")
    values[:, :20] += 1.25 * rng.standard_normal((1200, 1), dtype="float32")
    monkeypatch.setattr(
        SurveyPass, "fold", lambda self, blocks: probes.append(self.asked) or fold(self, blocks)
    )
    with dask.config.set(spca_costs=Costs((Route.BY_ROWS,))):
        found = spca.fit(
            stored(tmp_path, values, (5, 8000)), method="reduced", n_components=1, n_nonzero=20
        )
    assert probes[-1].vectors.shape[1] in range(most_probes - 4, most_probes + 1)
    assert supports(found) == [list(range(20))]


def test_huge_copies_of_a_few_columns_leave_the_other_directions_open(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 2000))
    values[:, :600] = np.repeat(1e7 * rng.standard_normal((300, 3)), 200, axis=1)
    with dask.config.set(spca_costs=Costs((Route.BY_COLUMNS,))):
        path = stored(tmp_path, values, (300, 100))
        found = spca.fit(path, method="reduced", n_components=24, n_nonzero=1)
    expected = spca.fit(values, method="covariance", n_components=24, n_nonzero=1)
    np.testing.assert_allclose(found.explained_variance, expected.explained_variance, rtol=1e-6)


@pytest.mark.parametrize("n_pooled", [100, 1600])
def test_a_model_holds_its_exact_entries_on_a_pool_of_any_size(n_pooled):
    rng = np.random.default_rng(0)
    factor, rest = rng.standard_normal((2, 1700, 5))
    covariance, subset = factor @ factor.T + rest @ rest.T, np.arange(0, 1700, 7)
    model = Model.of(factor, covariance.diagonal(), 1e-16)
    model = replace(model, subset=subset, block=covariance[np.ix_(subset, subset)])
    expected = factor @ factor.T
    expected[np.ix_(subset, subset)] = model.block
    np.fill_diagonal(expected, covariance.diagonal())
    pool, some = np.arange(50, 50 + n_pooled), np.array([90, 6, 7, 13])
    operator, expected = model.estimate(pool), expected[np.ix_(pool, pool)]
    vectors = rng.standard_normal((3, n_pooled))
    np.testing.assert_allclose(operator.apply(vectors), vectors @ expected, atol=1e-9)
    np.testing.assert_allclose(operator.diagonal, expected.diagonal())
    np.testing.assert_allclose(operator.rows(some), expected[some], atol=1e-12)
    np.testing.assert_allclose(operator.submatrix(some), expected[np.ix_(some, some)], atol=1e-12)
