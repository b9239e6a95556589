"""Chooses between the full and the reduced covariance, by memory and by estimated time."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import dask.array  # noqa: F401 - xarray loads it for the result, so it counts towards the peak
import psutil
from dask.utils import format_bytes

from dask_spca.errors import InputError
from dask_spca.options import Method
from dask_spca.passes.planning.costs import Costs, Route
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.planning.schedule import (
    INTERPRETER_BYTES,
    Cut,
    Demand,
    Schedule,
    block_bytes,
    schedule_pass,
    stored_bytes,
    usable_memory,
)
from dask_spca.reductions import Missing, MomentsPass
from dask_spca.reductions.centring import PIECE_ROWS
from dask_spca.reductions.probes import ColumnProbePass, RowProbePass
from dask_spca.reductions.products import gram_cost
from dask_spca.reductions.reduction import Memory, Reduction, Sizes
from dask_spca.reductions.sketch import ColumnSketchPass, RowSketchPass
from dask_spca.table import Table

logger = logging.getLogger("dask_spca")

_STREAMED: dict[Route, Cut] = {Route.BY_ROWS: "rows", Route.BY_COLUMNS: "columns"}
_USUAL_PASSES = 4
_SEARCH_BYTES, _SEARCHED = 6000, 20_000  # per feature that the solver searches at once
_NUMBA_BYTES = 10**8  # once it is loaded
_DRIVER_SECONDS = 0.5  # to solve between the passes
_LARGEST_EXACT_RANK = 400  # beyond it, a model of the data is quicker to solve on
_LARGEST_EXACT_FACTOR = 2**25  # cells
_LARGEST_KEPT_FROM_CLUSTER = 2**26  # bytes


@dataclass(frozen=True)
class Workload:
    """What is to be planned."""

    table: Table
    missing: Missing
    n_components: int
    durable: bool  # it writes checkpoints
    n_valid: int | None = None  # the features that are not land, if known


@dataclass(frozen=True)
class Plan:
    """How a fit will run. Sizes are in bytes; print it for a summary."""

    route: Route
    schedule: Schedule
    shape: tuple[int, int]
    pass_bytes: int
    seconds: float  # estimated, on one core
    reason: str = ""
    n_probes: int = 0
    working_set: int = 0
    kept_bytes: int = 0
    solving_bytes: int = 0  # between passes
    base_bytes: int = 0

    @property
    def method(self) -> Literal["covariance", "reduced"]:
        return "covariance" if self.route == Route.FULL else "reduced"

    @property
    def keep(self) -> bool:
        return self.route in (Route.KEPT, Route.FACTORED)

    @property
    def passes(self) -> int:
        """Exact for the full covariance and for kept data; otherwise the usual number."""
        return _USUAL_PASSES if self.route in _STREAMED else 1

    @property
    def bytes_to_read(self) -> int:
        return int(self.passes * self.pass_bytes * (1 if self.keep else self.schedule.rereads))

    @property
    def peak_memory(self) -> int:
        return (
            self.base_bytes + self.kept_bytes + max(self.schedule.working_bytes, self.solving_bytes)
        )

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


def make_plan(work: Workload, resources: Resources, method: Method) -> Plan:
    full = None if method == "reduced" else _plan_full(work, resources)
    reduced = None if method == "covariance" else _plan_reduced(work, resources)
    if full and reduced:
        # The full covariance is exact, so it wins close calls and anything quick.
        faster = full.seconds > max(1.15 * reduced.seconds, 0.02)
        ratio = full.seconds / reduced.seconds
        reason = f"the full covariance would take about {ratio:.1f} times the reduced one's time"
        plan, reason = (reduced, reason) if faster else (full, "it fits, and is exact")
    elif only := full or reduced:
        lacking = f"the {'reduced' if full else 'full'} covariance does not fit in memory"
        plan, reason = only, lacking if method == "auto" else "as asked"
    else:
        what, planner = "A fit", _plan_streamed
        remedy = "select fewer features, or store the data in smaller chunks"
        if method == "covariance":
            what, planner = "The full covariance", _plan_full
            remedy = "call fit with method='auto' or 'reduced', which never forms it"
        what += f" of {work.table.n_columns:,} features"
        raise _refusal(what, partial(planner, work), resources, remedy)
    base = (
        INTERPRETER_BYTES if resources.client else psutil.Process().memory_info().rss + 50 * 10**6
    )
    logger.info("Using method=%r: %s", plan.method, reason)
    return replace(plan, reason=reason, base_bytes=base)


def plan_scores(table: Table, resources: Resources, n_components: int) -> Schedule:
    """For `transform`, on a table of the features that have a loading."""
    shifted = 10 * table.n_columns if _density(table) is None and len(table.samples) > 1 else 0
    seconds = _sweeping_seconds(table, resources.costs)
    demand = Demand(seconds, 0, 0, row_bytes=shifted + 32 * n_components + 48)
    planner = partial(schedule_pass, table, demand=demand, cut="tiles", durable=False)
    if schedule := planner(resources):
        return schedule
    raise _refusal("A transform", planner, resources, "store the data in smaller chunks")


def _refusal(
    what: str, planner: Callable[[Resources], Any], resources: Resources, remedy: str
) -> InputError:
    needed = resources.memory
    while not planner(replace(resources, memory=needed)):
        needed += needed // 8 + 1
    return InputError(
        f"{what} needs about {format_bytes(needed)} per process, but the memory limit is "
        f"{format_bytes(resources.memory)}. Raise memory_limit, or {remedy}."
    )


def _width(work: Workload) -> int:
    return work.table.n_columns if work.n_valid is None else work.n_valid


def _density(table: Table) -> float | None:
    densities = [storage.density for storage in table.storages]
    return None if None in densities else max(density or 0.0 for density in densities)


def _reading_seconds(table: Table, costs: Costs) -> float:
    resident = all(storage.resident for storage in table.storages)
    return 0 if resident else stored_bytes(table) / costs.read_rate


def _sweeping_seconds(table: Table, costs: Costs) -> float:
    return _reading_seconds(table, costs) + stored_bytes(table) / costs.sweep_rate


def _gram_seconds(table: Table, costs: Costs, width: int) -> float:
    dense = table.n_rows * float(width) ** 2
    density = _density(table)
    operations = dense if density is None else min(gram_cost(dense * density**2, dense).values())
    return operations * table.dtype.itemsize / 4 / costs.float32_rate


def _piece_bytes(work: Workload) -> float:
    """A shifted copy of some rows, made when the block cannot be shifted in place."""
    table = work.table
    if _density(table) is not None:
        return 2**25
    in_place = all(
        not s.resident and not s.computed and s.dtype == table.dtype for s in table.storages
    )
    cells = min(PIECE_ROWS * table.n_columns, table.n_rows * table.n_columns, 2**25)
    return 0 if in_place else cells * table.dtype.itemsize


def _sizes(work: Workload, width: int, *reduced: int) -> Sizes:
    table = work.table
    return Sizes(table.n_rows, width, table.dtype.itemsize, _density(table), work.missing, *reduced)


def _memory(passes: list[type[Reduction[Any]]], sizes: Sizes) -> Memory:
    """Enough for each of a route's passes."""
    return Memory(*map(max, zip(*(kind.memory(sizes) for kind in passes), strict=True)))


