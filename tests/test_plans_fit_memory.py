"""The planner picks a route that fits, predicts its memory, and refuses what cannot fit."""

import logging
import re
import tracemalloc

import dask
import numpy as np
import pytest
import scipy.sparse
import zarr
from helpers import CountingStore, assert_exact, planted, stored

import dask_spca as spca
from dask_spca.passes.planning.costs import Costs, Route


@pytest.fixture(autouse=True)
def two_threads():
    with dask.config.set(num_workers=2):
        yield


def unwritten(path, shape, chunks):
    zarr.create_array(path, shape=shape, chunks=chunks, dtype="float32")
    return CountingStore(path)


def peak_of(call):
    """The most that NumPy and Python held at once."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "chunks", "method"),
    [
        ((2_000_000, 256), (16_384, 256), "covariance"),
        ((200_000, 2_000), (24, 2_000), "reduced"),
        ((40_000, 8_000), (1_000, 2_000), "reduced"),
        ((4_000, 1_000_000), (1, 1_000_000), "reduced"),
        ((4_000, 1_000_000), (4_000, 1_000), "reduced"),
        ((10**9, 600), (1_000, 600), "covariance"),
    ],
)
def test_auto_picks_a_route_within_the_limit_and_logs_why(tmp_path, caplog, shape, chunks, method):
    with caplog.at_level(logging.INFO, "dask_spca"):
        plan = spca.plan(unwritten(tmp_path, shape, chunks), n_components=5, memory_limit="4GB")
    assert (plan.method, plan.schedule.rereads) == (method, 1)
    assert plan.peak_memory - plan.base_bytes < 3.7e9
    assert f"method={method!r}: {plan.reason}" in caplog.text


def test_a_covariance_too_wide_for_memory_is_refused_before_reading(tmp_path):
    store = unwritten(tmp_path, (4_000, 1_000_000), (1, 1_000_000))
    with pytest.raises(spca.InputError, match=r"1,000,000 features needs about .*TiB.* call fit"):
        spca.covariance(store, memory_limit="4GB")
    assert not store.reads


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("chunks", [(64, 625), (1, 10_000)])
def test_the_figure_in_a_refusal_is_enough(tmp_path, method, chunks):
    store = unwritten(tmp_path, (64, 10_000), chunks)
    with pytest.raises(spca.InputError, match="Raise memory_limit") as refusal:
        spca.plan(store, method=method, memory_limit="5MB")
    needed = re.search(r"needs about (.*) per process", str(refusal.value))[1]
    spca.plan(store, method=method, memory_limit=int(1.01 * dask.utils.parse_bytes(needed)))
    with pytest.raises(spca.InputError):
        spca.plan(store, method=method, memory_limit=dask.utils.parse_bytes(needed) // 2)


@pytest.mark.parametrize(
    ("shape", "chunks", "options"),
    [
        ((30_000, 400), (1_000, 400), {"memory_limit": "40MB"}),
        ((6_000, 500), (1_000, 500), {"missing": "mean"}),
        ((600, 40_000), (4, 40_000), {"memory_limit": "150MB"}),
        ((600, 40_000), (600, 500), {"memory_limit": "150MB"}),
    ],
)
def test_arrays_stay_within_the_plan(tmp_path, shape, chunks, options):
    values = planted(*shape, "float32")
    if "missing" in options:
        values[np.random.default_rng(0).random(shape) < 0.01] = np.nan
    path, options = stored(tmp_path, values, chunks, compressors=None), {"n_nonzero": 4, **options}
    plan = spca.plan(path, **options)
    spca.fit(planted(), n_nonzero=4)  # the imports are not counted
    result, peak = peak_of(lambda: spca.fit(path, **options))
    assert not plan.keep
    assert peak < plan.peak_memory - plan.base_bytes
    assert_exact(result, values)


def test_a_sparse_matrix_is_never_made_dense():
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((40_000, 20_000), density=3e-4, format="lil", rng=rng)
    matrix[::10, 7:10] = 5
    matrix = matrix.tocsr()

    def scores():
        result = spca.fit(matrix, n_components=1, n_nonzero=3)
        return spca.transform(result, matrix).values[:, 0]

    found, peak = peak_of(scores)
    topic = matrix[:, 7:10].toarray().sum(axis=1) / np.sqrt(3)
    np.testing.assert_allclose(found, topic - topic.mean(), atol=1e-3)
    assert peak < 8 * 40_000 * 20_000 / 20


def test_large_supports_are_scouted_without_their_covariance(tmp_path):
    """The scout searches 4,500 features, of which it has measured 600."""
    values = planted(200, 8000, "float32", size=1000)
    path = stored(tmp_path, values, (10, 8000), compressors=None)
    with dask.config.set(spca_costs=Costs((Route.BY_ROWS,))):
        result, peak = peak_of(
            lambda: spca.fit(path, n_components=3, n_nonzero=1000, method="reduced")
        )
    assert peak < 8 * 4500**2
    assert_exact(result, values)
