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


@dataclass(frozen=True)
class Store:
    """Unit noise around 10, plus five factors that each drive `support` scattered features."""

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

        return replace(self, shape=shrink(self.shape), chunks=shrink(self.chunks), shards=None)

    @property
    def sea(self):
        return int(self.shape[1] * (1 - self.land))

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
            self._write(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return str(path)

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
        with warnings.catch_warnings(action="ignore"):  # not yet in the specification
            zarr.consolidate_metadata(path)


STANDARD = {
    "narrow": Store((2_000_000, 256), (16_384, 256)),
    "medium": Store((200_000, 2_000), (4_096, 2_000)),
    "small chunks": Store((200_000, 2_000), (24, 2_000)),
    "broad": Store((40_000, 8_000), (1_000, 2_000)),
}
