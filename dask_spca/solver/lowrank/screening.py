"""Solving on the model of a wide covariance, over a pool of the features that could matter."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.errors import InputError
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.constraints import Constraint
from dask_spca.solver.eigen import descending_eigh
from dask_spca.solver.fits import objective_for
from dask_spca.solver.lowrank.model import Model
from dask_spca.solver.lowrank.predicting import WithOutside, predictive_pulls
from dask_spca.solver.objective import Components
from dask_spca.solver.operators import Factored, Operator, embed, gram
from dask_spca.solver.search.adjusted import AdjustedVariance
from dask_spca.solver.selection import largest
from dask_spca.solver.settings import ROUGH_TIE, TINY, Settings
from dask_spca.solver.variance import decorrelate

_QUICK_POOL, _QUICK_EFFORT = 600, 0.1


@dataclass(frozen=True)
class Proposal:
    """Components over the features `pool`, and what each is expected to add to the objective."""

    pool: Index
    fit: Components
    adjusted: Floats

    @property
    def support(self) -> Index:
        return self.pool[self.fit.loadings.any(axis=1)]

    @property
    def sizes(self) -> Index:
        return np.asarray(np.count_nonzero(self.fit.loadings, axis=0))

    def rows(self, n_features: int) -> Floats:
        """The loadings as rows over all features."""
        return embed(self.fit.loadings.T, self.pool, n_features)

    def rows_on(self, pool: Index) -> Floats:
        """The loadings as rows over another pool, which holds their support."""
        used = self.fit.loadings.any(axis=1)
        return embed(self.fit.loadings[used].T, np.searchsorted(pool, self.pool[used]), len(pool))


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
    settings = Settings.of(options, model.eps, effort or tuning.WARM_EFFORT)
    settings = replace(settings, n_samples=model.n_samples, n_features=len(model.diagonal))
    if options.predicting:
        operator = WithOutside(model, pool, operator)
        start = None if start is None else embed(start, np.arange(len(pool)), operator.size)
    objective = objective_for(options, operator, settings)
    objective = objective.among(np.arange(operator.size) < len(pool))
    objective.ceiling = partial(_ceiling, model, pool, operator, settings.constraint)
    if start is not None and not effort and options.sized and options.refine:
        fit = objective.climb(options, start, 1)
    else:
        fit = objective.solve(options, start, 1)
    added = objective.added(fit.loadings.T)
    return Proposal(pool, replace(fit, loadings=fit.loadings[: len(pool)]), added)


def in_counts(options: SolverOptions, n_features: int) -> SolverOptions:
    """The options with fractions as counts, which mean the same on every pool of features."""
    if not options.counted:
        return options
    return replace(options, n_nonzero=tuple(options.sizes(n_features)))


def quick_proposal(model: Model, options: SolverOptions) -> Proposal:
    """Good enough to show the size of the components' variances, and where they lie."""
    pool = _likeliest(model, options, _QUICK_POOL)
    operator = model.estimate(pool).restrict(np.arange(len(pool)))
    # Many components are found in waves, which are quicker but count on refinement.
    options = replace(_rough(options), refine=options.refine and options.count >= tuning.MANY)
    return solve_on(model, pool, operator, options, None, _QUICK_EFFORT)


def first_proposal(model: Model, options: SolverOptions, max_pool: int) -> Proposal:
    """A fit on the model before any pass has looked at loadings."""
    size = len(model.diagonal)
    if options.by_variance_alone and options.sized and options.count >= tuning.MANY:
        # A search for many is slow, and far from all features may be worth it.
        few = _likeliest(model, options, 2 * sum(options.sizes(size)))
        if 2 * len(few) < min(max_pool, size):
            with suppress(InputError):  # these few may have too few directions
                proposal = _searched(model, options, few)
                reach = model.reach(int(proposal.sizes.max()))
                if np.delete(reach, few).max() < proposal.adjusted.min():
                    return proposal
    return _searched(model, options, _likeliest(model, options, max_pool))


def _searched(model: Model, options: SolverOptions, pool: Index) -> Proposal:
    # A long search pays only where the model holds enough of the variance to tell optima apart.
    held = float(model.low_rank.diagonal.sum() / model.diagonal.sum())
    effort = 0.5 + tuning.FIRST_EFFORT * held**2
    proposal = solve_on(model, pool, model.estimate(pool), _rough(options), None, effort)
    if len(pool) == len(model.diagonal):
        return proposal
    return improved(model, options, proposal, small=None, effort=0)


