"""Runs one pass: a few tasks each fold their blocks, and their results are merged in order.

The fixed order makes a pass repeatable to the last bit, and lets a checkpoint be a total and a
count.
"""

import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, pairwise
from typing import Any, cast

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from tqdm.auto import tqdm

from dask_spca._util.arrays import Index, Matrix
from dask_spca._util.internals import producing_task
from dask_spca._util.machine import blas_threads
from dask_spca._util.scratch import Scratch
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.planning.schedule import Schedule
from dask_spca.passes.running.checkpoint import Checkpoint
from dask_spca.passes.running.locally import run_locally
from dask_spca.passes.running.on_cluster import run_on_cluster, stop_if_cancelled
from dask_spca.reductions import Block, Reduction
from dask_spca.table import Band, Grid, Region, Table
from dask_spca.table.grid import Box
from dask_spca.table.storage import Graph
from dask_spca.table.versions import Version


@dataclass(frozen=True)
class Job:
    """The blocks of one task: some boxes of samples, crossed with some bands of columns."""

    samples: Grid | Sequence[Box]
    boxes: Sequence[int]
    bands: tuple[Band, ...]

    def __len__(self) -> int:
        return len(self.boxes) * len(self.bands)

    def __iter__(self) -> Iterator[Region]:
        return ((self.samples[i], band) for i in self.boxes for band in self.bands)


@dataclass
class Runner:
    """Runs the passes of one fit, and counts them."""

    table: Table
    schedule: Schedule
    resources: Resources
    progress: bool = False
    checkpoint: Checkpoint | None = None
    count: int = 0
    version: Version | None = None  # which every pass must have read
    scouted: int = 0  # those of `count` that were scouts

    def run[T](
        self, reduction: Reduction[T], columns: Index | None = None, boxes: Sequence[Box] = ()
    ) -> T:
        """One pass over the given columns, or all. A scout reads only some `boxes` of samples."""
        self.count += 1
        self.scouted += bool(boxes)
        jobs = self._scouting(boxes) if boxes else self._jobs(columns)
        where = [[(span.start, span.stop) for span in box] for box in boxes]
        layout = (columns, where or self.schedule.samples, [len(job) for job in jobs])
        saved = self.checkpoint and self.checkpoint.for_pass(self.count, reduction, layout)
        done, total = saved.load() if saved else (0, None)
        blocks = np.cumsum([0, *map(len, jobs)])
        bar = tqdm(
            total=int(blocks[-1]),
            initial=int(blocks[done]),
            desc="scout" if boxes else f"pass {self.count - self.scouted}",
            unit="block",
            disable=not self.progress,
            leave=False,
        )

        def collect(part: T) -> None:
            nonlocal done, total
            done, total = done + 1, part if total is None else reduction.merge(total, part)
            if saved:
                saved.save(done, total)
            bar.update(max(0, int(blocks[done]) - bar.n))

        def after_block() -> None:
            if ended.is_set():  # another task has failed, or the user has interrupted
                raise InterruptedError("The pass was abandoned.")
            bar.update()

        ended = threading.Event()
        graph, tasks = self._tasks(jobs[done:], reduction, after_block)
        try:
            if self.resources.client is None:
                run_locally(self.resources, self.schedule.window, graph, tasks, collect)
            else:
                run_on_cluster(self.resources.client, graph, tasks, collect)
        finally:
            ended.set()
            bar.close()
            if saved:
                saved.close()
        if self.version and not boxes:  # no figure comes from a scout
            self.version.require_same(self.table)
        return reduction.finish(cast(T, total))

    def _jobs(self, columns: Index | None) -> list[Job]:
        samples, width = self.schedule.samples, self.schedule.band_width
        boxes = self.table.holding_rows(samples)
        if width is None:
            band = (self.table.band(columns),)
            return [Job(samples, boxes[slice(*span)], band) for span in self._shares(len(boxes))]
        bands = tuple(self.table.bands(width, columns))
        return [Job(samples, boxes, bands[slice(*span)]) for span in self._shares(len(bands))]

    def _scouting(self, boxes: Sequence[Box]) -> list[Job]:
        shares = self._shares(len(boxes), self.schedule.concurrency * self.resources.processes)
        return [Job(boxes, range(*span), (self.table.band(),)) for span in shares]

    def _shares(self, n_blocks: int, most: int = 0) -> Iterator[tuple[int, int]]:
        n_tasks = max(1, min(self.schedule.n_tasks, n_blocks, most or n_blocks))
        return pairwise(-(-i * n_blocks // n_tasks) for i in range(n_tasks + 1))

    def _tasks(
        self, jobs: Sequence[Job], reduction: Reduction[Any], after_block: Callable[[], None]
    ) -> tuple[Graph, list[Task]]:
        graph, tables = self.table.stage(jobs)
        token = uuid.uuid4().hex
        kernel = f"spca-kernel-{token}"
        if not self.resources.in_process:  # another process cannot reach the event or the bar
            after_block = stop_if_cancelled if self.resources.client else _carry_on
        work = partial(_fold, after_block, self.schedule.threads)
        # Otherwise tasks would go to the worker that holds the kernel.
        tasks = [
            producing_task(
                (f"spca-fold-{token}", i), work, TaskRef(kernel), table, DataNode(None, job)
            )
            for i, (job, table) in enumerate(zip(jobs, tables, strict=True))
        ]
        return {**graph, kernel: DataNode(kernel, reduction)}, tasks


def _carry_on() -> None:
    pass


def _fold[T](
    after_block: Callable[[], None],
    threads: int,
    reduction: Reduction[T],
    table: Table,
    job: Job,
) -> T:
    with blocks_of(table, job, threads, after_block) as blocks:
        return reduction.fold(blocks)


@contextmanager
def blocks_of(
    table: Table, job: Job, threads: int, after_block: Callable[[], None] = _carry_on
) -> Iterator[Iterator[Block]]:
    """How every task reads, in a pass or in `transform`, with BLAS held to its threads."""
    read = _read(table.connect(threads), job)

    def blocks() -> Iterator[Block]:
        for (box, band), values in zip(job, read, strict=True):
            yield Block(values, table.rows_in(box), band.columns)
            after_block()

    with blas_threads(threads), closing(read):
        yield blocks()


def _read(table: Table, job: Job) -> Generator[Matrix]:
    if not any(storage.remote for storage in table.storages):
        scratch = Scratch()
        yield from (table.read(region, scratch) for region in job)
        return
    # The next block is fetched while this one is multiplied.
    with ThreadPoolExecutor(1) as pool:
        previous = None
        for region, scratch in zip(job, cycle([Scratch(), Scratch()])):
            coming = pool.submit(table.read, region, scratch)
            if previous:
                yield previous.result()
            previous = coming
        if previous:
            yield previous.result()
