"""Sends a fit down the route that was planned for it."""

from dask_spca.fitting.analysis import Request, Solution, solve_moments
from dask_spca.fitting.reduced import solve_by_passes
from dask_spca.labels import Labels
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import Missing, Moments, MomentsPass
from dask_spca.reductions.covariates import Design
from dask_spca.table import Table


def solve_planned(
    request: Request, plan: Plan, runner: Runner, missing: Missing, design: Design | None
) -> Solution:
    if plan.method == "reduced":
        return solve_by_passes(request, runner, plan, missing, design)
    moments = runner.run(moments_pass(plan, runner.table, missing, design))
    moments = over_all_features(moments, runner.table, request.labels)
    return solve_moments(request, moments, runner.table.dtype.name, 1)


def moments_pass(plan: Plan, table: Table, missing: Missing, design: Design | None) -> MomentsPass:
    return MomentsPass(table.dtype, missing, *table.packing(), plan.sea, design)


def over_all_features(moments: Moments, table: Table, labels: Labels) -> Moments:
    """Of a table's columns, placed among the features whether they are selected or not."""
    return moments if table.selected is None else moments.placed(table.selected, labels.size)
