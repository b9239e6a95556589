"""Buffers that one task reuses from block to block."""

import math

import numpy as np
from numpy.typing import DTypeLike

from dask_spca._util.arrays import Array


class Scratch:
    """Named buffers. Fresh ones would cost page faults comparable to decoding the block."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised array, valid until the next request under the same name."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = np.empty(size, np.uint8)
        # Not a view, which SciPy would copy because its base seems so much longer.
        return np.frombuffer(self._buffers[name].data[:size], dtype).reshape(shape)

    def like(self, name: str, block: Array, dtype: DTypeLike) -> Array:
        """An array of a matrix's shape and memory order, so that copying needs no transpose."""
        if block.strides[0] < block.strides[1]:
            return self.array(name, block.shape[::-1], dtype).T
        return self.array(name, block.shape, dtype)

    def writable(self, name: str, block: Array, dtype: DTypeLike) -> Array:
        """Where to put a changed `block`. Views of a user's data are always read-only."""
        if block.flags.writeable and block.dtype == dtype:
            return block
        return self.like(name, block, dtype)

    def take(self, name: str, block: Array, columns: Array) -> Array:
        """`block[:, columns]`, several times faster than indexing."""
        shape = (len(block), len(columns))
        if block.strides[0] < block.strides[1]:
            out = self.array(name, shape[::-1], block.dtype)
            return block.T.take(columns, axis=0, out=out, mode="clip").T
        return block.take(columns, axis=1, out=self.array(name, shape, block.dtype), mode="clip")
