"""Solving on the model of a wide covariance, over a pool of the features that could matter."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver.ceiling import ModelCeiling
from dask_spca.solver.components import WARM_EFFORT, Components, Problem
from dask_spca.solver.model import Model
from dask_spca.solver.operators import Operator, spread
from dask_spca.solver.selection import largest, strength
from dask_spca.solver.settings import ROUGH_TIE
from dask_spca.solver.variance import adjusted_variance, decorrelate

# A first search covers at least this many features.
_FIRST_POOL = 20_000
_FIRST_EFFORT = 2
_MAX_REPOOLS = 8
_SMALL_WORKING_SET = 1000
# The model errs by more than this, so a tighter tolerance on it buys nothing.
_MODEL_TOL = 1e-6


@dataclass(frozen=True)
class Proposal:
    """Components over the features `pool`, and the adjusted variance expected of each."""

    pool: Index
    fit: Components
    adjusted: Floats

    @property
    def support(self) -> Index:
        return self.pool[self.fit.loadings.any(axis=1)]

    @property
    def sizes(self) -> Index:
        sizes: Index = np.count_nonzero(self.fit.loadings, axis=0)
        return sizes

    def rows(self, n_features: int) -> Floats:
        """The loadings as rows over all features."""
        return spread(self.fit.loadings.T, self.pool, n_features)

    def rows_on(self, pool: Index) -> Floats:
        """The loadings as rows over another pool, which holds their support."""
        used = self.fit.loadings.any(axis=1)
        return spread(self.fit.loadings[used].T, np.searchsorted(pool, self.pool[used]), len(pool))


def solve_on(
    model: Model,
    pool: Index,
    operator: Operator,
    options: SolverOptions,
    warm: Proposal | None,
    effort: float,
) -> Proposal:
    """Fit `operator`, which stands for S on `pool`. With no effort, only climb from `warm`."""
    start = None if warm is None else warm.rows_on(pool)
    problem = Problem.of(operator, options, model.eps, effort or WARM_EFFORT)
    if start is not None and not effort and options.n_nonzero is not None and options.refine:
        fit = problem.climb(options, start)
    else:
        fit = problem.solve(options, start, ceiling=ModelCeiling(model, pool, operator, options))
    return Proposal(pool, fit, adjusted_variance(operator, fit.loadings.T))


def first_proposal(model: Model, options: SolverOptions) -> Proposal:
    """A fit on the model before any pass has looked at loadings."""
    size = len(model.diagonal)
    wanted = 0 if options.n_nonzero is None else sum(options.sizes(size))
    pool = np.arange(size)
    if (room := max(_FIRST_POOL, 3 * wanted // 2)) < size // 2:
        directions = np.abs(model.principal_factor(options.count).T)
        pool = _fill(np.zeros(size, dtype=bool), [*directions, *_merits(model)], room)
    # A long search pays only where the model holds enough of the variance to tell optima apart.
    effort = 0.5 + _FIRST_EFFORT * (model.low_rank.diagonal.sum() / model.diagonal.sum()) ** 2
    proposal = solve_on(model, pool, model.estimate(pool), _rough(options), None, float(effort))
    if len(pool) == size:
        return proposal
    return improved(model, options, proposal, small=None, effort=0)


def improved(
    model: Model, options: SolverOptions, proposal: Proposal, small: bool | None, effort: float
) -> Proposal:
    """Fit again around `proposal`, and move the pool while features outside it pull harder."""
    for attempt in range(_MAX_REPOOLS):
        pulls, sizes = _pulls(model, options, proposal), proposal.sizes
        if options.n_nonzero is not None:
            sizes = np.array(options.sizes(len(model.diagonal)))
        if attempt or small is None:
            contenders = np.any(largest(pulls, sizes + 1 + sizes // 16, ROUGH_TIE), axis=0)
            contenders[proposal.pool] = False
            if np.count_nonzero(contenders) <= sizes.sum() // 200:
                break
        margin = sizes // 4 if options.n_nonzero is not None else sizes * (1 + (small is None))
        chosen = np.any(largest(pulls, sizes + margin + 64, ROUGH_TIE), axis=0)
        chosen[proposal.support] = True
        pool = np.flatnonzero(chosen)
        operator = model.lower_bound(pool) if small is False else model.estimate(pool)
        proposal = solve_on(model, pool, operator, _rough(options), proposal, effort)
        if small:
            break
    return proposal


def working_set(model: Model, fits: list[tuple[SolverOptions, Proposal]], room: int) -> Index:
    """The supports of `fits`, the features that pull hardest on them, and the likeliest others."""
    chosen = np.zeros(len(model.diagonal), dtype=bool)
    for _, proposal in fits:
        chosen[proposal.support] = True
    held = int(chosen.sum())
    # The model would show any rival to components that stand well clear of its own weaker half.
    background = np.median(model.eigenvalues(max(len(model.gram), 1)))
    if all(proposal.adjusted.min() > 2 * background for _, proposal in fits):
        room = min(room, max(_SMALL_WORKING_SET, 4 * held))
    for position, (options, proposal) in enumerate(fits, start=1):
        share = held + (room - held) * position // (2 * len(fits))
        _fill(chosen, list(_pulls(model, options, proposal)), share)
    return _fill(chosen, _merits(model), room)


def _rough(options: SolverOptions) -> SolverOptions:
    return replace(options, tol=max(options.tol, _MODEL_TOL))


def _merits(model: Model) -> list[Floats]:
    """Two reasons to want any feature: the variance that it shares, and all that it has."""
    shared = model.low_rank.diagonal
    return [shared, shared + model.diagonal]


def _pulls(model: Model, options: SolverOptions, proposal: Proposal) -> Floats:
    """The size of each feature's covariance with what each score adds to those before it."""
    rows = proposal.rows(len(model.diagonal))
    products = model.low_rank.apply(rows)
    products = decorrelate(rows @ products.T)[1] @ products
    return strength(products, options.nonnegative)


def _fill(chosen: Mask, rankings: list[Floats], room: int) -> Index:
    """Mark features in `chosen` until `room` are, taking an equal share from each ranking."""
    for position, ranking in enumerate(rankings):
        share = int(room - np.count_nonzero(chosen)) // (len(rankings) - position)
        if share > 0:
            chosen |= largest(ranking * ~chosen, share, ROUGH_TIE)
    return np.flatnonzero(chosen)
