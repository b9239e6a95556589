"""The reduced route: propose loadings on a model, measure them by a pass, and improve the model."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.errors import InputError
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.deflation import too_few_directions
from dask_spca.solver.fits import smallest_first
from dask_spca.solver.lowrank.model import Model
from dask_spca.solver.lowrank.screening import (
    Proposal,
    first_proposal,
    improved,
    in_counts,
    solve_on,
    working_set,
)
from dask_spca.solver.lowrank.survey import Survey
from dask_spca.solver.objective import Components
from dask_spca.solver.selection import unit
from dask_spca.solver.settings import TINY, rank_tolerance
from dask_spca.solver.variance import decorrelate, explain, reconstructed_variance

_MOST_FREE_PASSES = 5
_FREE_ROUNDS = 3  # of measuring and reviewing, where the survey has every product needed


class Passes(Protocol):
    """The data, as the reduced route may read it. S is the covariance of the analysed features."""

    diagonal: Floats  # of S, exactly
    n_samples: int
    max_rank: int  # the columns that the model may grow to
    max_subset: int  # the largest working set that a pass can afford
    max_pool: int  # the features that a first search has room for
    max_probes: int  # the vectors that a pass can afford besides the loadings
    full_route_is_near: bool  # it would cost less than settling a doubt here
    dense_probes_cost_two: bool  # `probe` takes two passes unless it stays in the last subset

    @property
    def count(self) -> int:
        """The passes made so far."""

    def nominated(self) -> tuple[Index, Floats]:
        """The working set that the first pass has gathered, which may be empty, and S on it."""

    def survey(self, loadings: Floats, max_rank: int) -> Survey:
        """Asked for once. If it takes a pass, that measures `loadings` and `max_rank` others."""

    def recall(self, loadings: Floats) -> Floats | None:
        """`S @ loadings`, if that takes no further pass."""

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
    doubted: bool = False  # the working set was nominated, and features outside it could matter
    rival: Proposal | None = None  # the model's own choice, if the nominated one is better

    @property
    def proposals(self) -> list[Proposal]:
        measured = None if self.measured is self.proposal else self.measured
        return [one for one in (self.proposal, measured, self.rival) if one]


def solve_reduced(passes: Passes, budgets: list[SolverOptions], eps: float) -> Reduced | None:
    """Fit each budget in as few passes as show that its answer no longer improves.

    None if the survey leaves a doubt and the full route is near.
    """
    size = len(passes.diagonal)
    if not (passes.diagonal > 0).any():
        raise too_few_directions(0, budgets[0].count)
    order = smallest_first(budgets, size)
    if not (started := _start(passes, [in_counts(budgets[i], size) for i in order], eps)):
        return None
    (model, fits), drift = started, np.inf
    while open_fits := [f for f in fits if not f.settled]:
        most = max(_most_passes(fit, passes) for fit in open_fits)
        if passes.count >= most and all(f.measured for f in fits):
            break
        before = model.eigenvalues(budgets[0].count)
        model = _one_round(passes, model, open_fits, drift > tuning.SETTLED_SIZE)
        drift = np.max(1 - before / np.maximum(model.eigenvalues(len(before)), TINY))
    return _outcome(model, [fits[place] for place in np.argsort(order)])


def _most_passes(fit: _Fit, passes: Passes) -> int:
    """Where a large support is free to grow, it follows noise for as long as it is allowed."""
    if fit.options.predicting:
        return _MOST_FREE_PASSES + 2
    if fit.small or not fit.options.by_variance:
        return tuning.MAX_PASSES
    return min(_MOST_FREE_PASSES - passes.dense_probes_cost_two, tuning.MAX_PASSES)


def _start(
    passes: Passes, budgets: list[SolverOptions], eps: float
) -> tuple[Model, list[_Fit]] | None:
    """Solve on the nominated working set, and check those answers against the survey."""
    size, (subset, block) = len(passes.diagonal), passes.nominated()
    blank = Model.of(np.zeros((size, 0)), passes.diagonal, eps)
    nominees = [_nominee(replace(blank, subset=subset, block=block), one) for one in budgets]
    rows = [nominee.rows(size) for nominee in nominees if nominee]

    def unrivalled(survey: Survey) -> list[bool]:
        return [
            nominee is not None and one.by_variance_alone and survey.rules_out_rivals(nominee)
            for one, nominee in zip(budgets, nominees, strict=True)
        ]

    # Where the variances alone rule out any rival, a small model will do.
    by_variances = unrivalled(Survey.of(blank.low_rank.factor, passes.diagonal, eps))
    small_will_do = all(by_variances) and all(one.sized for one in budgets)
    rank = budgets[0].count + tuning.SPARE_RANK if small_will_do else passes.max_rank
    survey = passes.survey(np.vstack([np.empty((0, size)), *rows]).T, rank)
    clear = unrivalled(survey)
    hidden = survey.hides_a_direction(budgets[0].count)
    if passes.full_route_is_near and (hidden or not all(clear)):
        return None
    survey = replace(survey, model=replace(survey.model, n_samples=passes.n_samples))
    model, fits = replace(survey.model, subset=subset, block=block), []
    for options, nominee, sure in zip(budgets, nominees, clear, strict=True):
        if nominee and sure:
            if options.by_variance and not passes.dense_probes_cost_two:
                # Only now is the dense variance known, of which it is to keep a share.
                nominee = solve_on(model, subset, model.exact(), options, nominee, effort=0)
            fits.append(_Fit(options, nominee, small=True))
            continue
        rival = first_proposal(survey.model, options, passes.max_pool)
        fits.append(fit := _Fit(options, rival, doubted=True))
        if nominee and nominee.adjusted.sum() >= rival.adjusted.sum():
            fit.proposal, fit.rival = nominee, rival
    del survey
    for fit in fits:
        for _ in range(_FREE_ROUNDS):
            loadings = fit.proposal.rows(size).T
            if fit.settled or (product := passes.recall(loadings)) is None:
                break
            model = model.extended(loadings, product, passes.max_rank + len(subset))
            _record(model, fit, loadings, product)
            if fit.doubted or hidden:
                break
            _review(model, fit)
    return model, fits


def _nominee(model: Model, options: SolverOptions) -> Proposal | None:
    if options.sized and max(options.sizes(1)) > len(model.subset):
        return None
    if not (model.diagonal[model.subset] > 0).any():
        return None
    try:
        return solve_on(model, model.subset, model.exact(), options, None, effort=1)
    except InputError:  # too few directions among these features
        return None


def _one_round(passes: Passes, model: Model, fits: list[_Fit], drifting: bool) -> Model:
    """One call of `probe`: a new working set for those that need one, a measurement of the rest."""
    size = len(model.diagonal)
    _mark_small(fits, size, passes.max_subset)
    waiting = [
        f
        for f in fits
        if f.small and (f.doubted or not np.isin(f.proposal.support, model.subset).all())
    ]
    # A nominee may yet be the answer, so it is measured while its rivals are gathered.
    ready = [f for f in fits if f not in waiting or (f.rival and not f.measured)]
    options = fits[0].options
    subset = model.subset[:0]
    if waiting:
        wanted = [(f.options, p) for f in fits if f.small for p in f.proposals]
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
    for fit in fits:
        if fit in waiting:
            warm = fit.measured or fit.proposal
            fit.proposal = solve_on(model, model.subset, model.exact(), fit.options, warm, effort=1)
        if fit not in waiting or (fit.measured and _same(fit.measured, fit.proposal, fit.options)):
            _review(model, fit)
        fit.doubted, fit.rival = False, None
    return model


def _mark_small(fits: list[_Fit], n_features: int, max_subset: int) -> None:
    """The sparsest fits share the working set, as long as their supports fill only half of it."""
    held = np.zeros(n_features, dtype=bool)
    for fit in fits:
        for proposal in fit.proposals:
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
    if fit.options.predicting:
        adjusted = reconstructed_variance(loadings.T, product.T)
    fit.proposal = fit.measured = replace(fit.proposal, adjusted=adjusted)
    fit.product = product


def _review(model: Model, fit: _Fit) -> None:
    """Settle a measured fit, or propose what the model now says is better."""
    assert fit.measured is not None
    fit.proposal = improved(model, fit.options, fit.measured, fit.small, tuning.WARM_EFFORT)
    fit.settled = _same(fit.measured, fit.proposal, fit.options)


def _same(old: Proposal, new: Proposal, options: SolverOptions) -> bool:
    """Whether the change is too small to be worth a pass."""
    change = new.adjusted - old.adjusted
    if not options.sized:
        same_size = (np.abs(new.sizes - old.sizes) <= tuning.SETTLED_SIZE * old.sizes).all()
        return bool(same_size and (np.abs(change) <= tuning.SETTLED_FREE * old.adjusted).all())
    gain = change.sum() if options.refine else np.abs(change).sum()
    enough = tuning.SETTLED_MANY if options.count >= tuning.MANY else tuning.SETTLED
    enough = tuning.SETTLED_PREDICTING if options.predicting else enough
    return bool(gain <= enough * old.adjusted.sum())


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
