"""Reads a dask array by running, inside a task, the part of its graph that a block needs.

A task then folds many chunks while holding one block at a time. Work that several blocks share,
such as the mean in `x - x.mean(0)`, is left to the scheduler and done once. Whatever feeds both
that shared work and a single block (here the chunks of `x`) is computed twice, since keeping it
in between would put the whole array in memory.
"""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import dask.local
import dask.threaded
import numpy as np
from dask.core import toposort
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.typing import Key

from dask_spca._util.arrays import Array, Matrix, read_only
from dask_spca._util.internals import as_task_objects, chunk_type, is_shuffle_barrier, stored_files
from dask_spca._util.scratch import Scratch
from dask_spca.table.entries import Entries
from dask_spca.table.grid import Box, Grid, box_shape, overlap, within
from dask_spca.table.stamps import Stamps, as_rest, digest_of_files, stamps_of_files
from dask_spca.table.storage import Graph, Storage, is_sparse
from dask_spca.table.visibility import guarded, stored_arrays
from dask_spca.table.zarr_storage import ZarrStorage

_ASSUMED_ENTRIES_PER_ROW = 256  # until some chunks have been measured
_SHARED = object()


def ancestors(graph: Graph, keys: Iterable[Key]) -> dict[Key, Any]:
    """The part of a graph that `keys` need."""
    found: dict[Key, Any] = {}
    pending = list(keys)
    while pending:
        key = pending.pop()
        if key in graph and key not in found:
            found[key] = graph[key]
            pending.extend(getattr(graph[key], "dependencies", ()))
    return found


