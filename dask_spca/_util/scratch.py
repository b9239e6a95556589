"""Buffers that one task reuses from block to block."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from dask_spca._util.arrays import Array
from dask_spca._util.gpu import is_on_gpu


class Scratch:
    """Named buffers. Fresh ones would cost page faults comparable to decoding the block.

    On a GPU they are always fresh, since CuPy keeps a pool of its own.
    """

    def __init__(self, allocate: Callable[..., Array] = np.empty) -> None:
        self._allocate = allocate
        self._buffers: dict[str, Array] = {}

    def array(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, gpu: bool = False
    ) -> Array:
        """An uninitialised array, valid until the next request under the same name."""
        if gpu:
            import cupy

            return cast(Array, cupy.empty(shape, dtype))
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = self._allocate(size, np.uint8)
        # Not a view, which SciPy would copy because its base seems so much longer.
        return np.frombuffer(self._buffers[name].data[:size], dtype).reshape(shape)

    def like(self, name: str, block: Array, dtype: DTypeLike) -> Array:
        """An array of a matrix's shape and memory order, so that copying needs no transpose."""
        if block.strides[0] < block.strides[1]:
            return self.array(name, block.shape[::-1], dtype, is_on_gpu(block)).T
        return self.array(name, block.shape, dtype, is_on_gpu(block))

    def writable(self, name: str, block: Array, dtype: DTypeLike) -> Array:
        """Where to put a changed `block`. A user's data is read-only, or on a GPU a copy."""
        if (is_on_gpu(block) or block.flags.writeable) and block.dtype == dtype:
            return block
        return self.like(name, block, dtype)

    def take(self, name: str, block: Array, columns: Array) -> Array:
        """`block[:, columns]`, several times faster than indexing."""
        if is_on_gpu(block):
            return block[:, columns]
        shape = (len(block), len(columns))
        if block.strides[0] < block.strides[1]:
            out = self.array(name, shape[::-1], block.dtype)
            return block.T.take(columns, axis=0, out=out, mode="clip").T
        return block.take(columns, axis=1, out=self.array(name, shape, block.dtype), mode="clip")