def _full_demand(work: Workload, costs: Costs) -> Demand:
    table, width = work.table, _width(work)
    seconds = _sweeping_seconds(table, costs) + _gram_seconds(table, costs, width)
    total, task, shared = _memory([MomentsPass], _sizes(work, width))
    rows = PIECE_ROWS if width > 512 and _density(table) is None else 1
    pairs = table.n_rows * (width * (_density(table) or 0)) ** 2
    shared += _NUMBA_BYTES * ("numba" in gram_cost(pairs, 0))
    return Demand(seconds, total, task + _piece_bytes(work), shared, rows)


def _plan_full(work: Workload, resources: Resources) -> Plan | None:
    table, costs, demand = work.table, resources.costs, _full_demand(work, resources.costs)
    schedule = schedule_pass(table, resources, demand, "rows", work.durable)
    if schedule is None:
        return None
    seconds = _seconds(table, costs, demand, schedule) + costs.matrix_seconds * _width(work) ** 2
    return _plan(Route.FULL, table, schedule, seconds)


def _seconds(table: Table, costs: Costs, demand: Demand, schedule: Schedule) -> float:
    """Of one pass, with what rereading and small blocks add."""
    sweeps = len(schedule.samples) * demand.result_bytes / costs.sweep_rate
    return demand.seconds + (schedule.rereads - 1) * _reading_seconds(table, costs) + sweeps


def _plan(route: Route, table: Table, schedule: Schedule, seconds: float) -> Plan:
    return Plan(route, schedule, (table.n_rows, table.n_columns), int(stored_bytes(table)), seconds)


