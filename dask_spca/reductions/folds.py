"""One pass that serves several reductions, each of which sees only some folds of the rows."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import numpy as np

from dask_spca._util.arrays import Index, Mask
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.reduction import Block, Reduction


@dataclass(frozen=True)
class Folds:
    """Each row's fold, held as runs of consecutive rows."""

    bounds: Index  # where each run starts, and where the last one ends
    of_run: Index

    def __len__(self) -> int:
        return int(self.of_run.max()) + 1

    @property
    def interleaved(self) -> bool:
        return len(self.of_run) > len(self)

    @property
    def sizes(self) -> Index:
        return np.bincount(self.of_run, np.diff(self.bounds)).astype(np.intp)

    def mask(self, chosen: Sequence[int]) -> Mask:
        return np.repeat(np.isin(self.of_run, chosen), np.diff(self.bounds))

    def shifts(self, chosen: Sequence[int]) -> Index:
        """For each run, the rows before it that are not in these folds; -1 if it is not either."""
        own = np.isin(self.of_run, chosen)
        return np.where(own, np.cumsum(np.diff(self.bounds) * ~own), -1)


@dataclass(frozen=True)
class Member:
    """A reduction that takes the rows of some folds for a whole table."""

    reduction: Reduction[Any]
    folds: tuple[int, ...]
    columns: Index | None = None  # if it wants fewer than the pass reads


type Totals = tuple[Any, ...]  # one for each member; None until it has seen a block


@dataclass(frozen=True)
class SharedPass(Reduction[Totals]):
    folds: Folds
    members: tuple[Member, ...]
    state = tuple

    def fold(self, blocks: Iterable[Block]) -> Totals:
        totals: list[Any] = [None] * len(self.members)
        shifts, scratch = [self.folds.shifts(member.folds) for member in self.members], Scratch()
        started: dict[int, _Folding] = {}

        def end(i: int) -> None:
            totals[i] = _merged(self.members[i], totals[i], started.pop(i).total())

        with ThreadPoolExecutor(len(self.members)) as pool, ExitStack() as stopping:
            stopping.callback(_stop_all, started)
            for block in blocks:
                runs = np.searchsorted(self.folds.bounds, block.rows, "right") - 1
                for i, member in enumerate(self.members):
                    last = i + 1 == len(self.members) or len(member.folds) == 1
                    if share := _share(block, shifts[i][runs], member.columns, last, scratch):
                        if i not in started:
                            started[i] = _Folding(member.reduction, pool)
                        started[i].feed(share)
                    elif i in started and len(member.folds) == 1 and not self.folds.interleaved:
                        end(i)  # its run is over, and its buffers can go
            for i in list(started):
                end(i)
        return tuple(totals)

    def merge(self, total: Totals, part: Totals) -> Totals:
        return tuple(map(_merged, self.members, total, part))

    def finish(self, total: Totals) -> Totals:
        return tuple(
            member.reduction.finish(member.reduction.fold([]) if own is None else own)
            for member, own in zip(self.members, total, strict=True)
        )

    def restored(self, saved: Any) -> Totals:
        pairs = zip(self.members, saved, strict=True)
        return tuple(own and member.reduction.restored(own) for member, own in pairs)


def _stop_all(started: dict[int, "_Folding"]) -> None:
    for folding in started.values():
        folding.stop()


def _merged(member: Member, total: Any, part: Any) -> Any:
    if total is None or part is None:
        return part if total is None else total
    return member.reduction.merge(total, part)


def _share(
    block: Block, shifts: Index, columns: Index | None, last: bool, scratch: Scratch
) -> Block | None:
    """A member's part of a block. It may be overwritten, so only the `last` user gets no copy."""
    rows, values = np.flatnonzero(shifts >= 0), block.values
    wanted = None if columns is None else np.flatnonzero(np.isin(block.columns, columns))
    if not len(rows) or (wanted is not None and not len(wanted)):
        return None
    dense = isinstance(values, np.ndarray)
    if not last or len(rows) < len(shifts):
        values = scratch.take("rows", values.T, rows).T if dense else values[rows]
    if wanted is None or len(wanted) == len(block.columns):
        return Block(values, block.rows[rows] - shifts[rows], block.columns)
    values = scratch.take("columns", values, wanted) if dense else values[:, wanted]
    return Block(values, block.rows[rows] - shifts[rows], np.asarray(block.columns)[wanted])


class _Folding:
    """A `fold` that is handed its blocks. It has a thread, but runs only while `feed` waits."""

    def __init__(self, reduction: Reduction[Any], pool: ThreadPoolExecutor) -> None:
        self._inbox: SimpleQueue[Block | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._total = pool.submit(reduction.fold, self._blocks())
        self._total.add_done_callback(lambda _: self._idle.release())

    def _blocks(self) -> Iterator[Block]:
        while block := self._inbox.get():
            yield block
            self._idle.release()

    def feed(self, block: Block) -> None:
        self._inbox.put(block)
        self._idle.acquire()
        if self._total.done():
            self._total.result()

    def stop(self) -> None:
        self._inbox.put(None)

    def total(self) -> Any:
        self.stop()
        return self._total.result()
