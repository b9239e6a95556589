"""Wrote the zip beside it, with commit f1f6d07 installed: `python tests/released/write.py`.

A later release adds a zip of its own. One that exists is never written again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import dask
import fsspec
import numpy as np
import xarray as xr
import zarr

import dask_spca as spca

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import ocean, planted, stored

SPARSITY = {"n_components": 2, "n_nonzero": 4}
# A covariance names the store that it read. The tests put their own copy's path in its place.
GROWING = Path("/data/growing.zarr")


def results(folder):
    result = spca.fit(ocean(), weights="coslat", **SPARSITY)
    result.to_zarr(folder / "result.zarr", consolidated=False)
    result.to_netcdf(folder / "result.nc")
    spca.path(ocean(), [2, 4]).to_netcdf(folder / "path.nc")
    both = xr.Dataset({"sst": ocean(), "slp": ocean(seed=1).isel(lat=0, drop=True)})
    spca.fit(both, variables=["sst", "slp"], **SPARSITY).to_netcdf(folder / "variables.nc")


def covariance(folder):
    data = ocean()[:70]
    data[::7, 0, 3] = np.nan
    stored(GROWING, data, (20, 5, 6))
    spca.covariance(GROWING, missing="mean").save(folder / "covariance.zarr")
    shutil.move(GROWING, folder)


def checkpoints(folder):
    """Of the full route, cut short; and of the reduced route, by rows and by columns."""
    from dask_spca.passes.checkpoint import SavedPass

    save = SavedPass.save
    SavedPass.save = lambda self, done, total: save(self, done, total) if done <= 1 else None
    spca.fit(planted(4000), checkpoint=folder / "full.checkpoint", **SPARSITY)
    SavedPass.save = save
    for name, shape, chunks, limit in (
        ("rows", (200, 24), (50, 24), None),
        ("columns", (100, 400), (100, 10), "7MB"),
    ):
        values = planted(*shape, "float32")
        zarr.create_array(folder / f"{name}.zarr", data=values, chunks=chunks, compressors=None)
        fsspec.filesystem("memory").put(str(folder / f"{name}.zarr"), f"/{name}", recursive=True)
        options = {"checkpoint": folder / f"{name}.checkpoint", "memory_limit": limit, **SPARSITY}
        plan = spca.plan(f"memory://{name}", method="reduced", **options)
        assert (plan.schedule.band_width is None) == (name == "rows")
        spca.fit(f"memory://{name}", method="reduced", **options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, dask.config.set(num_workers=2):
        for write in (results, covariance, checkpoints):
            write(Path(temporary))
        shutil.make_archive(Path(__file__).with_name("f1f6d07"), "zip", temporary)