class DaskStorage(Storage):
    computed = True

    def __init__(self, array: Any) -> None:
        if any(np.isnan(size) for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        self.array = array
        self.name = array.name
        self.dtype = array.dtype
        self.grid = Grid.of(array.shape, array.chunks)
        # The grid has no empty chunks, but the keys count them.
        self._numbers = [np.flatnonzero(sizes) for sizes in array.chunks]
        self._threads = 1
        if is_sparse(chunk_type(array)):
            self.density = self._fullest = min(
                1.0, _ASSUMED_ENTRIES_PER_ROW / max(array.shape[-1], 1)
            )

    def measured(self) -> "DaskStorage":
        """From the first chunk, the last, and up to six in between."""
        if self.density is None or not len(self.grid):
            return self
        count, shares = len(self.grid), []
        for number in np.unique(np.linspace(0, count - 1, np.clip(count // 8, 2, 8)).astype(int)):
            places = zip(self._numbers, np.unravel_index(number, self.grid.counts), strict=True)
            chunk = self.array.blocks[tuple(numbers[i] for numbers, i in places)]
            shares.append(chunk.to_delayed().item().nnz.compute() / chunk.size)
        measured = copy.copy(self)
        measured.density, measured._fullest = float(np.mean(shares)), max(shares)
        return measured

    def entries(self, axis: int) -> Entries:
        return Entries.even(self.grid.shape[axis], self._fullest * self.grid.shape[1 - axis])

    @cached_property
    def graph(self) -> dict[Key, Any]:
        array = self.array
        found = dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
        # Conversion drops the futures of a persisted array, which the scheduler has to see.
        return guarded({**found, **as_task_objects(found)}, array)

    def _key(self, index: Sequence[int]) -> Key:
        return (self.name, *(int(n[i]) for n, i in zip(self._numbers, index, strict=True)))

    def stage(self, tasks: Sequence[Sequence[Box]]) -> tuple[Graph, list[GraphNode]]:
        wanted = [
            [[self._key(index) for index in self.grid.touching(box)] for box in boxes]
            for boxes in tasks
        ]
        private = self._private_graph([keys for task in wanted for keys in task])
        nodes: list[GraphNode] = []
        shared: set[Key] = set()
        for task in wanted:
            outputs = [key for keys in task for key in keys]
            own = ancestors(private, outputs)
            needs = {key for node in own.values() for key in node.dependencies}.union(outputs)
            given = sorted(needs - own.keys(), key=str)
            shared.update(given)
            nodes.append(Task(None, _Share(self, own, given), *map(TaskRef, given)))
        return ancestors(self.graph, shared), nodes

    def _private_graph(self, blocks: list[list[Key]]) -> dict[Key, Any]:
        """The nodes that only one block needs, other than through a shared node."""
        owner: dict[Key, object] = {key: i for i, keys in enumerate(blocks) for key in keys}
        nodes = {k: v for k, v in ancestors(self.graph, owner).items() if isinstance(v, GraphNode)}
        dependencies = {key: node.dependencies & nodes.keys() for key, node in nodes.items()}
        private = {}
        for key in reversed(toposort(nodes, dependencies)):
            # A peer-to-peer rechunk is unpacked only on the worker that the scheduler chose.
            unpacks = any(is_shuffle_barrier(nodes[parent]) for parent in dependencies[key])
            if owner.get(key, _SHARED) is _SHARED or unpacks:
                continue
            private[key] = nodes[key]
            for parent in dependencies[key]:
                if owner.setdefault(parent, owner[key]) != owner[key]:
                    owner[parent] = _SHARED
        return private

    def connect(self, threads: int) -> "DaskStorage":
        connected = copy.copy(self)
        connected._threads = threads
        return connected

    def read(self, box: Box, scratch: Scratch) -> Matrix:
        indices = list(self.grid.touching(box))
        copied = len(indices) > 1 and self.density is None
        out = scratch.array("stored", box_shape(box), self.dtype) if copied else None
        cuts: dict[Any, Any] = {
            ("cut", *index): Task(
                ("cut", *index), _Cut(self.grid.box(index), box, out), TaskRef(self._key(index))
            )
            for index in indices
        }
        graph = ancestors(self.graph, map(self._key, indices)) | cuts
        if self._threads > 1 and len(indices) > 1:
            pieces = dask.threaded.get(graph, list(cuts), num_workers=self._threads, callbacks=())
        else:
            pieces = dask.local.get_sync(graph, list(cuts), callbacks=())
        if out is not None:
            return _with_masks(out, pieces)
        if len(pieces) == 1:
            return pieces[0]
        from scipy.sparse import block_array

        width = len({index[1] for index in indices})
        return block_array(
            [pieces[i : i + width] for i in range(0, len(pieces), width)], format="csr"
        )

    def stamps(self, axis: int, length: int) -> Stamps:
        """Of the files that the graph reads. Only those of the last step may be appended to."""
        files = stored_files(self.array)
        first, settled = dict.fromkeys(files.values(), 0), 0
        if len(first) > 1 and length:
            first, settled = self._first_steps(files, axis, length)
        rest = sorted(file for file, step in first.items() if step >= settled)
        stores = [ZarrStorage(a).stamps(0, a.shape[0]) for a in stored_arrays(self.array) if a.ndim]
        earlier = digest_of_files(sorted(first.keys() - set(rest)))
        return Stamps(settled, earlier, as_rest([stamps_of_files(rest, 0), *stores]))

    def _first_steps(
        self, files: dict[Key, str], axis: int, length: int
    ) -> tuple[dict[str, int], int]:
        """The step at which each file is first needed, and the earliest for the last step's files.

        It follows the tasks themselves, since culling by layers keeps files that are not needed.
        """
        graph = as_task_objects(dict(self.array.__dask_graph__()))
        unseen = dict(graph)
        first: dict[str, int] = {}
        for start in self.grid.starts[axis][: bisect_left(self.grid.starts[axis], length)]:
            box = [slice(0, size) for size in self.grid.shape]
            box[axis] = slice(start, start + 1)
            keys = [self._key(index) for index in self.grid.touching(tuple(box))]
            for key in ancestors(unseen, keys):
                del unseen[key]
                if key in files:
                    first.setdefault(files[key], start)
        last = ancestors(graph, keys).keys() & files.keys()
        return first, min((first[files[key]] for key in last), default=0)

    def fingerprint(self) -> str:
        corner = self.array.blocks[(0,) * self.array.ndim].compute()
        stores = [ZarrStorage(array).fingerprint() for array in stored_arrays(self.array)]
        return str(dask.base.tokenize(self.name, corner, stores))


class _Share:
    """One task's part of an array. It is opaque to dask, which would otherwise unpack it."""

    def __init__(self, whole: DaskStorage, graph: dict[Key, Any], given: list[Key]) -> None:
        self.storage = copy.copy(whole)
        self.storage.array, self.storage.graph = None, graph
        self.given = given

    def __call__(self, *values: Any) -> DaskStorage:
        storage = copy.copy(self.storage)
        known = {key: DataNode(key, value) for key, value in zip(self.given, values, strict=True)}
        storage.graph = storage.graph | known
        return storage


class _Cut:
    """Takes from a chunk what lies in a block, and copies it to `out` so the chunk can be freed."""

    def __init__(self, chunk: Box, block: Box, out: Array | None) -> None:
        self.source, self.target = (within(overlap(chunk, block), box) for box in (chunk, block))
        self.out = out

    def __call__(self, chunk: Any) -> Any:
        if is_sparse(chunk):
            from scipy.sparse import csr_array

            piece = csr_array(chunk.tocsr())
            piece = piece if box_shape(self.source) == piece.shape else piece[self.source]
            if self.out is None:
                return piece
            piece = piece.toarray()
        else:
            piece = np.asanyarray(chunk)[self.source]
        if self.out is None:
            return read_only(piece)
        self.out[self.target] = piece
        return (self.target, piece.mask) if np.ma.is_masked(piece) else None


def _with_masks(block: Array, masks: Sequence[Any]) -> Array:
    if not any(masks):
        return block
    hidden = np.zeros(block.shape, bool)
    for target, mask in filter(None, masks):
        hidden[target] = mask
    return np.ma.MaskedArray(block, hidden)
