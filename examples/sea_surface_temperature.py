"""Sparse patterns of tropical sea-surface temperature anomalies, drawn to sst.png.

The data is OSTIA (Met Office, Open Government Licence), from the iris-sample-data package.
"""

from pathlib import Path

import iris_sample_data

import dask_spca as spca

file = Path(iris_sample_data.path) / "ostia_monthly.nc"

# Without regress_out, the components would show only the seasons.
result = spca.fit(file, regress_out="season", n_components=3, n_nonzero=500, weights="coslat")
print(result[["explained_variance_ratio", "reconstruction_ratio"]].to_dataframe())
print(spca.top_features(result, n=1))

scores = spca.transform(result, file).sel(component=1).compute()
print("The first pattern is strongest in", scores.idxmax("time").dt.strftime("%B %Y").item())

spca.plot.loadings(result).savefig("sst.png", dpi=100)
