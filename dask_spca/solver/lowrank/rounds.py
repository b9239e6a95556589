"""The reduced route: propose loadings on a model, measure them by a pass, and improve the model."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.deflation import too_few_directions
from dask_spca.solver.fits import smallest_first
from dask_spca.solver.lowrank.model import Model
from dask_spca.solver.lowrank.screening import (
    Proposal,
    first_proposal,
    improved,
    solve_on,
    working_set,
)
from dask_spca.solver.objective import Components
from dask_spca.solver.selection import unit
from dask_spca.solver.settings import TINY, rank_tolerance
from dask_spca.solver.variance import decorrelate, explain


class Passes(Protocol):
    """The data, as the reduced route may read it. S is the covariance of the analysed features."""

    diagonal: Floats  # of S, exactly
    max_rank: int  # the columns that the model may grow to
    max_subset: int  # the largest working set that a pass can afford
    max_probes: int  # the vectors that a pass can afford besides the loadings
    dense_probes_cost_two: bool  # `probe` takes two passes unless it stays in the last subset

    @property
    def count(self) -> int:
        """The passes made so far."""

    def first_model(self) -> Floats:
        """A factor whose square never exceeds S. It is asked for once, and may be overwritten."""

    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        """`S @ vectors` and `S[subset][:, subset]`. Either argument may be empty."""


@dataclass(frozen=True)
class Reduced:
    """For each budget its components and exact `S @ loadings`; and estimates of S's eigenvalues."""

    components: list[Components]
    products: list[Floats]
    eigenvalues: Floats


@dataclass(eq=False)
class _Fit:
    """One budget's progress. A `small` one is solved exactly on the working set."""

    options: SolverOptions
    proposal: Proposal
    small: bool = False
    measured: Proposal | None = None
    product: Floats | None = None
    settled: bool = False


def solve_reduced(passes: Passes, budgets: list[SolverOptions], eps: float) -> Reduced:
    """Fit each budget in as few passes as show that its answer no longer improves."""
    size = len(passes.diagonal)
    if not (passes.diagonal > 0).any():
        raise too_few_directions(0, budgets[0].count)
    model = Model.of(passes.first_model(), passes.diagonal, eps)
    order = smallest_first(budgets, size)
    counted = [_in_counts(budgets[position], size) for position in order]
    fits = [_Fit(options, first_proposal(model, options)) for options in counted]
    drift = np.inf
    while open_fits := [f for f in fits if not f.settled]:
        if passes.count >= tuning.MAX_PASSES and all(f.measured for f in fits):
            break
        before = model.eigenvalues(budgets[0].count)
        model = _one_round(passes, model, open_fits, drift > tuning.SETTLED_SIZE)
        drift = np.max(1 - before / np.maximum(model.eigenvalues(len(before)), TINY))
    return _outcome(model, [fits[place] for place in np.argsort(order)])


def _in_counts(options: SolverOptions, n_features: int) -> SolverOptions:
    """The options with fractions as counts, which mean the same on every pool of features."""
    if options.n_nonzero is None:
        return options
    return replace(options, n_nonzero=tuple(options.sizes(n_features)))


def _one_round(passes: Passes, model: Model, fits: list[_Fit], drifting: bool) -> Model:
    """One call of `probe`: a new working set for those that need one, a measurement of the rest."""
    size = len(model.diagonal)
    _mark_small(fits, size, passes.max_subset)
    waiting = [f for f in fits if f.small and not np.isin(f.proposal.support, model.subset).all()]
    ready = [f for f in fits if f not in waiting]
    options = fits[0].options
    subset = model.subset[:0]
    if waiting:
        wanted = [(f.options, p) for f in fits if f.small for p in (f.proposal, f.measured) if p]
        subset = working_set(model, wanted, passes.max_subset)
    elif passes.dense_probes_cost_two and options.by_variance and fits[0].small:
        subset = model.subset
    rows = [f.proposal.rows(size) for f in ready]
    needed = not all(f.small for f in fits) or (options.by_variance and drifting)
    if needed or not passes.dense_probes_cost_two:
        count = min(passes.max_probes, 2 * options.count + 3)
        rows.append(unit(model.principal_factor(count).T.astype(np.float64)))
    probes = np.vstack([np.empty((0, size)), *rows]).T
    del rows
    products, block = passes.probe(probes, subset)
    if probes.size:
        model = model.extended(probes, products, passes.max_rank)
    if len(subset):
        model = replace(model, subset=subset, block=np.ascontiguousarray(block, dtype=np.float64))
    for position, fit in enumerate(ready):
        columns = slice(position * options.count, (position + 1) * options.count)
        _record(model, fit, probes[:, columns], np.array(products[:, columns], dtype=np.float64))
    del probes, products
    for fit in ready:
        _review(model, fit)
    for fit in waiting:
        warm = fit.measured or fit.proposal
        fit.proposal = solve_on(model, model.subset, model.exact(), fit.options, warm, effort=1)
    return model


def _mark_small(fits: list[_Fit], n_features: int, max_subset: int) -> None:
    """The sparsest fits share the working set, as long as their supports fill only half of it."""
    held = np.zeros(n_features, dtype=bool)
    for fit in fits:
        for proposal in filter(None, (fit.proposal, fit.measured)):
            held[proposal.support] = True
        fit.small = n_features <= max_subset or 2 * int(held.sum()) <= max_subset


def _record(model: Model, fit: _Fit, loadings: Floats, product: Floats) -> None:
    """Keep a proposal's exact figures. It is an error if a component adds only rounding."""
    adjusted, unmix = decorrelate(loadings.T @ product)
    support = fit.proposal.support
    rounding = rank_tolerance(model.eps) * model.diagonal[support]
    real = adjusted > rounding @ (loadings[support] @ unmix.T) ** 2
    if not real.all():
        raise too_few_directions(int(real.sum()), len(real))
    fit.proposal = fit.measured = replace(fit.proposal, adjusted=adjusted)
    fit.product = product


def _review(model: Model, fit: _Fit) -> None:
    """Settle a measured fit, or propose what the model now says is better."""
    old, options = fit.proposal, fit.options
    new = improved(model, options, old, fit.small, tuning.WARM_EFFORT)
    change = new.adjusted - old.adjusted
    if options.n_nonzero is None:
        same_size = (np.abs(new.sizes - old.sizes) <= tuning.SETTLED_SIZE * old.sizes).all()
        same_variance = (np.abs(change) <= tuning.SETTLED_FREE * old.adjusted).all()
        fit.settled = bool(same_size and same_variance)
    else:
        gain = change.sum() if options.refine else np.abs(change).sum()
        fit.settled = bool(gain <= tuning.SETTLED * old.adjusted.sum())
    fit.proposal = new


def _outcome(model: Model, fits: list[_Fit]) -> Reduced:
    components, products = [], []
    cumulative = np.cumsum(model.eigenvalues(fits[0].options.count))
    for fit in fits:
        assert fit.measured is not None
        assert fit.product is not None
        loadings, found = fit.measured.rows(len(model.diagonal)).T, fit.measured.fit
        components.append(Components(loadings, found.converged & fit.settled, found.n_iter))
        products.append(fit.product)
        cumulative = np.maximum(cumulative, explain(loadings, fit.product, 1).reconstruction_ratio)
    return Reduced(components, products, np.sort(np.diff(cumulative, prepend=0))[::-1])
