"""The reduced route: joins a scout, a survey and later passes to the solver."""

import logging
from dataclasses import replace

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.fitting.analysis import Features, Request, Solution, solve_exactly, solve_moments
from dask_spca.fitting.by_columns import ByColumns
from dask_spca.fitting.by_rows import ByRows
from dask_spca.fitting.cross_products import CrossProducts, load
from dask_spca.fitting.scout import Scout
from dask_spca.passes.planning.costs import Route
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import Missing, MomentsPass
from dask_spca.reductions.covariates import Design
from dask_spca.reductions.sketch import Sketching
from dask_spca.solver import Factored, solve_reduced
from dask_spca.solver.lowrank.survey import Survey
from dask_spca.table import Table

logger = logging.getLogger("dask_spca")


def solve_by_passes(
    request: Request, runner: Runner, plan: Plan, missing: Missing, design: Design | None = None
) -> Solution:
    table, runner = runner.table, load(runner) if plan.keep else runner
    if solution := _solve(request, table, runner, plan, missing, design):
        return solution
    logger.info("Features outside the scout's choice could matter, so the covariance is formed")
    assert plan.fallback is not None
    runner = replace(runner, schedule=plan.fallback)
    moments = runner.run(MomentsPass(table.dtype, missing, *table.packing(), plan.sea, design))
    if table.selected is not None:
        moments = moments.placed(table.selected, request.labels.size)
    return solve_moments(
        request, moments, table.dtype.name, 1 if plan.keep else runner.count - runner.scouted
    )


def _solve(
    request: Request,
    table: Table,
    runner: Runner,
    plan: Plan,
    missing: Missing,
    design: Design | None,
) -> Solution | None:
    """None if there is a doubt, and the plan falls back on the full route."""
    unit, offset = table.packing()
    seed = int(np.random.default_rng(request.fits[0].random_state).integers(2**31))
    how = Sketching(table.n_columns, plan.n_probes, seed, table.dtype, missing, design)
    standardize = request.scaling.standardize
    weights = np.nan_to_num(request.weights[table.features_of(np.arange(table.n_columns))])
    weights = weights if standardize else weights * unit
    crossed: CrossProducts | None
    if plan.route == Route.FACTORED:
        crossed = ByRows(runner, replace(how, n_probes=1), None)
    elif runner.schedule.by_columns:
        # Standardised columns all have one variance, so none stands out.
        crossed = ByColumns(runner, how, weights, standardize, 0 if standardize else plan.n_whole)
    elif not (crossed := Scout(runner, how, request, plan, weights).surveyed()):
        return None
    means, used = crossed.means.unpacked(unit, offset), crossed.in_use
    if table.selected is not None:
        means = means.placed(table.selected, request.labels.size)
    squares = crossed.squares * unit[used] ** 2
    features = Features.of(request, means, table.features_of(used), squares)
    # What rounding leaves of a feature that the covariates explain is not multiplied.
    scale = features.scatter_scale * unit[used] * (squares > 0)
    if plan.route == Route.FACTORED:
        factor = crossed.centred_data()
        factor *= scale
        operator = Factored(np.ascontiguousarray(factor.T))
        return solve_exactly(request, features, operator, table.dtype.name, "reduced", 1)
    passes = _Passes(crossed, features, scale, plan)
    if not (found := solve_reduced(passes, list(request.fits), float(np.finfo(table.dtype).eps))):
        return None
    n_passes = 1 if plan.keep else passes.count
    return Solution(
        features,
        found.components,
        found.products,
        found.eigenvalues,
        "reduced",
        n_passes,
        multiply=lambda loadings: passes.probe(loadings, np.zeros(0, np.intp))[0],
    )


class _Passes:
    """The analysed covariance, as the solver's reduced route asks for it."""

    def __init__(
        self, crossed: CrossProducts, features: Features, scale: Floats, plan: Plan
    ) -> None:
        self._crossed, self._scale, self._uncentred = crossed, scale, features.uncentred
        self.diagonal, self.n_samples = features.variance, features.n_samples
        self.max_rank = 2 * plan.n_probes
        self.max_subset = plan.working_set
        self.max_pool = plan.n_searched
        self.max_probes = plan.n_probes // 2
        self.full_route_is_near = plan.fallback is not None
        self.dense_probes_cost_two = crossed.dense_probes_cost_two

    @property
    def count(self) -> int:
        return self._crossed.runner.count - self._crossed.runner.scouted

    def nominated(self) -> tuple[Index, Floats]:
        subset, block = self._crossed.nominated()
        return subset, self._block(block, subset)

    def survey(self, loadings: Floats, max_rank: int) -> Survey:
        survey = self._crossed.survey(self._scale, loadings * self._scale[:, None], max_rank)
        return survey if self._uncentred is None else survey.plus_outer(self._uncentred)

    def recall(self, loadings: Floats) -> Floats | None:
        products = self._crossed.recall(loadings * self._scale[:, None])
        return None if products is None else self._products(products, loadings)

    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        products, block = self._crossed.probe(vectors * self._scale[:, None], subset)
        return self._products(products, vectors), self._block(block, subset)

    def _products(self, products: Floats, vectors: Floats) -> Floats:
        products *= self._scale[:, None]
        if (mean := self._uncentred) is not None:
            products += np.outer(mean, mean @ vectors)
        return products

    def _block(self, block: Floats, subset: Index) -> Floats:
        block *= np.outer(self._scale[subset], self._scale[subset])
        if (mean := self._uncentred) is not None:
            block += np.outer(mean[subset], mean[subset])
        return block
