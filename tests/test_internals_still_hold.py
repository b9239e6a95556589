"""The private parts of other libraries are still as `_util/internals.py` takes them to be.

`is_cancelled` and `is_shuffle_barrier` need a cluster, so tests/cluster holds them.
"""

from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import dask.array as da
import dask.local
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback
from dask.task_spec import Task
from helpers import ocean, stored

from dask_spca._util import internals

PACKING = {"scale_factor": 0.01, "add_offset": 10.0}


@pytest.fixture
def packed(tmp_path):
    encoding = {"dtype": "int16", "_FillValue": -32768, **PACKING}
    return stored(tmp_path / "x.zarr", ocean(), (50, 2, 4), encoding=encoding)


def test_xarray_tells_whether_a_variable_is_loaded(packed):
    variable = xr.open_zarr(packed, consolidated=False, chunks=None).sst.variable
    assert not internals.is_loaded(variable)
    assert internals.is_loaded(variable.load())


def test_a_graph_shows_its_stored_array_and_how_xarray_decodes_it(packed):
    lazy = xr.open_zarr(packed, consolidated=False).sst.data
    chain = internals.untouched_chain(lazy, zarr.Array)
    assert chain[-1].basename == "sst"
    assert internals.applied_attributes(chain) == {"missing_value": [-32768], **PACKING}
    assert list(internals.stored_chains(lazy * 2, zarr.Array)) == [chain]
    assert len(internals.untouched_chain(da.from_zarr(f"{packed}/sst"), zarr.Array)) == 1


def test_a_changed_array_is_not_taken_for_the_stored_one(packed):
    sst = xr.open_zarr(packed, consolidated=False, chunks=None).sst
    for changed in (sst.chunk() * 2, sst[::-1].chunk(), sst[1:].chunk()):
        assert internals.untouched_chain(changed.data, zarr.Array) is None


def test_a_graph_shows_the_files_that_it_reads(tmp_path):
    pytest.importorskip("netCDF4")
    files = [str(tmp_path / f"{i}.nc") for i in range(2)]
    for i, file in enumerate(files):
        ocean()[60 * i : 60 * i + 60].to_netcdf(file)
    with xr.open_mfdataset(files, data_vars="all") as both:
        assert sorted(internals.stored_files(both.sst.data * 2).values()) == files


def test_a_dask_array_shows_its_kind_of_chunk():
    assert np.ma.isMaskedArray(internals.chunk_type(da.ma.masked_less(da.ones(3), 0)))


def test_a_local_scheduler_starts_the_highest_rank_first():
    started, ranks = [], {"b": 3, "c": 2, "a": 1}
    graph = {key: Task(key, started.append, key) for key in ranks}
    with Callback(start_state=lambda _, state: internals.start_by_rank(state, ranks)):
        dask.local.get_sync(graph, list(graph))
    assert started == ["b", "c", "a"]


def test_a_task_can_be_marked_as_producing_data():
    assert internals.producing_task("key", abs, 1).data_producer
    assert not internals.producing_task("key", abs, 1, produces=False).data_producer


def test_a_pool_tells_its_size():
    with ThreadPoolExecutor(3) as executor, ThreadPool(2) as pool:
        assert (internals.pool_size(executor), internals.pool_size(pool)) == (3, 2)
