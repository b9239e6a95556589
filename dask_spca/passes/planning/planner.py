"""Chooses between the full and the reduced covariance, by memory and by estimated time."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dask_spca._util.arrays import Index
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.options import Method
from dask_spca.passes.planning.blocks import as_if_loaded, block_bytes, density, stored_bytes
from dask_spca.passes.planning.costs import Route
from dask_spca.passes.planning.demands import (
    Workload,
    full_demand,
    pass_seconds,
    reading_seconds,
    reduced_demand,
    scores_demand,
    scouted_seconds,
    summary_demand,
    whole_columns,
)
from dask_spca.passes.planning.plan import USUAL_PASSES, Plan
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.planning.schedule import Cut, Schedule, schedule_pass
from dask_spca.solver.tuning import SCAN_WORK
from dask_spca.table import Table

logger = logging.getLogger("dask_spca")

_STREAMED: dict[Route, Cut] = {Route.BY_ROWS: "rows", Route.BY_COLUMNS: "columns"}
_SEARCH_BYTES, _SEARCHED = 6000, (4_000, 20_000)  # per feature that the solver searches at once
_LARGEST_PEEK = 2**26  # cells decoded to see one sample
_DRIVER_SECONDS = 0.5  # to solve between the passes
_NEAR = 1.6  # times the reduced route, when that has doubts to settle
_WORTH_NO_DOUBT = 8  # seconds
_LARGEST_EXACT_RANK = 640  # beyond it, a model of the data is quicker to solve on
_LARGEST_EXACT_FACTOR = 2**25  # cells
_LARGEST_QUICK_KEPT = 2**28  # bytes
_LARGEST_KEPT_FROM_CLUSTER = 2**26  # bytes


def make_plan(work: Workload, resources: Resources, method: Method) -> Plan:
    """A grid that seems too wide for one pass may be mostly land; one sample then tells."""
    work = replace(work, table=work.table.measured())
    plan = _best(work, resources, method)
    if plan is None or (method == "auto" and plan.route in _STREAMED):
        work = replace(work, sea=_sea(work))
        plan = plan if work.sea is None else _best(work, resources, method)
    if plan is None:
        what, planner = "A fit", _plan_streamed
        remedy = "select fewer features, or store the data in smaller chunks"
        if work.certified and method == "reduced":
            raise InputError(
                "certify needs every row of the covariance, and method='reduced' holds them only "
                "for few samples. Leave out method or certify."
            )
        if work.certified:
            what, planner = "certify, on the full covariance", _plan_full
            remedy = "select fewer features, or leave out certify"
        elif method == "covariance":
            what, planner = "The full covariance", _plan_full
            remedy = "call fit with method='auto' or 'reduced', which never forms it"
        what += f" of {work.table.n_columns:,} features"
        raise _refusal(what, partial(planner, work), resources, remedy)
    logger.info("Using method=%r: %s", plan.method, plan.reason)
    return replace(plan, base_bytes=resources.base, sea=work.sea)


def _sea(work: Workload) -> Index | None:
    """The columns that the first sample has. Unless gaps are filled, no other can be in use."""
    table = work.table
    gridded = any(len(part.feature_axes) > 1 for part in table.parts)
    cheap = table.samples.largest * table.width_read <= _LARGEST_PEEK
    computed = any(storage.computed for storage in table.storages)
    if not (gridded and cheap and table.n_rows) or computed or not work.may_peek:
        return None
    number = table.first_sample * math.prod(table.samples.shape[1:])
    at = np.unravel_index(
        number if table.kept is None else table.sample_numbers[0], table.samples.shape
    )
    first = tuple(slice(int(i), int(i) + 1) for i in at)
    found = np.flatnonzero(~np.isnan(table.connect(1).read((first, table.band()), Scratch())))
    return found if 0 < len(found) < table.n_columns else None


def _best(work: Workload, resources: Resources, method: Method) -> Plan | None:
    full = None if method == "reduced" else _plan_full(work, resources)
    reduced = None if method == "covariance" else _plan_reduced(work, resources)
    if work.certified and reduced and reduced.route != Route.FACTORED:
        reduced = None
    if full and reduced:
        return _better(work, resources, full, reduced)
    lacking = f"the {'reduced' if full else 'full'} covariance does not fit in memory"
    only = full or reduced
    return only and replace(only, reason=lacking if method == "auto" else "as asked")


def _better(work: Workload, resources: Resources, full: Plan, reduced: Plan) -> Plan:
    """The full covariance is exact, so it wins close calls, and settles doubts where it can."""
    exact = replace(full, reason="it fits, and is exact")
    # A checkpoint of the full covariance serves any later options, so it is not a fallback.
    checked = not work.durable and reduced.route != Route.FACTORED
    if checked and full.seconds < _NEAR * reduced.seconds:
        if not (scouted := _plan_scouted(work, resources)) or full.seconds < 1.4 * scouted.seconds:
            return exact
        reduced = replace(scouted, fallback=full.schedule)
    elif full.seconds < max(1.15 * reduced.seconds, 0.02):
        return exact
    elif checked and full.seconds < _WORTH_NO_DOUBT:
        if not work.checkable:
            return exact
        beside = _plan_full(*_loaded(work, resources, reduced.kept_bytes)) if reduced.keep else full
        reduced = replace(reduced, fallback=beside.schedule if beside else None)
    ratio = full.seconds / reduced.seconds
    reason = f"the full covariance would take about {ratio:.1f} times the reduced one's time"
    return replace(reduced, reason=reason + ", but is formed in doubt" * bool(reduced.fallback))


def _plan_scouted(work: Workload, resources: Resources) -> Plan | None:
    """A streamed plan, with the time that it takes if its scout leaves no doubt."""
    plan = _plan_streamed(work, resources) if work.checkable else None
    if plan is None or plan.route != Route.BY_ROWS or plan.schedule.rereads > 1:
        return None
    seconds = scouted_seconds(work, resources.costs, plan.n_probes, plan.n_whole)
    waiting = resources.costs.scout_seconds * resources.threads * resources.processes
    return replace(plan, seconds=seconds + waiting)


def plan_scores(table: Table, resources: Resources, n_components: int) -> Schedule:
    """For `transform`, on a table of the features that have a loading."""
    demand = scores_demand(table, resources.costs, n_components)
    planner = partial(schedule_pass, table, demand=demand, cut="tiles", durable=False)
    if schedule := planner(resources):
        return schedule
    raise _refusal("A transform", planner, resources, "store the data in smaller chunks")


def plan_summary(table: Table, resources: Resources, per_column: float, durable: bool) -> Plan:
    """For a pass that gives so many bytes for each column, which it can add up tile by tile."""
    table = table.measured()
    demand = summary_demand(table, resources.costs, per_column)
    planner = partial(schedule_pass, table, demand=demand, cut="tiles", durable=durable)
    if schedule := planner(resources):
        return _plan(Route.FULL, table, schedule, demand.seconds)
    raise _refusal("Preparing the data", planner, resources, "store it in smaller chunks")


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


def _plan_full(work: Workload, resources: Resources) -> Plan | None:
    table, costs, demand = work.table, resources.costs, full_demand(work, resources.costs)
    schedule = schedule_pass(table, resources, demand, "rows", work.durable)
    if schedule is None:
        return None
    seconds = pass_seconds(table, costs, demand, schedule) + costs.matrix_seconds * work.width**2
    return _plan(Route.FULL, table, schedule, seconds)


def _plan(route: Route, table: Table, schedule: Schedule, seconds: float) -> Plan:
    return Plan(route, schedule, (table.n_rows, table.n_columns), int(stored_bytes(table)), seconds)


def _plan_reduced(work: Workload, resources: Resources) -> Plan | None:
    kept, table = _plan_kept(work, resources), work.table
    quick = all(storage.quick for storage in table.storages)
    if kept and not (quick and stored_bytes(table) > _LARGEST_QUICK_KEPT):
        return kept
    streamed = _plan_streamed(work, resources)
    return streamed if streamed and (not kept or streamed.schedule.rereads == 1) else kept


def _plan_streamed(work: Workload, resources: Resources) -> Plan | None:
    """The most probes that leave room for a pass at nearly full speed; else the quickest plan."""
    table, costs, plans = work.table, resources.costs, []
    cores = resources.threads * resources.processes
    choices = [(costs.probe_choices[0], True), *((count, False) for count in costs.probe_choices)]
    for (choice, roomy), route in product(choices, [r for r in _STREAMED if r in costs.routes]):
        probes = min(max(choice, work.n_components + 8), table.n_columns)
        # Its covariance may cost as much as a pass's products with the probes.
        affordable = max(costs.working_set // 2, math.isqrt(4 * probes * table.n_columns))
        subset = min(costs.working_set, affordable) * min(choice, 64) // 64
        if roomy and work.support <= costs.working_set:  # larger ones are left to the model
            subset = max(subset, int(2.5 * work.support))
        subset, whole = min(subset, table.n_columns), 0
        if route == Route.BY_COLUMNS:
            whole = min(subset, 3 * work.support) if 2 * work.support <= subset else 0
        elif roomy:
            whole = min(subset, whole_columns(work, costs))
        demand = reduced_demand(work, costs, route, probes, subset, whole)
        room = int(resources.room - demand.shared_bytes) // _SEARCH_BYTES
        searched = min(table.n_columns, max(_SEARCHED[0], min(room, _SEARCHED[1])))
        solving = demand.shared_bytes + _SEARCH_BYTES * searched
        schedule = schedule_pass(table, resources, demand, _STREAMED[route], work.durable)
        if schedule and solving <= resources.room:
            seconds = pass_seconds(table, costs, demand, schedule)
            # With fewer tasks than cores, only BLAS and decoding keep the others busy.
            if schedule.concurrency * resources.processes < min(2, cores):
                seconds += stored_bytes(table) / costs.sweep_rate + 0.3 * demand.seconds
            plan = _plan(route, table, schedule, USUAL_PASSES * seconds + _DRIVER_SECONDS)
            plans.append(
                replace(
                    plan,
                    n_probes=probes,
                    working_set=subset,
                    n_whole=whole,
                    n_searched=searched,
                    solving_bytes=int(solving),
                )
            )
            if schedule.rereads == 1 and seconds < 1.25 * demand.seconds + 0.25:
                return plans[-1]
    # Fewer probes make a poorer model, which takes more passes.
    return min(plans, key=lambda plan: plan.seconds / plan.n_probes**0.5, default=None)


def _loaded(work: Workload, resources: Resources, kept: int) -> tuple[Workload, Resources]:
    return replace(work, table=as_if_loaded(work.table), durable=False), resources.beside(kept)


def _plan_kept(work: Workload, resources: Resources) -> Plan | None:
    table, costs = work.table, resources.costs
    resident = all(storage.resident for storage in table.storages)
    size, cells = stored_bytes(table), table.n_rows * table.n_columns
    guessed = any(storage.computed and storage.density is not None for storage in table.storages)
    far = not resources.in_process and size > _LARGEST_KEPT_FROM_CLUSTER
    if Route.KEPT not in costs.routes or (not resident and (work.durable or guessed or far)):
        return None
    kept = block_bytes(table, table.n_rows * table.width_read, resources.threads)
    # A sparse table is only copied while it is read, and not for its products.
    kept = 0 if resident else kept if density(table) is None else kept / 2
    kept += size * any(storage.computed for storage in table.storages)
    exact = (
        table.n_rows <= min(_LARGEST_EXACT_RANK, table.n_columns // 2)
        and cells <= _LARGEST_EXACT_FACTOR
    )
    exact = exact and kept + 24 * cells < resources.room
    kept += 16 * cells * exact
    if kept >= resources.room:
        return None
    if not (plan := _plan_streamed(*_loaded(work, resources, math.ceil(kept)))):
        return None
    # The solver's scan multiplies out entries of the covariance, in float64.
    scan = 4 * table.n_rows * min(table.n_columns**2, SCAN_WORK[1]) / costs.float32_rate
    seconds = reading_seconds(table, costs) + (
        1.5 * costs.matrix_seconds * cells + scan if exact else plan.seconds
    )
    route = Route.FACTORED if exact else Route.KEPT
    return replace(plan, route=route, pass_bytes=int(size), seconds=seconds, kept_bytes=int(kept))