def _likeliest(model: Model, options: SolverOptions, least: int) -> Index:
    size = len(model.diagonal)
    wanted = (options.panel or sum(options.sizes(size))) if options.sized else 0
    if (room := max(least, 3 * wanted // 2)) >= size:
        return np.arange(size)
    directions = np.abs(model.principal_factor(options.count).T)
    if options.predicting:
        directions = directions / np.sqrt(model.diagonal + TINY)
    return _fill(np.zeros(size, dtype=bool), [*directions, *_merits(model, options)], room)


def improved(
    model: Model, options: SolverOptions, proposal: Proposal, small: bool | None, effort: float
) -> Proposal:
    """Fit again around `proposal`, and move the pool while features outside it pull harder."""
    for attempt in range(tuning.MAX_REPOOLS):
        pulls, sizes = pulls_on(model, options, proposal), proposal.sizes
        if options.sized:
            sizes = np.array(options.sizes(len(model.diagonal)))
        if attempt or small is None:
            contenders = np.any(largest(pulls, sizes + 1 + sizes // 16, ROUGH_TIE), axis=0)
            contenders[proposal.pool] = False
            if np.count_nonzero(contenders) <= sizes.sum() // 200:
                break
        margin = sizes // 4 if options.sized else sizes * (1 + (small is None))
        chosen = np.any(largest(pulls, sizes + margin + 64, ROUGH_TIE), axis=0)
        chosen[proposal.support] = True
        pool = np.flatnonzero(chosen)
        if small is not False:
            operator = model.estimate(pool)
        elif options.predicting or options.n_nonzero == "auto":
            operator = model.outline(pool)
        else:  # whatever gains on the low-rank part alone gains at least as much on S
            operator = model.low_rank.restrict(pool)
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
    # If components are well above the model's noise, it would show any rival, so few suffice.
    background = np.median(model.eigenvalues(max(len(model.gram), 1)))
    if all(proposal.adjusted.min() > 2 * background for _, proposal in fits):
        room = min(room, max(tuning.SMALL_WORKING_SET, 4 * held))
    for position, (options, proposal) in enumerate(fits, start=1):
        share = held + (room - held) * position // (2 * len(fits))
        _fill(chosen, list(pulls_on(model, options, proposal)), share)
    options, proposal = fits[-1]  # the densest
    if model.stray is not None and not options.predicting:
        # A pattern that the model has not resolved shows in what its features share beyond it.
        size = int(proposal.sizes.max())
        reach = model.reach(size) + np.sqrt((size - 1) * model.stray)
        _fill(chosen, [reach], room - (room - int(chosen.sum())) // 3)
    return _fill(chosen, _merits(model, options), room)


def _rough(options: SolverOptions) -> SolverOptions:
    return replace(options, tol=max(options.tol, tuning.ROUGH_TOL))


def _merits(model: Model, options: SolverOptions) -> list[Floats]:
    """Rankings of the features: by the variance in the model, with their own, and beyond it."""
    shared = model.low_rank.diagonal
    if options.predicting:  # a predictor's units do not matter
        return [shared / (model.diagonal + TINY)]
    return [shared, shared + model.diagonal, *([] if model.stray is None else [model.stray])]


def pulls_on(model: Model, options: SolverOptions, proposal: Proposal) -> Floats:
    """The size of each feature's covariance with what each score adds to those before it."""
    rows = proposal.rows(len(model.diagonal))
    if options.predicting:
        return Constraint.of(options).strength(predictive_pulls(model, rows))
    products = model.low_rank.apply(rows)
    products = decorrelate(rows @ products.T)[1] @ products
    return Constraint.of(options).strength(products)


def _fill(chosen: Mask, rankings: list[Floats], room: int) -> Index:
    """Mark features in `chosen` until `room` are, taking an equal share from each ranking."""
    for position, ranking in enumerate(rankings):
        share = int(room - np.count_nonzero(chosen)) // (len(rankings) - position)
        if share > 0:
            chosen |= largest(ranking * ~chosen, share, ROUGH_TIE)
    return np.flatnonzero(chosen)


def _ceiling(
    model: Model, pool: Index, operator: Operator, constraint: Constraint, earlier: list[Floats]
) -> float:
    """By the model, what a component over all features would add to `earlier` ones on `pool`."""
    factor, loadings = model.low_rank.factor, np.reshape(earlier, (len(earlier), len(pool)))
    used = np.flatnonzero(loadings.any(axis=0))
    taken = pool[used] if constraint.disjoint else used[:0]
    overlap = loadings[:, used] @ factor[pool[used]]
    if len(loadings):
        adjusted, unmix = decorrelate(loadings @ operator.apply(loadings).T)
        overlap = unmix @ overlap / np.sqrt(np.where(adjusted > 0, adjusted, np.inf))[:, None]
    values, vectors = descending_eigh(np.eye(overlap.shape[1]) - overlap.T @ overlap)
    deflate = vectors.T * np.sqrt(np.maximum(values, 0))
    if constraint.any_sign:
        free = model.gram - gram(factor[taken])
        return float(np.linalg.eigvalsh(deflate.T @ free @ deflate).max(initial=0))
    # A limit on signs needs the features themselves, so a sample stands in for the others.
    others = np.setdiff1d(np.arange(len(factor)), pool, assume_unique=True)
    stride = 1 + len(others) // tuning.CEILING_SAMPLE
    rows = [factor[np.setdiff1d(pool, taken)], stride**0.5 * factor[others[::stride]]]
    left = Factored(np.vstack(rows) @ deflate.astype(factor.dtype))
    if not left.diagonal.any():
        return 0
    dense = SolverOptions(n_components=1, l2=1, tol=1e-5)
    settings = replace(Settings.of(dense, model.eps, tuning.CEILING_EFFORT), constraint=constraint)
    best = AdjustedVariance(left, settings).solve(dense, None, 1).loadings
    return float(np.vdot(best, left.product(best)))
