"""Chooses between the full and the reduced covariance, by memory and by estimated time."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

import dask.array  # noqa: F401 - xarray loads it for the result, so it counts towards the peak
import psutil
from dask.utils import format_bytes

from ..errors import InputError
from ..moments import Missing
from ..moments.centring import PIECE_ROWS
from ..moments.products import PANEL, gram_cost
from ..table import Table
from .resources import Resources
from .schedule import (
    INTERPRETER_BYTES,
    Demand,
    Schedule,
    block_bytes,
    least_memory,
    schedule_pass,
    stored_bytes,
    usable_memory,
)

logger = logging.getLogger("dask_spca")

Method = Literal["auto", "covariance", "reduced"]

# Rates of one core. Only their ratios decide anything.
_READ_RATE = 7e8  # decoded bytes per second
_SWEEP_RATE = 4e9  # bytes per second through a few elementwise operations
_FLOAT32_RATE = 9e10  # floating-point operations per second
_SPARSE_RATE = 4e9  # the same, between a sparse and a dense matrix
_MATRIX_SECONDS = 2e-8  # per entry of a full covariance, to merge and solve it

# p x p matrices that a task may hold: gaps bring two more, and merging them needs copies.
_MATRICES = {"raise": 1, "drop_features": 3, "mean": 9}
_PROBE_CHOICES = (96, 64, 48, 32, 24, 16)
_WORKING_SET = 1000
_USUAL_PASSES = 4
_LARGEST_EXACT_FACTOR = 2**25  # cells
_LARGEST_KEPT_FROM_CLUSTER = 2**26  # bytes


@dataclass(frozen=True)
class Task:
    """What is to be planned."""

    table: Table
    missing: Missing
    n_components: int
    durable: bool  # it writes checkpoints
    n_valid: int | None = None  # the features that are not land, if known


@dataclass(frozen=True)
class Plan:
    """How a fit will run. Sizes are in bytes; print it for a summary."""

    method: Literal["covariance", "reduced"]
    schedule: Schedule
    shape: tuple[int, int]
    pass_bytes: int
    seconds: float  # estimated, on one core
    reason: str = ""
    n_probes: int = 0
    working_set: int = 0
    keep: bool = False  # the data is read once and stays in memory
    exact: bool = False  # the kept data is its own factor of the covariance
    kept_bytes: int = 0
    base_bytes: int = 0

    @property
    def passes(self) -> int:
        """Exact for the full covariance and for kept data; otherwise the usual number."""
        return 1 if self.method == "covariance" or self.keep else _USUAL_PASSES

    @property
    def bytes_to_read(self) -> int:
        return int(self.passes * self.pass_bytes * (1 if self.keep else self.schedule.rereads))

    @property
    def peak_memory(self) -> int:
        return self.base_bytes + self.kept_bytes + self.schedule.working_bytes

    def __str__(self) -> str:
        schedule = self.schedule
        passes = str(self.passes) if self.passes == 1 else f"usually {self.passes}"
        if self.keep:
            passes += ", after which the data stays in memory"
        elif schedule.rereads > 1:
            passes += f", rereading each chunk about {schedule.rereads:.0f} times to stay in memory"
        rows = {
            "data": "{:,} samples x {:,} features".format(*self.shape),
            "route": f"{self.method} ({self.reason})",
            "passes": passes,
            "bytes to read": f"{format_bytes(self.bytes_to_read)} decoded",
            "tasks": f"{schedule.n_tasks} a pass, {schedule.concurrency} at a time per process",
            "peak memory": f"{format_bytes(self.peak_memory)} per process",
        }
        return "\n".join(f"{name:<14}{value}" for name, value in rows.items())


def make_plan(task: Task, resources: Resources, method: Method) -> Plan:
    full = None if method == "reduced" else _plan_full(task, resources)
    reduced = None if method == "covariance" else _plan_reduced(task, resources)
    if full and reduced:
        # The full covariance is exact, so it wins close calls and anything quick.
        faster = full.seconds > max(1.15 * reduced.seconds, 0.02)
        ratio = full.seconds / reduced.seconds
        reason = f"the full covariance would take about {ratio:.1f} times the reduced one's time"
        plan = (
            replace(reduced, reason=reason)
            if faster
            else replace(full, reason="it fits, and is exact")
        )
    elif only := full or reduced:
        other = "reduced" if full else "full"
        reason = (
            f"the {other} covariance does not fit in memory" if method == "auto" else "as asked"
        )
        plan = replace(only, reason=reason)
    else:
        raise _refusal(task, resources, method)
    base = (
        INTERPRETER_BYTES if resources.client else psutil.Process().memory_info().rss + 40 * 10**6
    )
    logger.info("Using method=%r: %s", plan.method, plan.reason)
    return replace(plan, base_bytes=base)


def _refusal(task: Task, resources: Resources, method: Method) -> InputError:
    if method == "covariance":
        what, demand = "The full covariance", _full_demand(task)
        remedy = "call fit with method='auto' or 'reduced', which never forms it"
    else:
        what, demand = "A fit", _reduced_demand(task, _PROBE_CHOICES[-1], 0, False)
        remedy = "select fewer features, or store the data in smaller chunks"
    needed = format_bytes(int(least_memory(task.table, resources, demand)))
    return InputError(
        f"{what} of {task.table.n_columns:,} features needs about {needed} per process, but the "
        f"memory limit is {format_bytes(resources.memory)}. Raise memory_limit, or {remedy}."
    )


def _width(task: Task) -> int:
    return task.table.n_columns if task.n_valid is None else task.n_valid


def _density(table: Table) -> float | None:
    densities = [storage.density for storage in table.storages]
    return None if None in densities else max(density or 0.0 for density in densities)


def _reading_seconds(table: Table) -> float:
    resident = all(storage.resident for storage in table.storages)
    return 0 if resident else stored_bytes(table) / _READ_RATE


def _gram_seconds(table: Table, width: int) -> float:
    dense = table.n_rows * float(width) ** 2
    density = _density(table)
    operations = dense if density is None else min(gram_cost(dense * density**2, dense).values())
    return operations * table.dtype.itemsize / 4 / _FLOAT32_RATE


def _piece_bytes(task: Task) -> float:
    """A shifted copy of some rows, made when the block cannot be shifted in place."""
    table = task.table
    if _density(table) is not None:
        return 2**25
    in_place = all(
        not s.resident and not s.computed and s.dtype == table.dtype for s in table.storages
    )
    cells = min(PIECE_ROWS * table.n_columns, table.n_rows * table.n_columns, 2**25)
    return 0 if in_place else cells * table.dtype.itemsize


def _full_demand(task: Task) -> Demand:
    table, width = task.table, _width(task)
    matrix = 8.0 * width**2
    seconds = (
        _reading_seconds(table) + stored_bytes(table) / _SWEEP_RATE + _gram_seconds(table, width)
    )
    panel = min(width, PANEL) ** 2 * table.dtype.itemsize
    held = min(_MATRICES[task.missing], 3)
    extra = (_MATRICES[task.missing] - held) * matrix
    rows = PIECE_ROWS if width > 512 else 1
    return Demand(seconds, held * matrix, extra + panel + _piece_bytes(task), 4000.0 * width, rows)


def _plan_full(task: Task, resources: Resources) -> Plan | None:
    table, demand = task.table, _full_demand(task)
    schedule = schedule_pass(table, resources, demand, False, task.durable)
    if schedule is None:
        return None
    seconds = demand.seconds + (schedule.rereads - 1) * _reading_seconds(table)
    seconds += _MATRIX_SECONDS * _width(task) ** 2
    return Plan(
        "covariance", schedule, (table.n_rows, table.n_columns), int(stored_bytes(table)), seconds
    )


def _reduced_demand(task: Task, probes: int, subset: int, by_columns: bool) -> Demand:
    """Of one pass, on average; the model and the solver are held beside it."""
    table, width = task.table, task.table.n_columns
    size, density = table.dtype.itemsize, _density(table)
    # A fit multiplies by its probes about four times over, and forms one working set.
    operations = 2.0 * table.n_rows * _width(task) * probes
    products = (
        operations * size / 4 / _FLOAT32_RATE
        if density is None
        else operations * density / _SPARSE_RATE
    )
    seconds = _reading_seconds(table) + stored_bytes(table) / _SWEEP_RATE + products
    seconds += 1.5 * _gram_seconds(table, subset) / _USUAL_PASSES
    per_feature = 3 * size * probes + 200 + 48 * task.n_components
    shared = width * per_feature + 24.0 * subset**2
    if by_columns:
        shared += table.n_rows * (32 * probes + 3 * size * subset) + width * size * probes
        return Demand(seconds, 32.0 * width + 8.0 * table.n_rows * probes, 0, shared)
    temporaries = (
        150 * width + _piece_bytes(task) + subset * size * (subset + min(table.n_rows, PIECE_ROWS))
    )
    return Demand(seconds, 8.0 * (width * probes + subset**2), temporaries, shared, 2 * probes)


def _plan_reduced(task: Task, resources: Resources) -> Plan | None:
    return _plan_kept(task, resources) or _plan_streamed(task, resources)


def _plan_streamed(task: Task, resources: Resources) -> Plan | None:
    """The most probes with which no chunk is reread, and every core is busy if possible."""
    table = task.table
    fallback = None
    for choice in _PROBE_CHOICES:
        probes = min(max(choice, task.n_components + 8), table.n_columns)
        subset = min(_WORKING_SET * min(choice, 32) // 32, table.n_columns)
        plans = []
        for by_columns in (False, True):
            demand = _reduced_demand(task, probes, subset, by_columns)
            if schedule := schedule_pass(table, resources, demand, by_columns, task.durable):
                rereading = (schedule.rereads - 1) * _reading_seconds(table)
                seconds = _USUAL_PASSES * (demand.seconds + rereading) + 0.5
                shape = (table.n_rows, table.n_columns)
                plans.append(
                    Plan(
                        "reduced",
                        schedule,
                        shape,
                        int(stored_bytes(table)),
                        seconds,
                        "",
                        probes,
                        subset,
                    )
                )
        for plan in plans:
            busy = plan.schedule.concurrency * resources.processes >= min(
                2, resources.threads * resources.processes
            )
            if plan.schedule.rereads == 1 and (busy or plan.seconds < 1):
                return plan
        candidates = [plan for plan in (fallback, *plans) if plan]
        fallback = min(candidates, key=lambda plan: plan.schedule.rereads, default=None)
    return fallback


def _plan_kept(task: Task, resources: Resources) -> Plan | None:
    table = task.table
    resident = all(storage.resident for storage in table.storages)
    size, cells = stored_bytes(table), table.n_rows * table.n_columns
    guessed = any(storage.computed and storage.density is not None for storage in table.storages)
    far = not resources.in_process and size > _LARGEST_KEPT_FROM_CLUSTER
    if not resident and (task.durable or guessed or far):
        return None
    kept = 0 if resident else block_bytes(table, table.n_rows * table.width_read, resources.threads)
    kept += size * any(storage.computed for storage in table.storages)
    exact = (
        table.n_rows < table.n_columns
        and cells <= _LARGEST_EXACT_FACTOR
        and _density(table) is None
    )
    exact = exact and kept + 24 * cells < usable_memory(resources)
    kept += 16 * cells * exact
    if kept >= usable_memory(resources):
        return None
    left = Resources.local(int(resources.memory - kept))
    plan = _plan_streamed(replace(task, table=table.as_if_loaded(), durable=False), left)
    if plan is None or kept + plan.schedule.working_bytes > usable_memory(resources):
        return None
    seconds = _reading_seconds(table) + (1.5 * _MATRIX_SECONDS * cells if exact else plan.seconds)
    return replace(
        plan, pass_bytes=int(size), seconds=seconds, keep=True, exact=exact, kept_bytes=int(kept)
    )
