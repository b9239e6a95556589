"""Seeded zarr stores with planted sparse components, written once and then reused."""

import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import zarr

FOLDER = Path(tempfile.gettempdir()) / "dask-spca-benchmarks"
N_COMPONENTS = 5
N_NONZERO = 20


class Planted:
    """Five factors that each drive `support` scattered features, among the first `sea`."""

    @property
    def supports(self):
        chosen = np.random.default_rng(0).permutation(self.sea)[: N_COMPONENTS * self.support]
        return np.sort(chosen.reshape(N_COMPONENTS, -1), axis=1)

    def recovered_by(self, result):
        found = {tuple(np.flatnonzero(np.nan_to_num(row))) for row in result.loadings.values}
        return found == {tuple(support) for support in self.supports}

    @property
    def path(self):
        name = "-".join(str(value) for value in vars(self).values())
        path = FOLDER / (name.translate(str.maketrans(",", "x", "() ")) + ".zarr")
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):  # about zarr's unsettled extensions
                self._write(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return str(path)


@dataclass(frozen=True)
class Store(Planted):
    """Unit noise around 10, plus the factors."""

    shape: tuple[int, int]
    chunks: tuple[int, int]
    shards: tuple[int, int] | None = None
    dtype: str = "float32"
    support: int = N_NONZERO
    land: float = 0.0  # share of the features that are always NaN
    coarse: bool = False  # noise of three values, which keeps a huge store small on disk

    def with_rows(self, factor):
        return replace(self, shape=(int(self.shape[0] * factor), self.shape[1]))

    def toy(self):
        def shrink(shape):
            return shape and (max(shape[0] // 500, 24), min(shape[1], 120))

        return replace(
            self,
            shape=shrink(self.shape),
            chunks=shrink(self.chunks),
            shards=None,
            support=min(self.support, N_NONZERO),
        )

    @property
    def sea(self):
        return int(self.shape[1] * (1 - self.land))

    def _write(self, path):
        packed = self.dtype == "int16"
        array = zarr.create_group(path, overwrite=True).create_array(
            "X",
            shape=self.shape,
            chunks=self.chunks,
            shards=self.shards,
            dtype=self.dtype,
            fill_value=-32768 if packed else np.nan,
            dimension_names=("sample", "feature"),
            attributes={"scale_factor": 0.001, "add_offset": 10.0} if packed else {},
        )
        (n, p), (rows, width) = self.shape, self.shards or self.chunks
        rows *= max(1, 2**22 // (rows * width))
        factors = np.random.default_rng(1).standard_normal((n, N_COMPONENTS), dtype="float32")
        factors *= np.linspace(2.0, 1.2, N_COMPONENTS, dtype="float32")
        supports = self.supports

        def write(corner):
            top, left = corner
            rng = np.random.default_rng([2, top, left])
            shape = (min(rows, n - top), min(width, p - left))
            if self.coarse:
                block = rng.integers(-1, 2, shape, dtype="int8").astype("float32")
            else:
                block = rng.standard_normal(shape, dtype="float32")
            for factor, support in zip(factors[top : top + rows].T, supports, strict=True):
                inside = support[(support >= left) & (support < left + width)]
                block[:, inside - left] += factor[:, None]
            block[:, max(self.sea - left, 0) :] = np.nan
            array[top : top + rows, left : left + width] = block * 1000 if packed else block + 10

        corners = [(top, left) for top in range(0, n, rows) for left in range(0, p, width)]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write, corners))
        zarr.consolidate_metadata(path)


@dataclass(frozen=True)
class Counts(Planted):
    """AnnData with a CSR matrix of small counts. Each factor is a topic of a tenth of the rows."""

    shape: tuple[int, int]
    entries: int  # per row
    support: int = N_NONZERO

    def toy(self):
        return replace(self, shape=(2_000, 400), entries=40)

    @property
    def sea(self):
        return self.shape[1]

    def _write(self, path):
        import anndata
        from scipy.sparse import csr_array

        (n, p), rng = self.shape, np.random.default_rng(1)
        # One column from each of equal ranges, so that a row holds none twice.
        step = p // self.entries
        columns = rng.integers(step, size=(n, self.entries), dtype="int32")
        columns += step * np.arange(self.entries, dtype="int32")
        counts = rng.integers(1, 4, columns.shape, dtype="int8").astype("float32")
        topics = rng.integers(2 * N_COMPONENTS, size=n)
        for topic, support in enumerate(self.supports):
            columns[topics == topic, : self.support] = support
        starts = np.arange(n + 1, dtype="int32") * self.entries
        matrix = csr_array((counts.ravel(), columns.ravel(), starts), shape=self.shape)
        matrix.sum_duplicates()
        anndata.AnnData(matrix).write_zarr(path)


STANDARD = {
    "narrow": Store((2_000_000, 256), (16_384, 256)),
    "medium": Store((200_000, 2_000), (4_096, 2_000)),
    "small chunks": Store((200_000, 2_000), (24, 2_000)),
    "380": Store((900_000, 380), (10_000, 380)),
    "1,200": Store((60_000, 1_200), (30, 1_200)),
    "1,700": Store((110_000, 1_700), (3_000, 600)),
    "4,000": Store((60_000, 4_000), (2_000, 4_000)),
    "broad": Store((40_000, 8_000), (1_000, 2_000)),
}
