"""Chunks that are decoded straight into a block give what zarr itself reads."""

import subprocess
import sys

import numpy as np
import pytest
import zarr
from helpers import planted, stored
from numcodecs import Zstd

import dask_spca as spca
from dask_spca._util.scratch import Scratch
from dask_spca.table import zstd_chunks
from dask_spca.table.zarr_storage import ZarrStorage

LAYOUTS = [
    ({}, True),
    ({"zarr_format": 2}, True),
    ({"chunk_key_encoding": {"name": "v2", "separator": "."}}, True),
    ({"zarr_format": 2, "order": "F"}, False),
    ({"serializer": zarr.codecs.BytesCodec(endian="big")}, False),
    ({"filters": [zarr.codecs.TransposeCodec(order=(2, 1, 0))]}, False),
    ({"compressors": zarr.codecs.BloscCodec()}, False),
    ({"shards": (200, 20, 30)}, False),
]


@pytest.mark.parametrize(("layout", "direct"), LAYOUTS)
@pytest.mark.parametrize("chunks", [(100, 20, 30), (200, 10, 10)])
def test_any_box_of_any_layout(tmp_path, monkeypatch, layout, direct, chunks):
    values = planted(250, 600, "float32").reshape(250, 20, 30)
    values[200:] = 7  # the fill value, so those chunks are absent
    array = zarr.open_array(stored(tmp_path, values, chunks, fill_value=7, **layout), mode="r")
    calls, decode = [], zstd_chunks._decode
    monkeypatch.setattr(zstd_chunks, "_decode", lambda *given: calls.append(1) or decode(*given))
    for threads, box in enumerate([np.s_[0:250, 0:20, 0:30], np.s_[90:230, 3:17, 9:22]], start=1):
        found = ZarrStorage(array).connect(threads).read(box, Scratch())
        np.testing.assert_array_equal(found, values[box])
    assert bool(calls) == direct


@pytest.mark.parametrize("damage", ["cut", "empty", "short", "long"])
def test_a_damaged_chunk_is_named(tmp_path, damage):
    values = planted(3000, 24)
    path, file = stored(tmp_path, values, (1000, 24)), tmp_path / "c/1/0"
    contents = {
        "cut": file.read_bytes()[:-100],
        "empty": b"",
        "short": Zstd().encode(values[:999]),
        "long": Zstd().encode(values[:1001]),
    }
    file.write_bytes(contents[damage])
    with pytest.raises(OSError, match="c/1/0"):
        spca.covariance(path)


def test_a_local_fit_does_not_import_distributed(tmp_path):
    program = f"""
import sys, dask, dask_spca
for scheduler in (None, "threads", "sync"):
    with dask.config.set(scheduler=scheduler):
        dask_spca.fit({stored(tmp_path, planted(), (100, 24))!r}, n_nonzero=2)
assert "distributed" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
