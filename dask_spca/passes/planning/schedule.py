"""Chooses blocks, tasks and threads for a pass, within a memory limit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dask_spca._util.arrays import even_step
from dask_spca.passes.planning.blocks import Blocks, stored_bytes
from dask_spca.passes.planning.resources import Resources
from dask_spca.table import Grid, Table

# Tiles are blocks of rows, which are cut into bands where a row of chunks is large.
type Cut = Literal["rows", "columns", "tiles"]

_REMOTE_BLOCKS = 4  # times larger, so that many requests are in flight
_TASK_BYTES = 2**32  # the most that a retry repeats, unless merging would cost too much
_SMALLEST_BLOCK = 2**18  # bytes
_TASKS_PER_THREAD = 16
_SHORTEST_TASK = 0.5  # seconds; cores idle for a moment between tasks
_NETWORK_COST = 2  # how many times longer merging takes between processes
_OVERHEAD = 1 / 40  # the share of a task's time that merging may take


@dataclass(frozen=True)
class Demand:
    """What a pass needs besides its blocks."""

    seconds: float  # on one core
    result_bytes: float  # of one task's result, and of the total
    task_bytes: float  # temporaries of a running task
    shared_bytes: float = 0  # held once per process
    efficient_rows: int = 1  # blocks with fewer rows waste time
    row_bytes: float = 0  # temporaries for each row of a block


@dataclass(frozen=True)
class Schedule:
    """Blocks are the boxes of `samples`, each with all columns or, by columns, with a band."""

    samples: Grid
    band_width: int | None
    n_tasks: int
    concurrency: int  # tasks running at once in a process
    window: int  # tasks per process that may be started and not yet merged
    threads: int  # for BLAS and decoding, per task
    rereads: float  # how often a chunk is decoded in one pass
    working_bytes: int  # per process

    @property
    def task_bytes(self) -> int:
        return math.ceil(self.working_bytes / self.concurrency)

    @property
    def by_columns(self) -> bool:
        return self.band_width is not None


def schedule_pass(
    table: Table, resources: Resources, demand: Demand, cut: Cut, durable: bool
) -> Schedule | None:
    """The best schedule that fits, if any. A `durable` pass saves each task's result."""
    if demand.shared_bytes + demand.result_bytes > resources.room:
        return None
    if table.needs_whole_rows and cut == "columns":
        return None
    cut = "rows" if table.needs_whole_rows else cut
    schedules = _Pass(table, resources, demand, cut, durable).from_best_to_smallest()
    return next((one for one in schedules if one.working_bytes <= resources.room), None)


