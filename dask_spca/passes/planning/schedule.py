"""Chooses blocks, tasks and threads for a pass, within a memory limit."""

import math
from dataclasses import dataclass

from dask_spca.passes.planning.resources import Resources
from dask_spca.table import Grid, Table
from dask_spca.table.storage import REQUEST_BYTES

INTERPRETER_BYTES = 300 * 10**6  # Python and the libraries, with some to spare
_BLOCK_BYTES = 2**24  # stays in cache between decoding and multiplying
_REMOTE_BLOCK_BYTES = 2**26
_LARGEST_RETAINED = 2**25  # malloc keeps smaller buffers for each thread that decoded into one
_TASK_BYTES = 2**32  # the most that a retry repeats, unless merging would cost too much
_TASKS_PER_THREAD = 16
_WORTH_SHARING = 0.02  # seconds of work
_SHORTEST_TASK = 0.5  # seconds; cores idle for a moment between tasks
_MERGE_RATE = 5e8  # bytes per second at which a task's result is made, moved and merged
_NETWORK_COST = 2  # how many times longer that takes between processes
_OVERHEAD = 1 / 40  # the share of a task's time that this may take


@dataclass(frozen=True)
class Demand:
    """What a pass needs besides its blocks."""

    seconds: float  # on one core
    result_bytes: float  # of one task's result, and of the total
    task_bytes: float  # temporaries of a running task
    shared_bytes: float = 0  # held once per process
    efficient_rows: int = 1  # blocks with fewer rows waste time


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


def usable_memory(resources: Resources) -> float:
    return resources.memory - min(INTERPRETER_BYTES, resources.memory / 3)


def cell_bytes(table: Table) -> float:
    return max(storage.cell_bytes for storage in table.storages)


def stored_bytes(table: Table) -> float:
    """The decoded size of the chunks that a pass touches."""
    return table.n_rows * table.width_read * cell_bytes(table)


def block_bytes(table: Table, cells: float, threads: int) -> float:
    """Memory for reading so many cells: the block, its converted copies, and chunks in flight."""
    size = cells * cell_bytes(table)
    storages = table.storages
    if any(storage.density is not None for storage in storages):
        return 5 * size
    stored = 0 if all(storage.resident for storage in storages) else size
    converted = (
        cells * (table.dtype.itemsize + 1) * any(part.decoding.masked for part in table.parts)
    )
    gathered = cells * table.dtype.itemsize * ((len(storages) > 1) + (table.selected is not None))
    chunk = max(storage.grid.largest * storage.dtype.itemsize for storage in storages)
    in_flight = max(
        min(stored, REQUEST_BYTES), chunk * min(threads, math.ceil(size / max(chunk, 1)))
    )
    copies = 4 if any(storage.computed for storage in storages) else 2
    prefetched = 1 + any(storage.remote for storage in storages)
    retained = max(3 * chunk * threads, in_flight) if stored and chunk <= _LARGEST_RETAINED else 0
    return prefetched * (stored + converted + gathered + copies * in_flight) + retained


def schedule_pass(
    table: Table, resources: Resources, demand: Demand, by_columns: bool, durable: bool
) -> Schedule | None:
    """The best schedule that fits, if any. A `durable` pass saves each task's result."""
    if demand.shared_bytes + demand.result_bytes > usable_memory(resources):
        return None
    unit = _unit(table, by_columns)
    # A worker runs as many tasks as it has threads, whatever we would prefer.
    fewest = 1 if resources.client is None else resources.threads
    for concurrency in range(resources.threads, fewest - 1, -1):
        for lean in (False, True):
            cells = _preferred_cells(table, resources, demand, durable)
            while True:
                schedule = _with_blocks(
                    table,
                    resources,
                    demand,
                    by_columns,
                    durable,
                    max(cells, unit),
                    concurrency,
                    lean,
                )
                if schedule.working_bytes <= usable_memory(resources):
                    return schedule
                if cells <= unit or not lean:
                    break
                cells = int(cells * 0.8)
    # Not even one row of chunks fits. Slabs of it cost as many reads as pairs of tiles would.
    cells = unit
    while not by_columns and (cells := int(cells * 0.8)) >= table.width_read:
        schedule = _with_blocks(table, resources, demand, False, durable, cells, fewest, True)
        if schedule.working_bytes <= usable_memory(resources):
            return schedule
    return None


