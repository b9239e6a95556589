"""Feeds a GPU: threads decode, upload and prepare the next blocks while it multiplies this one."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from dask_spca._util.arrays import Matrix, is_sparse
from dask_spca._util.gpu import on_gpu
from dask_spca._util.scratch import Scratch
from dask_spca.passes.planning.schedule import BLOCKS_AHEAD, JOINED_BYTES
from dask_spca.reductions import Block
from dask_spca.table import Region, Table


def read_to_gpu(table: Table, regions: Iterable[Region], threads: int) -> Generator[Matrix]:
    """Dense blocks, in order. Pass them through `joined` before they are used."""
    import cupy
    import cupyx

    own, stream = threading.local(), _uploads()

    def start() -> None:
        # The card copies from pinned memory by itself, while the cores go on decoding.
        own.scratch = Scratch(cupyx.empty_pinned)

    def read(region: Region) -> Matrix:
        with stream:
            block = table.read(region, own.scratch, on_gpu)
            block = _densified(block) if is_sparse(block) else block
            stream.synchronize()
        return block

    cupy.cuda.Device().synchronize()  # a user's own CuPy blocks may still be in the making
    pool, coming = ThreadPoolExecutor(threads, initializer=start), deque[Future[Matrix]]()
    try:
        for region in regions:
            coming.append(pool.submit(read, region))
            if len(coming) >= BLOCKS_AHEAD * threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def joined(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    """Blocks of the same columns, stacked up to so many rows: small ones leave the card idle."""
    run: list[Block] = []
    for block in blocks:
        run.append(block)
        del block
        size = sum(one.values.nbytes for one in run)
        if sum(len(one.rows) for one in run) >= rows or size >= JOINED_BYTES:
            yield _stacked(run)
    if run:
        yield _stacked(run)


def _stacked(run: list[Block]) -> Block:
    """Empties the run. Its memory goes straight to other uploads, so the copy must have ended."""
    import cupy

    values = cupy.concatenate([block.values for block in run])
    cupy.cuda.get_current_stream().synchronize()
    stacked = Block(values, np.concatenate([block.rows for block in run]), run[0].columns)
    run.clear()
    return stacked


@cache
def _uploads() -> Any:
    """One stream for all passes, since CuPy reuses memory only within the stream that freed it."""
    import cupy

    return cupy.cuda.Stream(non_blocking=True)


def _densified(block: Matrix) -> Matrix:
    """Only the entries cross the bus."""
    import cupy

    entries, dense = block.tocoo(copy=False), cupy.zeros(block.shape, block.dtype)
    dense[on_gpu(entries.row), on_gpu(entries.col)] = on_gpu(entries.data)
    return dense
