"""Plans a fit together with the fits of its halves."""

from dataclasses import replace

from dask.utils import format_bytes

from dask_spca.errors import InputError
from dask_spca.options import Method
from dask_spca.passes.planning.blocks import stored_bytes
from dask_spca.passes.planning.costs import Route
from dask_spca.passes.planning.demands import Workload, full_demand, pass_seconds
from dask_spca.passes.planning.plan import Halves, Plan
from dask_spca.passes.planning.planner import make_plan
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.planning.schedule import schedule_pass
from dask_spca.reductions.folds import Folds

_FOLD_BUFFERS = 2**27  # bytes, at most, that one fold keeps from block to block


def plan_resampled(
    work: Workload, resources: Resources, method: Method, folds: Folds, n_fits: int
) -> Plan:
    plan = make_plan(work, resources, method)
    work = replace(work, table=work.table.measured(), sea=plan.sea)
    merged = None if method == "reduced" else _from_folds(plan, work, resources, folds, n_fits)
    # Halves on the reduced route cost about half of its time each.
    seconds = plan.seconds * (1 + n_fits / 2)
    if merged and (plan.method == "covariance" or plan.fallback or merged.seconds < seconds):
        return merged
    halves = _in_memory(work, resources, method, n_fits)
    halves = halves or _in_passes(work, resources, method, n_fits)
    return replace(plan, halves=halves, seconds=seconds)


def _from_folds(
    plan: Plan, work: Workload, resources: Resources, folds: Folds, n_fits: int
) -> Plan | None:
    """One pass keeps each fold's moments, from which the whole and every half are merged."""
    table, costs = work.table, resources.costs
    one = full_demand(work, costs)
    # A task meets every fold if they are interleaved. Otherwise all tasks together meet each once.
    met = len(folds) if folds.interleaved else 1
    demand = replace(
        one,
        result_bytes=met * one.result_bytes,
        task_bytes=one.task_bytes + (met + 1) * min(one.task_bytes, _FOLD_BUFFERS),
        shared_bytes=one.shared_bytes + (len(folds) - met) * one.result_bytes,
    )
    solving = one.shared_bytes + (len(folds) + 3) * one.result_bytes + 2 * one.task_bytes
    schedule = schedule_pass(table, resources, demand, "rows", work.durable)
    if schedule is None or solving > resources.room:
        return None
    seconds = pass_seconds(table, costs, one, schedule)
    seconds += (1 + n_fits) * costs.matrix_seconds * work.width**2
    reason = "as asked" if plan.reason == "as asked" else "one pass serves every half"
    return Plan(
        Route.FULL,
        schedule,
        plan.shape,
        int(stored_bytes(table)),
        seconds,
        reason,
        solving_bytes=int(solving),
        base_bytes=plan.base_bytes,
        sea=plan.sea,
        halves=Halves(n_fits),
    )


def _in_memory(work: Workload, resources: Resources, method: Method, n_fits: int) -> Halves | None:
    """The data is read once more. Beside it lie the copies that make up one split."""
    table = work.table
    widening = max(1, *(table.dtype.itemsize / one.dtype.itemsize for one in table.storages))
    held = int(3 * stored_bytes(table) * widening)
    if method == "covariance" or held >= resources.room:
        return None
    beside = _with_room(resources, resources.room - held)
    each = _fitting(replace(work, durable=False), beside, "reduced")
    if not (each and each.keep):
        return None
    return Halves(n_fits, each, 0, held)


def _in_passes(work: Workload, resources: Resources, method: Method, n_fits: int) -> Halves:
    """As many splits at a time as memory holds. Both halves of one are needed together."""
    streamed = tuple(r for r in resources.costs.routes if r not in (Route.KEPT, Route.FACTORED))
    share = _with_room(resources, resources.room // 2)
    each = _fitting(work, replace(share, costs=replace(share.costs, routes=streamed)), method)
    if each is None:
        raise InputError(
            "resamples holds the fits of two halves at a time, and the memory limit of "
            f"{format_bytes(resources.memory)} has room for one only. Double memory_limit, or "
            "select fewer features."
        )
    return Halves(n_fits, each, min(n_fits, 2 * (resources.room // (2 * each.peak_memory))))


def _with_room(resources: Resources, room: int) -> Resources:
    return replace(resources, memory=room, libraries=0)


def _fitting(work: Workload, resources: Resources, method: Method) -> Plan | None:
    try:
        return make_plan(work, resources, method)
    except InputError:
        return None
