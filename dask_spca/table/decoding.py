"""What stored numbers mean: CF masks and packing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array, Mask, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.table.storage import is_sparse

_MOST_FLAGS = 8  # the codes that a product may have for land, coast, no data and so on


@dataclass(frozen=True)
class Decoding:
    """The value is `stored * scale + offset`, or missing where `stored` is one of `masked`.

    Blocks are only masked. Scale and offset are applied to the results of a pass, which costs
    nothing and keeps 16-bit integers exact in float32. Checkpoints hold a digest of these fields,
    so a new rule belongs in a subclass.
    """

    masked: tuple[Any, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    unsigned: bool = False  # the integers are meant with the other signedness, as _Unsigned says
    zeros_became_nan: bool = False

    @property
    def masks(self) -> bool:
        return bool(self.masked)

    def mask(self, block: Matrix, dtype: np.dtype[Any], scratch: Scratch) -> Matrix:
        """A block with NaN for each missing value; of `dtype` if it had to change."""
        if is_sparse(block):
            return self._mask_sparse(block, dtype)
        holes = block.mask if np.ma.is_masked(block) else None
        block = block.data if np.ma.isMaskedArray(block) else block
        if self.zeros_became_nan and np.isnan(block).any():
            raise InputError(
                "xarray turned this array's zeros into NaN, because it comes from a zarr v2 store "
                "whose fill value is 0. Pass the store's path, or open it with "
                "mask_and_scale=False."
            )
        for value in self.masked:
            holes = block == value if holes is None else holes | (block == value)
        if self.unsigned:
            block = block.view(other_signedness(block.dtype))
        holes = self._with_invalid(block, holes)
        if holes is None or not holes.any():
            return block
        out = scratch.writable("masked", block, dtype)
        if out is not block:
            out[...] = block
        np.copyto(out, np.nan, where=holes)
        return out

    def _with_invalid(self, block: Array, holes: Mask | None) -> Mask | None:
        return holes

    def _mask_sparse(self, block: Matrix, dtype: np.dtype[Any]) -> Matrix:
        if block.dtype == dtype and block.has_canonical_format and not self.masked:
            return block
        holes = np.isin(block.data, self.masked)
        arrays = (block.data.astype(dtype), block.indices.copy(), block.indptr.copy())
        block = type(block)(arrays, shape=block.shape)
        block.data[holes] = np.nan
        block.sum_duplicates()
        return block


@dataclass(frozen=True)
class RangedDecoding(Decoding):
    """Stored values below `low` or above `high` are missing too."""

    low: float = -np.inf
    high: float = np.inf
    refusal: str | None = None  # the error for a range that would take whole features or samples

    @property
    def masks(self) -> bool:
        return True

    def _with_invalid(self, block: Array, holes: Mask | None) -> Mask | None:
        if not block.size or _within(block, self.low, self.high):
            return holes
        outside = _beyond(block, self.low, self.high)
        if holes is not None:
            outside &= ~holes
        if not outside.any():
            return holes
        holes = outside if holes is None else holes | outside
        if self.refusal and _loses_measurements(block, outside, holes | np.isnan(block)):
            raise InputError(self.refusal)
        return holes


def other_signedness(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"{'u' if dtype.kind == 'i' else 'i'}{dtype.itemsize}")


def _within(block: Array, low: float, high: float) -> bool:
    """Several times faster than finding which values are not."""
    return (high == np.inf or np.fmax.reduce(block, None) <= high) and (
        low == -np.inf or np.fmin.reduce(block, None) >= low
    )


def _beyond(block: Array, low: float, high: float) -> Mask:
    if low == -np.inf:
        return block > high
    outside = block < low
    if high != np.inf:
        outside |= block > high
    return outside


def _loses_measurements(block: Array, outside: Mask, missing: Mask) -> bool:
    """Whether rows or columns that the range leaves empty hold more than flags.

    A flag for land is the same in every sample, and flags are few values that recur.
    """
    rows, columns = missing.all(axis=1), missing.all(axis=0)
    if rows.all():
        return not _are_flags(block[outside])
    land, flagged = block[:, columns][~rows], outside[:, columns][~rows]
    first = land[flagged.argmax(axis=0), np.arange(land.shape[1])]
    return (
        bool((flagged & (land != first)).any())
        or not _are_flags(land[flagged])
        or not _are_flags(block[rows][outside[rows] & ~columns])
    )


def _are_flags(values: Array) -> bool:
    return len(np.unique(values)) <= max(1, min(_MOST_FLAGS, len(values) // 2))