@dataclass(frozen=True)
class _Pass:
    table: Table
    resources: Resources
    demand: Demand
    cut: Cut
    durable: bool

    def from_best_to_smallest(self) -> Iterator[Schedule]:
        table, resources = self.table, self.resources
        blocks, stored = self._blocks, table.samples
        # The cells in the smallest block that cuts no chunk.
        whole = blocks.cells_in(stored)
        if self.cut != "rows":
            whole = blocks.cells_in_band(stored.whole() if self.cut == "columns" else stored, 1)
        # A worker runs as many tasks as it has threads, whatever we would prefer.
        fewest = 1 if resources.client is None else resources.threads
        most = resources.threads if whole <= resources.costs.most_cells else 0
        # Listing smaller blocks would take more memory than they save.
        least = int(min(_SMALLEST_BLOCK, resources.room / 256) / blocks.bytes_per_cell)
        least = min(least, resources.costs.most_cells)
        for concurrency in range(most, fewest - 1, -1):
            cells = max(self._preferred_cells(), whole)
            yield self._with_blocks(cells, concurrency, lean=False)
            while cells > max(whole, least):
                yield self._with_blocks(cells, concurrency, lean=True)
                cells = int(cells * 0.8)
            yield self._with_blocks(max(whole, min(cells, least)), concurrency, lean=True)
        # Not even one row of chunks fits. Slabs of it cost as many reads as pairs of tiles would.
        cells = min(whole, resources.costs.most_cells)
        least = max(table.width_read, min(least, cells // 2))
        while self.cut != "columns" and (cells := int(cells * 0.8)) >= least:
            yield self._with_blocks(cells, fewest, lean=True, slabs=True)

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self.table, self.demand.row_bytes)

    def _task_count(self, lanes: int) -> int:
        table, resources, demand = self.table, self.resources, self.demand
        merging = demand.result_bytes / resources.costs.merge_rate / _OVERHEAD
        if resources.client is not None:  # one client merges for all lanes, and has to keep up
            merging *= _NETWORK_COST * max(1, lanes * _OVERHEAD)
        patient = self.durable or resources.client is not None
        affordable = demand.seconds / max(merging, 1e-9 if patient else _SHORTEST_TASK)
        largest = _TASK_BYTES
        if any(storage.computed for storage in table.storages):  # a task may hold its inputs
            largest = int(resources.room / 4 / resources.threads)
        wanted = max(_TASKS_PER_THREAD * lanes, stored_bytes(table) / largest)
        count = lanes * max(1, math.ceil(min(wanted, affordable) / lanes))
        shared = patient or demand.seconds >= resources.costs.worth_sharing
        return resources.costs.n_tasks or (count if shared else 1)

    def _preferred_cells(self) -> int:
        table, costs = self.table, self.resources.costs
        remote = any(storage.remote for storage in table.storages)
        cells = costs.block_bytes * (_REMOTE_BLOCKS if remote else 1) / self._blocks.bytes_per_cell
        cells = max(cells, self.demand.efficient_rows * table.width_read)
        lanes = self.resources.threads * self.resources.processes
        # Small blocks would leave too few requests in flight.
        tasks = lanes if remote and not self.durable else self._task_count(lanes)
        rows = math.ceil(table.rows_read / tasks)
        cells = min(cells, rows * table.width_read, costs.most_cells)
        if self.cut != "rows" or self._blocks.sparse or not cells:
            return int(cells)
        # Each task gets equally many blocks, so that no core idles while another does one more.
        chunk_cells = table.samples.largest * table.width_read
        chunks, most = math.ceil(rows / table.samples.largest), max(1, int(cells // chunk_cells))
        return int(min(cells, even_step(chunks, most) * chunk_cells))

    def _cut_into(self, cells: int, slabs: bool) -> tuple[Grid, int | None, int, int]:
        """The blocks' rows, their width and number, and the cells in the heaviest."""
        blocks, stored = self._blocks, self.table.samples
        if (
            self.cut == "rows"
            or slabs
            or (self.cut == "tiles" and cells >= blocks.cells_in(stored))
        ):
            samples = blocks.of_rows(cells, slabs)
            return samples, None, len(samples), blocks.cells_in(samples)
        samples = stored.whole() if self.cut == "columns" else stored
        width = max(1, cells // max(samples.largest, 1))
        n_bands = sum(len(part.features.joined(width)) for part in self.table.parts)
        return samples, width, len(samples) * n_bands, blocks.cells_in_band(samples, width)

    def _with_blocks(
        self, cells: int, concurrency: int, lean: bool, slabs: bool = False
    ) -> Schedule:
        """A `lean` schedule has one task per lane, so that no result waits to be merged."""
        table, resources, demand = self.table, self.resources, self.demand
        samples, width, n_blocks, cells = self._cut_into(cells, slabs)
        lanes = concurrency * resources.processes
        one_each = lean and resources.in_process and not self.durable
        n_tasks = max(1, min(n_blocks, lanes if one_each else self._task_count(lanes)))
        concurrency = min(concurrency, n_tasks)
        threads = resources.threads // concurrency if resources.client is None else 1
        # A spare task keeps every thread busy while results are merged in order.
        window = concurrency + (not lean and concurrency == resources.threads)
        working = demand.shared_bytes + min(n_tasks, window + 1) * demand.result_bytes
        working += concurrency * (demand.task_bytes + self._blocks.memory(samples, cells, threads))
        rereads = max(1.0, table.samples.largest / max(samples.largest, 1))
        if slabs and self._blocks.sparse:
            rereads = max(1.0, len(samples) / len(table.samples))
        return Schedule(
            samples, width, n_tasks, concurrency, window, threads, rereads, int(working)
        )
