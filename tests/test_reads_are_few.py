"""A counting store shows what each call reads."""

import math

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback
from helpers import CountingStore, assert_covariance, ocean, planted, stored

import dask_spca as spca


def n_chunks(shape, chunks):
    return math.prod(-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True))


@pytest.mark.parametrize("chunks", [(1, 5, 6), (7, 2, 4), (120, 1, 1), (50, 5, 2)])
@pytest.mark.parametrize("opened", [False, True])
def test_a_full_fit_reads_each_chunk_exactly_once(tmp_path, chunks, opened):
    data = ocean()
    store = CountingStore(stored(tmp_path, data, chunks))
    source = xr.open_zarr(store, consolidated=False) if opened else store
    spca.fit(source, n_nonzero=4, method="covariance")
    reads = [count for key, count in store.reads.items() if key.startswith("sst")]
    assert reads == [1] * n_chunks(data.shape, chunks)


def test_shards_and_lazy_expressions_are_read_once(tmp_path):
    sharded = CountingStore(stored(tmp_path / "a", planted(), (10, 6), shards=(100, 12)))
    spca.covariance(sharded)
    assert list(sharded.reads.values()) == [1] * 6
    plain = CountingStore(stored(tmp_path / "b", planted(), (100, 12)))
    spca.covariance(da.from_zarr(zarr.open_array(plain, mode="r")) ** 2)
    assert list(plain.reads.values()) == [1] * 6


def test_a_plan_reads_nothing(tmp_path):
    store = CountingStore(stored(tmp_path, planted(), (100, 12)))
    plan = spca.plan(store)
    assert (plan.method, plan.passes, plan.bytes_to_read) == ("covariance", 1, planted().nbytes)
    assert not store.reads


def test_a_region_reads_only_its_chunks(tmp_path):
    store = CountingStore(stored(tmp_path, planted(), (150, 4)))
    spca.fit(store, n_nonzero=1, features=[1, 2, 21])
    assert store.reads == dict.fromkeys(["c/0/0", "c/1/0", "c/0/5", "c/1/5"], 1)


def test_scores_read_only_chunks_with_a_non_zero_loading(tmp_path):
    result = spca.fit(planted(), n_components=2, n_nonzero=4)
    store = CountingStore(stored(tmp_path, planted(), (150, 4)))
    scores = spca.transform(result, store)
    assert not store.reads
    scores.compute()
    assert store.reads == dict.fromkeys(["c/0/0", "c/1/0", "c/0/1", "c/1/1"], 1)


def test_a_row_of_chunks_beyond_memory_is_reread_as_the_plan_says(tmp_path):
    values = planted(40_000, 60)
    store = CountingStore(stored(tmp_path, values, (40_000, 2)))
    plan = spca.plan(store, method="covariance", memory_limit="24MB")
    assert_covariance(spca.covariance(store, memory_limit="24MB"), values, 1e-12)
    (reads,) = set(store.reads.values())
    assert reads > 1
    assert f"rereading each chunk about {reads} times" in str(plan)


def test_tasks_do_not_multiply_with_chunks(tmp_path):
    def tasks(chunks):
        array = zarr.create_array(
            tmp_path / str(chunks), shape=(20_000, 8), chunks=chunks, dtype="f4"
        )
        array[:2] = np.eye(2, 8)
        started = []
        with Callback(pretask=lambda key, *_: started.append(key)):
            spca.covariance(array)
        return len(started)

    assert 0 < tasks((2, 8)) == tasks((2_000, 8))
