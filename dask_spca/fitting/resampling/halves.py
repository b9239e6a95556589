"""Fits the halves in the way that was planned. Each learns from its own samples alone."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca._util.machine import blas_threads
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.fitting.analysis import Request, Solution, solve_moments
from dask_spca.fitting.cross_products import load
from dask_spca.fitting.preparing import Prepared
from dask_spca.fitting.resampling.evidence import Evidence, measuring, moved
from dask_spca.fitting.resampling.splits import Half, Splits
from dask_spca.fitting.routes import moments_pass, over_all_features, solve_planned
from dask_spca.options import Method
from dask_spca.passes.planning.demands import Workload
from dask_spca.passes.planning.plan import Halves, Plan
from dask_spca.passes.planning.planner import make_plan
from dask_spca.passes.running.run import Runner
from dask_spca.passes.running.sharing import Sharing
from dask_spca.preparation.steps import unpacked
from dask_spca.reductions.covariates import Design
from dask_spca.reductions.folds import Member, SharedPass
from dask_spca.reductions.moments import merge_all
from dask_spca.table import InMemory, Table

# Calls each of some functions, in turn or side by side.
type Each = Callable[[Sequence[Callable[[], Any]]], list[Any]]


def solve_resampled(
    request: Request, plan: Plan, prepared: Prepared, runner: Runner, splits: Splits, method: Method
) -> Solution:
    """The fit of all samples, with the evidence of its halves."""
    assert plan.halves is not None
    fits, halves = _Fits(request, prepared, runner, splits), plan.halves
    if halves.each is None:
        return fits.from_folds(plan)
    whole = solve_planned(request, plan, runner, prepared.missing, prepared.design)
    whole = replace(whole, multiply=None)  # it holds the covariance, or the data
    if halves.together:
        return fits.in_shared_passes(whole, halves)
    return fits.in_memory(whole, halves, method)


@dataclass(frozen=True)
class _Fits:
    request: Request
    prepared: Prepared
    runner: Runner
    splits: Splits

    def from_folds(self, plan: Plan) -> Solution:
        table, folds, missing = self.runner.table, self.splits.folds, self.prepared.missing
        members = tuple(
            Member(moments_pass(plan, table, missing, self._design((fold,))), (fold,))
            for fold in range(len(folds))
        )
        totals = self.runner.run(SharedPass(folds, members))

        def solved(request: Request, half: Half) -> Solution:
            moments = merge_all([totals[fold] for fold in half], missing)
            moments = over_all_features(moments, table, request.labels)
            return solve_moments(request, moments, table.dtype.name, 1)

        whole = replace(solved(self.request, tuple(range(len(folds)))), multiply=None)
        with blas_threads(1), ThreadPoolExecutor(min(2, self.runner.resources.threads)) as pool:
            return self._with_evidence(whole, solved, lambda c: list(pool.map(call, c)), 2)

    def in_memory(self, whole: Solution, halves: Halves, method: Method) -> Solution:
        assert halves.each is not None
        table, missing = self.runner.table, self.prepared.missing
        loaded = load(replace(self.runner, schedule=halves.each.schedule, checkpoint=None)).table
        values = loaded.connect(1).read((loaded.samples.whole()[0], loaded.band()), Scratch())
        features, packing = table.features_of(np.arange(table.n_columns)), np.array(table.packing())
        resources = self.runner.resources.beside(halves.held_bytes)

        def solved(request: Request, half: Half) -> Solution:
            rows = np.flatnonzero(self.splits.folds.mask(half))
            own = unpacked(values[rows], packing, table.dtype, Scratch())
            work = Workload(Table.of(InMemory(own), table.dtype), missing, request.fits, False)
            plan = make_plan(replace(work, n_covariates=self._n_covariates), resources, method)
            runner = Runner(work.table, plan.schedule, resources)
            request = replace(request, weights=request.weights[features])
            found = solve_planned(request, plan, runner, missing, self._design(half))
            in_use = features[found.features.in_use]
            return replace(found, features=replace(found.features, in_use=in_use))

        found = self._with_evidence(whole, solved, _in_turn, 2)
        return replace(found, n_passes=whole.n_passes + 1)

    def in_shared_passes(self, whole: Solution, halves: Halves) -> Solution:
        assert halves.each is not None
        plan, checkpoint = halves.each, self.runner.checkpoint
        checkpoint = checkpoint and replace(checkpoint, stage="halves-")
        runner = replace(self.runner, checkpoint=checkpoint, count=0, scouted=0)
        sharing = Sharing(runner, self.splits.folds)

        def solved(request: Request, half: Half) -> Solution:
            own = sharing.runner_of(half, plan.schedule)
            return solve_planned(request, plan, own, self.prepared.missing, self._design(half))

        found = self._with_evidence(whole, solved, sharing.map, halves.together)
        return replace(found, n_passes=whole.n_passes + runner.count - runner.scouted)

    def _with_evidence(
        self, whole: Solution, solved: Callable[[Request, Half], Solution], each: Each, most: int
    ) -> Solution:
        in_use, evidence = whole.features.in_use, [Evidence(f.loadings) for f in whole.components]
        # A feature that the result has dropped for its gaps may have none in a half.
        weights = np.zeros(len(self.request.weights))
        weights[in_use] = self.request.weights[in_use]
        fits = [replace(one, certify=False) for one in self.request.fits]
        request = replace(self.request, weights=weights, fits=fits, beside_pca=False)
        solve = partial(_explained, solved, request)
        halves = [half for pair in self.splits.pairs for half in pair]
        for start in range(0, len(halves), most):
            for split in _measured(solve, halves[start : start + most], each):
                for i, gathered in enumerate(evidence):
                    first, second = (
                        moved(half.components[i].loadings, half.features.in_use, in_use)
                        for half, _ in split
                    )
                    gathered.add(first, second, [shares[i] for _, shares in split])
                del split
        return replace(whole, evidence=[gathered.variables() for gathered in evidence])

    def _design(self, half: Half) -> Design | None:
        design = self.prepared.design
        return design and design[np.flatnonzero(self.splits.folds.mask(half))]

    @property
    def _n_covariates(self) -> int:
        return self.prepared.design.size if self.prepared.design else 0


def _measured(
    solve: Callable[[Half], Solution], halves: list[Half], each: Each
) -> Iterator[list[tuple[Solution, list[Floats]]]]:
    """For each split its two halves' fits, with their shares of the other half's variance."""
    found = each([partial(solve, half) for half in halves])
    shares = each([measuring(one, found[i ^ 1]) for i, one in enumerate(found)])
    for i in range(0, len(found), 2):
        yield [(found[j], shares[j]) for j in (i, i + 1)]


def _explained(
    solved: Callable[[Request, Half], Solution], request: Request, half: Half
) -> Solution:
    try:
        return solved(request, half)
    except InputError as error:
        raise InputError(f"resamples cannot fit one half of the samples. {error}") from None


def _in_turn[T](calls: Sequence[Callable[[], T]]) -> list[T]:
    return list(map(call, calls))
