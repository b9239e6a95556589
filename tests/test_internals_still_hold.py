"""The private parts of other libraries are still as `_util/internals.py` takes them to be."""

import dask.array as da
import pytest
import xarray as xr
import zarr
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
