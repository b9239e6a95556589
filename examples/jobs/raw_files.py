"""Writes the raw files that the three jobs start from, into the current folder.

The temperatures are OSTIA (Met Office, Open Government Licence), from iris-sample-data. The counts
are those of the reduced PBMC 68k set (10x Genomics) that scanpy bundles. The returns are made up.
"""

from pathlib import Path

import anndata
import iris_sample_data
import numpy as np
import pandas as pd
import scanpy as sc
import xarray as xr

ostia = xr.load_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc", decode_timedelta=False)
sst = ostia.surface_temperature.reset_coords(drop=True).drop_encoding().rename("sst")
for year, months in sst.groupby("time.year"):
    months.to_netcdf(f"sst_{year}.nc")

# scanpy holds the counts scaled and logged. Undoing that leaves a multiple of whole numbers.
cells = sc.datasets.pbmc68k_reduced()
scaled = cells.raw.X.expm1()
counts = scaled.multiply(cells.obs[["n_counts"]].to_numpy() / 1e4).rint().tocsr()
obs = pd.DataFrame({"cell_type": cells.obs["bulk_labels"]})
for run in (1, 2):
    rows = slice(run - 1, None, 2)
    anndata.AnnData(counts[rows], obs[rows], cells.raw.var[[]]).write_h5ad(f"run{run}.h5ad")

# As a German spreadsheet saves them: semicolons, decimal commas, and days before months.
rng = np.random.default_rng(0)
days = pd.bdate_range("2021-01-04", periods=750)
returns = pd.DataFrame({"Nr": np.arange(1, 751), "Date": days})
for sector, strength in {"Bank": 1.6, "Oil": 1.2, "Chip": 0.9, "Other": 0}.items():
    shared = strength * rng.standard_normal(750)
    for firm in "ABCDEF":
        returns[f"{sector} {firm}"] = (shared + rng.standard_normal(750)).round(2)
returns.loc[200:203, "Oil C"] = np.nan
returns.to_csv("returns.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
