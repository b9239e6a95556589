"""Applies `preprocess`, `highly_variable`, `clip` and `regress_out` around a route's passes."""

from dataclasses import dataclass, field, replace

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.errors import InputError
from dask_spca.inputs import Source
from dask_spca.labels.covariates import Covariates
from dask_spca.options import ReadOptions
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.planning.planner import plan_summary
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.running.run import Runner
from dask_spca.preparation import PreparedTable
from dask_spca.preparation.summaries import GapFitPass, SummaryPass, View
from dask_spca.preparation.variability import most_variable
from dask_spca.reductions import Missing, Reduction
from dask_spca.reductions.covariates import CovariateSums, Design, Effects
from dask_spca.table import Table

_ROUNDING = 1e-13  # of a float64 mean
_SUMMARY_BYTES = 40  # per column


@dataclass(frozen=True)
class Preparation:
    """What the data has fixed of its preparation, which later data gets too."""

    bounds: Floats | None = None  # of `clip`: the lowest and highest value of every feature
    covariates: Covariates = field(default_factory=Covariates)
    has_gaps: bool = False  # then each feature has its own fit, and no samples can be added

    def __bool__(self) -> bool:
        return self.bounds is not None or bool(self.covariates.terms)


@dataclass(frozen=True)
class Prepared:
    """A source on its way through the steps, with what its passes need to know."""

    source: Source
    missing: Missing
    preparation: Preparation
    design: Design | None
    clip: float | None = None  # with `highly_variable`: still to be applied
    highly_variable: int | None = None
    earlier_passes: int = 0

    @classmethod
    def of(
        cls, source: Source, options: ReadOptions, like: Preparation | None = None
    ) -> "Prepared":
        """Reads labels only. `like` is an earlier batch's, in the order of this one's features."""
        covariates, design = Covariates(), None
        if options.regress_out:
            numbers, earlier = source.table.sample_numbers, like.covariates if like else None
            covariates = Covariates.found(options.regress_out, source.samples, numbers, earlier)
            design = covariates.design(source.samples, numbers)
        bounds = None if like is None else like.bounds
        source = replace(source, table=with_steps(source.table, options.preprocess, bounds))
        pending = (options.clip, options.highly_variable) if like is None else (None, None)
        return cls(source, options.missing, Preparation(bounds, covariates), design, *pending)

    @property
    def n_removed(self) -> int:
        """The degrees of freedom that the covariates take."""
        return Effects.of(CovariateSums.of(self.design)).rank if self.design else 0

    @property
    def planned_table(self) -> Table:
        """With stand-ins for the highly variable features, which lie in any chunk."""
        table = self.source.table
        if (count := self.highly_variable or table.n_columns) >= table.n_columns:
            return table
        spaced = np.linspace(0, table.n_columns - 1, count).round().astype(np.intp)
        return replace(table, selected=table.features_of(spaced))

    def summary_plan(self, resources: Resources, durable: bool) -> Plan | None:
        if not (self.clip or self.highly_variable):
            return None
        return plan_summary(self.source.table, resources, _SUMMARY_BYTES, durable)

    def summarised(self, runner: Runner) -> "Prepared":
        """With the steps applied that depend on all the data. They share one pass."""
        if not (plan := self.summary_plan(runner.resources, bool(runner.checkpoint))):
            return self
        table = PreparedTable.over(self.source.table)
        views: tuple[View, ...] = ("same",)
        if self.highly_variable:  # it takes counts, while `clip` takes their logarithms
            views = ("same", "log1p") if table.steps.log else ("same", "expm1")
            views = views if self.clip else ("same",) if table.steps.log else ("expm1",)
        reading = PreparedTable.over(table, log=table.steps.log and not self.highly_variable)
        found = _run(runner, "summary", reading, plan, SummaryPass(table.n_columns, views))
        features = table.features_of(np.arange(table.n_columns))
        counts, values = (0, -1) if table.steps.log else (-1, 0)
        bounds = None
        if self.clip:
            mean, deviation = found.mean[values], np.sqrt(found.variance[values])
            # A feature that has not varied has no bounds, which would flatten later batches too.
            reach = np.where(deviation > _ROUNDING * abs(mean), self.clip * deviation, np.inf)
            bounds = np.zeros((2, self.source.labels.size))
            bounds[:, features] = mean - reach, mean + reach
        if self.highly_variable:
            fewest = found.count.max() if self.missing == "drop_features" else 0
            usable = np.flatnonzero(found.count >= max(fewest, 2))
            moments = found.mean[counts, usable], found.variance[counts, usable]
            features = features[usable[most_variable(*moments, self.highly_variable)]]
            if not len(features):
                raise InputError("highly_variable finds no feature that varies. Check the data.")
            table = replace(table, selected=features)
        source = replace(self.source, table=with_steps(table, None, bounds))
        preparation = replace(self.preparation, bounds=bounds)
        return Prepared(source, self.missing, preparation, self.design, earlier_passes=1)

    def with_gaps_filled(self, design: Design, runner: Runner) -> "Prepared":
        """Each feature is fitted on its own values, in a pass, and its gaps hold that fit."""
        table = PreparedTable.over(self.source.table)
        fitting = GapFitPass.of(table.n_columns, design.with_intercept())
        per_column = 8 * (len(fitting.pairs) + 2 * fitting.design.size)
        plan = plan_summary(table, runner.resources, per_column, bool(runner.checkpoint))
        found = _run(runner, "gaps", table, plan, fitting)
        coefficients = np.full((fitting.design.size, self.source.labels.size), np.nan)
        coefficients[:, table.features_of(np.arange(table.n_columns))] = fitting.coefficients(found)
        # A sample without any value is skipped, not filled.
        if len(rows := np.flatnonzero(found.filled)) < table.n_rows:
            kept = np.zeros(np.prod(table.samples.shape), bool)
            kept[table.sample_numbers[rows]] = True
            table = replace(table, kept=kept)
        table = PreparedTable.over(table, gap_fit=(fitting.design[rows], coefficients))
        source, preparation = (
            replace(self.source, table=table),
            replace(self.preparation, has_gaps=True),
        )
        return Prepared(
            source, "raise", preparation, design[rows], earlier_passes=self.earlier_passes + 1
        )


def with_steps(table: Table, preprocess: str | None, bounds: Floats | None) -> Table:
    if preprocess:
        table = PreparedTable.over(table, counts=True, normalise=preprocess == "lognorm", log=True)
    return table if bounds is None else PreparedTable.over(table, bounds=bounds)


def _run[T](runner: Runner, stage: str, table: Table, plan: Plan, reduction: Reduction[T]) -> T:
    return for_stage(runner, stage, table, plan).run(reduction)


def for_stage(runner: Runner, stage: str, table: Table, plan: Plan) -> Runner:
    checkpoint = runner.checkpoint and replace(runner.checkpoint, stage=f"{stage}-")
    return replace(runner, table=table, schedule=plan.schedule, checkpoint=checkpoint)