def _reduced_demand(work: Workload, costs: Costs, route: Route, probes: int, subset: int) -> Demand:
    """Of one pass, on average; the model and the solver are held beside it."""
    table, width = work.table, work.table.n_columns
    size, density = table.dtype.itemsize, _density(table)
    # A fit multiplies by its probes about four times over, and forms one working set.
    operations = 2.0 * table.n_rows * _width(work) * probes
    each = size / 4 / costs.float32_rate if density is None else density / costs.sparse_rate
    seconds = _sweeping_seconds(table, costs) + operations * each
    seconds += 1.5 * _gram_seconds(table, costs, subset) / _USUAL_PASSES
    measured = 3 * work.n_components + 3
    model = width * (2 * size * probes + 20 * measured + 100) + 24.0 * subset**2
    sizes = _sizes(work, width, probes, measured, subset)
    if route == Route.BY_COLUMNS:
        total, task, shared = _memory([ColumnSketchPass, ColumnProbePass], sizes)
        return Demand(seconds, total, task, shared + model)
    total, task, shared = _memory([RowSketchPass, RowProbePass], sizes)
    # Each block sweeps over the whole result, so it should be no smaller.
    rows = 2 * probes if density is None else probes / (4 * max(density, 1e-9))
    return Demand(seconds, total, task + _piece_bytes(work), shared + model, int(rows))


def _plan_reduced(work: Workload, resources: Resources) -> Plan | None:
    return _plan_kept(work, resources) or _plan_streamed(work, resources)


def _plan_streamed(work: Workload, resources: Resources) -> Plan | None:
    """The most probes that leave room for a pass at nearly full speed; else the quickest plan."""
    table, costs, plans = work.table, resources.costs, []
    cores = resources.threads * resources.processes
    for choice, route in product(costs.probe_choices, [r for r in _STREAMED if r in costs.routes]):
        probes = min(max(choice, work.n_components + 8), table.n_columns)
        # Its covariance may cost as much as a pass's products with the probes.
        affordable = max(costs.working_set // 2, math.isqrt(4 * probes * table.n_columns))
        subset = min(min(costs.working_set, affordable) * min(choice, 64) // 64, table.n_columns)
        demand = _reduced_demand(work, costs, route, probes, subset)
        if schedule := schedule_pass(table, resources, demand, _STREAMED[route], work.durable):
            seconds = _seconds(table, costs, demand, schedule)
            # With fewer tasks than cores, only BLAS and decoding keep the others busy.
            if schedule.concurrency * resources.processes < min(2, cores):
                seconds += stored_bytes(table) / costs.sweep_rate + 0.3 * demand.seconds
            plan = _plan(route, table, schedule, _USUAL_PASSES * seconds + _DRIVER_SECONDS)
            solving = demand.shared_bytes + _SEARCH_BYTES * min(table.n_columns, _SEARCHED)
            plans.append(
                replace(plan, n_probes=probes, working_set=subset, solving_bytes=int(solving))
            )
            if schedule.rereads == 1 and seconds < 1.25 * demand.seconds + 0.25:
                return plans[-1]
    # Fewer probes make a poorer model, which takes more passes.
    return min(plans, key=lambda plan: plan.seconds / plan.n_probes**0.5, default=None)


def _plan_kept(work: Workload, resources: Resources) -> Plan | None:
    table, costs = work.table, resources.costs
    resident = all(storage.resident for storage in table.storages)
    size, cells = stored_bytes(table), table.n_rows * table.n_columns
    guessed = any(storage.computed and storage.density is not None for storage in table.storages)
    far = not resources.in_process and size > _LARGEST_KEPT_FROM_CLUSTER
    if Route.KEPT not in costs.routes or (not resident and (work.durable or guessed or far)):
        return None
    kept = 0 if resident else block_bytes(table, table.n_rows * table.width_read, resources.threads)
    kept += size * any(storage.computed for storage in table.storages)
    exact = (
        table.n_rows <= min(_LARGEST_EXACT_RANK, table.n_columns // 2)
        and cells <= _LARGEST_EXACT_FACTOR
        and _density(table) is None
    )
    exact = exact and kept + 24 * cells < usable_memory(resources)
    kept += 16 * cells * exact
    if kept >= usable_memory(resources):
        return None
    left = Resources.local(int(resources.memory - kept))
    plan = _plan_streamed(replace(work, table=table.as_if_loaded(), durable=False), left)
    if plan is None or kept + plan.schedule.working_bytes > usable_memory(resources):
        return None
    seconds = _reading_seconds(table, costs) + (
        1.5 * costs.matrix_seconds * cells if exact else plan.seconds
    )
    route = Route.FACTORED if exact else Route.KEPT
    return replace(plan, route=route, pass_bytes=int(size), seconds=seconds, kept_bytes=int(kept))
