"""Seeded stores of data as it is collected: with seasons and a trend, or as raw counts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from stores import N_COMPONENTS, N_NONZERO, Planted


@dataclass(frozen=True)
class DailyMaps(Planted):
    """Planted anomalies under a seasonal cycle and a trend, in chunks of whole maps."""

    days: int
    grid: tuple[int, int]
    chunk: int = 100
    support: int = N_NONZERO

    def toy(self):
        return replace(self, days=800, grid=(10, 20))

    @property
    def sea(self):
        return self.grid[0] * self.grid[1]

    def _write(self, path):
        rng, years = (
            np.random.default_rng(1),
            np.arange(self.days, dtype="float32")[:, None] / 365.25,
        )
        values = rng.standard_normal((self.days, self.sea), dtype="float32") + 285
        values += 8 * np.sin(2 * np.pi * years + rng.uniform(0, 6, self.sea).astype("float32"))
        values += years * rng.normal(0, 0.1, self.sea).astype("float32")
        for strength, support in zip(np.linspace(2, 1.2, N_COMPONENTS), self.supports, strict=True):
            values[:, support] += strength * rng.standard_normal((self.days, 1))
        coords = {
            "time": pd.date_range("2001", periods=self.days),
            "lat": np.linspace(-60, 60, self.grid[0]),
            "lon": np.linspace(0, 360, self.grid[1], endpoint=False),
        }
        maps = xr.DataArray(values.reshape(-1, *self.grid), coords, name="sst")
        maps.to_zarr(path, encoding={"sst": {"chunks": (self.chunk, *self.grid)}})


@dataclass(frozen=True)
class RawCells(Planted):
    """AnnData with CSR counts, a tenth of them non-zero: uneven depth, 8 batches, 50 programmes."""

    shape: tuple[int, int]
    programmes: int = 50
    support: int = 30

    def toy(self):
        return replace(self, shape=(1_500, 600), programmes=5)

    @property
    def supports(self):
        chosen = np.random.default_rng(0).permutation(self.shape[1])
        return np.sort(
            chosen[: self.programmes * self.support].reshape(self.programmes, -1), axis=1
        )

    def _write(self, path):
        import anndata
        from scipy.sparse import vstack

        (n, p), rng = self.shape, np.random.default_rng(1)
        rates = np.exp(rng.normal(-3.1, 1.5, p) + rng.normal(0, 0.2, (8, p))).astype("float32")
        rates[:, self.supports] = rng.uniform(0.03, 0.1, self.supports.shape)
        batch = np.arange(n) * 8 // n
        for top in range(0, n, 20_000):
            pieces = np.array_split(batch[top : top + 20_000], 100)
            block = vstack([self._counts(rates[rows], rng) for rows in pieces], format="csr")
            if top:
                anndata.io.sparse_dataset(
                    zarr.open_group(path, use_consolidated=False)["X"]
                ).append(block)
            else:
                anndata.AnnData(block).write_zarr(path)
        obs = pd.DataFrame(
            {"batch": pd.Categorical(batch)}, np.arange(n).astype(str).astype(object)
        )
        anndata.io.write_elem(zarr.open_group(path, use_consolidated=False), "obs", obs)
        zarr.consolidate_metadata(path)

    def _counts(self, rates, rng):
        from scipy.sparse import csr_matrix

        cells, programmes = np.nonzero(rng.random((len(rates), self.programmes)) < 0.04)
        rates[cells[:, None], self.supports[programmes]] *= 30
        rates *= rng.lognormal(0, 0.3, (len(rates), 1)).astype("float32")
        # Geometric counts with these means, drawn only where they are not zero.
        rates /= 1 + rates
        found = np.flatnonzero(rng.random(rates.shape, dtype="float32") < rates)
        counts = rng.geometric(1 - rates.ravel()[found]).astype("float32")
        starts = np.searchsorted(found, np.arange(len(rates) + 1) * rates.shape[1])
        return csr_matrix((counts, found % rates.shape[1], starts), shape=rates.shape)