def _unit(table: Table, by_columns: bool) -> int:
    """The cells in the smallest block that cuts no chunk."""
    if by_columns:
        return table.n_rows * max(part.features.largest for part in table.parts)
    return max(table.samples.largest, 1) * table.width_read


def _task_count(
    table: Table, resources: Resources, demand: Demand, durable: bool, lanes: int
) -> int:
    merging = demand.result_bytes / _MERGE_RATE / _OVERHEAD
    if resources.client is not None:  # one client merges for all lanes, and has to keep up
        merging *= _NETWORK_COST * max(1, lanes * _OVERHEAD)
    patient = durable or resources.client is not None
    affordable = demand.seconds / max(merging, 1e-9 if patient else _SHORTEST_TASK)
    largest = _TASK_BYTES
    if any(storage.computed for storage in table.storages):
        largest = int(usable_memory(resources) / 4 / resources.threads)  # it may hold its inputs
    wanted = max(_TASKS_PER_THREAD * lanes, stored_bytes(table) / largest)
    if demand.seconds < _WORTH_SHARING and not patient:
        return 1
    return lanes * max(1, math.ceil(min(wanted, affordable) / lanes))


def _preferred_cells(table: Table, resources: Resources, demand: Demand, durable: bool) -> int:
    remote = any(storage.remote for storage in table.storages)
    cells = (_REMOTE_BLOCK_BYTES if remote else _BLOCK_BYTES) / max(cell_bytes(table), 1e-9)
    cells = max(cells, demand.efficient_rows * table.width_read)
    tasks = _task_count(table, resources, demand, durable, resources.threads * resources.processes)
    if remote and not durable:  # small blocks would leave too few requests in flight
        tasks = resources.threads * resources.processes
    return int(min(cells, math.ceil(table.n_rows / tasks) * table.width_read))


def _with_blocks(
    table: Table,
    resources: Resources,
    demand: Demand,
    by_columns: bool,
    durable: bool,
    cells: int,
    concurrency: int,
    lean: bool,
) -> Schedule:
    """A `lean` schedule has one task per lane, so that no finished result waits to be merged."""
    stored, width = table.samples, None
    if by_columns:
        samples, width = stored.whole(), max(1, cells // max(table.n_rows, 1))
        grids = [part.features.joined(width) for part in table.parts]
        n_blocks, cells = sum(map(len, grids)), table.n_rows * max(grid.largest for grid in grids)
    else:
        rows = max(1, cells // table.width_read)
        samples = stored.joined(rows).cut(rows)
        n_blocks, cells = len(samples), samples.largest * table.width_read
    lanes = concurrency * resources.processes
    n_tasks = _task_count(table, resources, demand, durable, lanes)
    n_tasks = max(
        1, min(n_blocks, lanes if lean and resources.in_process and not durable else n_tasks)
    )
    concurrency = min(concurrency, n_tasks)
    threads = resources.threads // concurrency if resources.client is None else 1
    # A spare task keeps every thread busy while results are merged in order.
    spare = not lean and concurrency == resources.threads
    results = min(n_tasks, concurrency + spare + 1)
    per_task = demand.task_bytes + block_bytes(table, cells, threads)
    working = demand.shared_bytes + results * demand.result_bytes + concurrency * per_task
    rereads = max(1.0, stored.largest / max(samples.largest, 1))
    return Schedule(
        samples, width, n_tasks, concurrency, concurrency + spare, threads, rereads, int(working)
    )
