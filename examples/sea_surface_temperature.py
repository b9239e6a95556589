"""Sparse patterns of tropical sea-surface temperature anomalies, drawn to sst.png.

The data is OSTIA (Met Office, Open Government Licence), from the iris-sample-data package.
"""

from pathlib import Path

import iris_sample_data
import xarray as xr

import dask_spca as spca

file = Path(iris_sample_data.path) / "ostia_monthly.nc"
sst = xr.open_dataset(file, chunks={}, decode_timedelta=False).surface_temperature

# The raw field's components would show only the seasons.
months = sst.groupby("time.month")
anomalies = (months - months.mean()).assign_attrs(units="K")

result = spca.fit(anomalies, n_components=3, n_nonzero=500, weights="coslat")
print(result[["explained_variance_ratio", "reconstruction_ratio"]].to_dataframe())
print(spca.top_features(result, n=1))

scores = spca.transform(result, anomalies).sel(component=1).compute()
print("The first pattern is strongest in", scores.idxmax("time").dt.strftime("%B %Y").item())

spca.plot.loadings(result).savefig("sst.png", dpi=100)
