"""A store grows by 60 years at a time, and a saved covariance reads only what is new.

The data is a projection of North American air temperature (Met Office, Open Government Licence),
from the iris-sample-data package.
"""

import tempfile
from pathlib import Path

import iris_sample_data
import xarray as xr

import dask_spca as spca

file = Path(iris_sample_data.path) / "A1B_north_america.nc"
air = xr.load_dataset(file, decode_timedelta=False)[["air_temperature"]].drop_encoding()
air = air.reset_coords(drop=True)
options = {"n_components": 2, "n_nonzero": 100, "weights": "coslat"}


def report(label, result):
    print(f"{label}: {result.n_samples.item()} years, {result.cumulative_variance_ratio[-1]:.2%}")


with tempfile.TemporaryDirectory() as folder:
    store, saved = Path(folder, "air.zarr"), Path(folder, "cov.zarr")
    air.isel(time=slice(60)).to_zarr(store, consolidated=False)
    spca.covariance(store).save(saved)

    for start in range(60, air.sizes["time"], 60):
        air.isel(time=slice(start, start + 60)).to_zarr(
            store, append_dim="time", consolidated=False
        )
        covariance = spca.Covariance.load(saved).catch_up(store)
        covariance.save(saved, overwrite=True)
        report("updated", spca.fit(covariance, **options))

    report("one pass", spca.fit(store, method="covariance", **options))
