"""Whole fits and paths, on an operator that is held in memory."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

from dask_spca._util.arrays import Floats
from dask_spca._util.machine import blas_threads
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.bounds import variance_bounds
from dask_spca.solver.eigen import leading_eigenvalues
from dask_spca.solver.objective import Components, Objective
from dask_spca.solver.operators import Operator
from dask_spca.solver.search.adjusted import AdjustedVariance
from dask_spca.solver.search.panels import ReconstructionPanel, VariancePanel
from dask_spca.solver.search.reconstruction import Reconstruction
from dask_spca.solver.settings import Settings


def objective_for(options: SolverOptions, operator: Operator, settings: Settings) -> Objective:
    if options.predicting:
        return (ReconstructionPanel if options.panel else Reconstruction)(operator, settings)
    return (VariancePanel if options.panel else AdjustedVariance)(operator, settings)


def solve(operator: Operator, options: SolverOptions, eps: float) -> Components:
    """The sparse components of `operator`, whose entries come from products of precision `eps`."""
    return solve_path(operator, [options], eps)[0]


def solve_beside_pca(
    operator: Operator, budgets: list[SolverOptions], eps: float, n_samples: float = math.inf
) -> tuple[list[Components], Floats]:
    """The fits, and the eigenvalues to compare them with, which a second thread finds meanwhile."""

    def eigenvalues() -> Floats:
        with blas_threads(1) if operator.threads else nullcontext():
            return leading_eigenvalues(operator, budgets[0].count, eps)

    with ThreadPoolExecutor(1) as beside:
        found = beside.submit(eigenvalues)
        return solve_path(operator, budgets, eps, n_samples), found.result()


def solve_path(
    operator: Operator, budgets: list[SolverOptions], eps: float, n_samples: float = math.inf
) -> list[Components]:
    """One fit for each budget, in the order given. Each starts from the next smaller one."""
    settings = replace(Settings.of(budgets[0], eps), n_samples=n_samples)
    objective = objective_for(budgets[0], operator, settings)
    sparsest, *others = smallest_first(budgets, operator.size)
    fits = {sparsest: objective.solve(budgets[sparsest], None, 1)}
    warm = fits[sparsest].loadings.T
    for position in others:
        fit = objective.solve(budgets[position], warm, tuning.WARM_EFFORT)
        # Without refinement, better early components can leave less for the later ones.
        if objective.added(fit.loadings.T).sum() < objective.added(warm).sum():
            fit = objective.climb(budgets[position], warm, tuning.WARM_EFFORT)
        fits[position], warm = fit, fit.loadings.T
    return [_certified(operator, fits[i], budget, eps) for i, budget in enumerate(budgets)]


def _certified(operator: Operator, fit: Components, asked: SolverOptions, eps: float) -> Components:
    if not asked.certify:
        return fit
    return replace(fit, variance_bound=variance_bounds(operator, fit.loadings.T, asked, eps))


def smallest_first(budgets: list[SolverOptions], n_features: int) -> list[int]:
    """The positions of the budgets, from the sparsest to the densest."""
    return sorted(range(len(budgets)), key=lambda i: sum(budgets[i].sizes(n_features)))
