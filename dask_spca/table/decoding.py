"""What stored numbers mean: CF masks and packing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_spca._util.arrays import Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.table.storage import is_sparse


@dataclass(frozen=True)
class Decoding:
    """The value is `stored * scale + offset`, or missing where `stored` is one of `masked`.

    Blocks are only masked. Scale and offset are applied to the results of a pass, which costs
    nothing and keeps 16-bit integers exact in float32.
    """

    masked: tuple[Any, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    unsigned: bool = False
    zeros_became_nan: bool = False

    def mask(self, block: Matrix, dtype: np.dtype[Any], scratch: Scratch) -> Matrix:
        """A block with NaN for each missing value; of `dtype` if it had to change."""
        if is_sparse(block):
            return self._mask_sparse(block, dtype)
        if np.ma.isMaskedArray(block):
            block = np.ma.filled(block.astype(dtype), np.nan)
        if self.zeros_became_nan and np.isnan(block).any():
            raise InputError(
                "xarray turned this array's zeros into NaN, because it comes from a zarr v2 store "
                "whose fill value is 0. Pass the store's path, or open it with "
                "mask_and_scale=False."
            )
        holes = None
        for value in self.masked:
            holes = block == value if holes is None else holes | (block == value)
        if self.unsigned:
            block = block.view(block.dtype.str.replace("i", "u"))
        if holes is None or not holes.any():
            return block
        out = scratch.writable("masked", block, dtype)
        if out is not block:
            out[...] = block
        np.copyto(out, np.nan, where=holes)
        return out

    def _mask_sparse(self, block: Matrix, dtype: np.dtype[Any]) -> Matrix:
        if block.dtype == dtype and block.has_canonical_format and not self.masked:
            return block
        holes = np.isin(block.data, self.masked)
        arrays = (block.data.astype(dtype), block.indices.copy(), block.indptr.copy())
        block = type(block)(arrays, shape=block.shape)
        block.data[holes] = np.nan
        block.sum_duplicates()
        return block
