"""The made-up data behind `dask-spca demo`."""

from pathlib import Path

import numpy as np
import xarray as xr

PATCHES = ((0, 200), (40, 320), (-40, 80))


def write_demo_store(path: Path) -> Path:
    rng = np.random.default_rng(0)
    time, lat, lon = (
        xr.date_range("2000-01-01", periods=6000),
        np.arange(-80, 81, 10),
        np.arange(0, 360, 10),
    )
    values = 15 + 0.3 * rng.standard_normal((len(time), len(lat), len(lon)), dtype=np.float32)
    for (north, east), strength in zip(PATCHES, (2.0, 1.5, 1.0), strict=True):
        rows, columns = (lat[:, None] - north) / 10, (lon - east) / 10
        patch = np.exp(-(rows**2 + columns**2) / 4) * (np.abs(rows) <= 1) * (np.abs(columns) <= 1)
        values += strength * rng.standard_normal((len(time), 1, 1)) * patch
    values[:, 6:14, :5] = np.nan
    sst = xr.DataArray(
        values, {"time": time, "lat": lat, "lon": lon}, name="sst", attrs={"units": "degC"}
    )
    sst.to_zarr(path, encoding={"sst": {"chunks": (500, 9, 18)}}, consolidated=False)
    return path
