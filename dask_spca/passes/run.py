"""Runs one pass: a few tasks each fold their blocks, and their results are merged in order.

The fixed order makes a pass repeatable to the last bit, and lets a checkpoint be a total and a
count.
"""

import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, pairwise
from typing import Any, TypeVar, cast

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from tqdm.auto import tqdm

from ..arrays import Index, Matrix
from ..scratch import Scratch
from ..table import Band, Grid, Region, Table
from ..table.grid import flat_positions
from ..table.storage import Graph
from .checkpoint import Checkpoint
from .resources import Resources, blas_threads
from .schedule import Schedule
from .schedulers import run_locally, run_on_cluster

T = TypeVar("T")

# Each block comes with its sample numbers or, in a pass by columns, its column numbers.
Blocks = Iterable[tuple[Index, Matrix]]


@dataclass(frozen=True)
class Job:
    """The blocks of one task: some boxes of samples, crossed with some bands of columns."""

    samples: Grid
    boxes: range
    bands: tuple[Band, ...]

    def __len__(self) -> int:
        return len(self.boxes) * len(self.bands)

    def __iter__(self) -> Iterator[Region]:
        return ((self.samples[i], band) for i in self.boxes for band in self.bands)


@dataclass
class _Watch:
    """How tasks in this process report blocks and learn that the pass was abandoned."""

    bar: Any
    stopped: threading.Event = field(default_factory=threading.Event)


_WATCHES: dict[str, _Watch] = {}


@dataclass
class Runner:
    """Runs the passes of one fit, and counts them."""

    table: Table
    schedule: Schedule
    resources: Resources
    progress: bool = False
    checkpoint: Checkpoint | None = None
    count: int = 0

    @property
    def by_columns(self) -> bool:
        return self.schedule.band_width is not None

    def run(
        self, fold: Callable[[Blocks], T], merge: Callable[[T, T], T], columns: Index | None = None
    ) -> T:
        """Fold the given columns, or all. `merge` may overwrite its first argument."""
        self.count += 1
        jobs = self._jobs(columns)
        saved = self.checkpoint.for_pass(self.count, (fold, columns)) if self.checkpoint else None
        done, total = saved.load() if saved else (0, None)
        token = uuid.uuid4().hex
        blocks = np.cumsum([0, *map(len, jobs)])
        bar = tqdm(
            total=int(blocks[-1]),
            initial=int(blocks[done]),
            desc=f"pass {self.count}",
            unit="block",
            disable=not self.progress,
            leave=False,
        )

        def collect(part: T) -> None:
            nonlocal done, total
            done, total = done + 1, part if total is None else merge(total, part)
            if saved:
                saved.save(done, total)
            bar.update(max(0, int(blocks[done]) - bar.n))

        graph, tasks = self._tasks(jobs[done:], fold, token)
        watch = _WATCHES[token] = _Watch(bar)
        try:
            if self.resources.client is None:
                run_locally(self.resources, self.schedule.window, graph, tasks, collect)
            else:
                run_on_cluster(self.resources.client, graph, tasks, collect)
        finally:
            watch.stopped.set()
            del _WATCHES[token]
            bar.close()
        return cast(T, total)

    def _jobs(self, columns: Index | None) -> list[Job]:
        samples, width = self.schedule.samples, self.schedule.band_width
        if width is None:
            band = (self.table.band(columns),)
            return [Job(samples, range(*span), band) for span in self._shares(len(samples))]
        bands = tuple(self.table.bands(width, columns))
        return [Job(samples, range(1), bands[slice(*span)]) for span in self._shares(len(bands))]

    def _shares(self, n_blocks: int) -> Iterator[tuple[int, int]]:
        n_tasks = max(1, min(self.schedule.n_tasks, n_blocks))
        return pairwise(-(-i * n_blocks // n_tasks) for i in range(n_tasks + 1))

    def _tasks(
        self, jobs: Sequence[Job], fold: Callable[[Blocks], Any], token: str
    ) -> tuple[Graph, list[Task]]:
        graph, tables = self.table.stage(jobs)
        kernel = f"spca-kernel-{token}"
        work = partial(_fold, token, self.schedule.threads, self.by_columns)
        tasks = [
            Task((f"spca-fold-{token}", i), work, TaskRef(kernel), table, DataNode(None, job))
            for i, (job, table) in enumerate(zip(jobs, tables, strict=True))
        ]
        return {**graph, kernel: DataNode(kernel, fold)}, tasks


def _fold(
    token: str, threads: int, by_columns: bool, fold: Callable[[Blocks], T], table: Table, job: Job
) -> T:
    watch = _WATCHES.get(token)

    def blocks() -> Iterator[tuple[Index, Matrix]]:
        for (box, band), block in zip(job, _read(table.connect(threads), job), strict=True):
            yield (
                np.asarray(band.columns) if by_columns else flat_positions(box, job.samples.shape),
                block,
            )
            if watch:
                watch.bar.update()
                if watch.stopped.is_set():
                    raise InterruptedError("The pass was abandoned.")

    with blas_threads(threads):
        return fold(blocks())


def _read(table: Table, job: Job) -> Iterator[Matrix]:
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
