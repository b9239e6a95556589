"""From a source and users' options to a planned pass that is ready to run."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dask_spca._util.files import require_apart
from dask_spca._util.packing import digest
from dask_spca.fitting.preparing import Prepared, for_stage
from dask_spca.fitting.resampling.splits import Splits
from dask_spca.fitting.routes import moments_pass, over_all_features
from dask_spca.options import CovarianceOptions, FitOptions, Method, SolverOptions
from dask_spca.passes.planning.demands import Workload
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.planning.planner import make_plan
from dask_spca.passes.planning.resampling import plan_resampled
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.running.checkpoint import Checkpoint
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import BadFeature, Moments
from dask_spca.table.versions import Version, of_one_version


def plan_for(
    prepared: Prepared,
    options: CovarianceOptions,
    method: Method,
    fits: Sequence[SolverOptions] = (),
    resources: Resources | None = None,
) -> Plan:
    resources, durable = (
        resources or Resources.active(options.memory_bytes),
        options.checkpoint is not None,
    )
    work = Workload(
        prepared.planned_table,
        options.missing,
        fits,
        durable,
        n_covariates=len(prepared.preparation.covariates),
        stand_ins=prepared.highly_variable is not None,
    )
    if isinstance(options, FitOptions) and (splits := Splits.of(prepared.source, options)):
        plan = plan_resampled(work, resources, method, splits.folds, 2 * len(splits.pairs))
    else:
        plan = make_plan(work, resources, method)
    return replace(plan, summary=prepared.summary_plan(resources, durable))


def read_planned[T](
    prepared: Prepared,
    options: CovarianceOptions,
    method: Method,
    passes: Callable[[Plan, Prepared, Runner], T],
    fits: Sequence[SolverOptions] = (),
    solving: Any = None,
    version: Version | None = None,
) -> tuple[T, Prepared]:
    """What `passes` makes of one version of the data, and how that data was prepared."""

    def read(version: Version) -> tuple[T, Prepared]:
        runner, plan = _runner(prepared, version, options, method, fits, solving)
        ready = prepared
        try:
            ready = prepared.summarised(runner)
            own = replace(runner, table=ready.source.table)
            if not (ready.design and ready.missing == "mean"):
                return passes(plan, ready, own), ready
            # Covariates cost a pass of their own only once a gap turns up.
            try:
                return passes(plan, replace(ready, missing="raise"), own), ready
            except BadFeature as bad:
                if bad.problem != "gap":
                    raise
            ready = ready.with_gaps_filled(ready.design, runner)
            plan = plan_for(ready, options, method, fits, runner.resources)
            return passes(plan, ready, for_stage(runner, "filled", ready.source.table, plan)), ready
        except BadFeature as bad:
            raise ready.source.explain(bad) from None

    return of_one_version(prepared.source.table, read, options.checkpoint is not None, version)


def _runner(
    prepared: Prepared,
    version: Version,
    options: CovarianceOptions,
    method: Method,
    fits: Sequence[SolverOptions],
    solving: Any,
) -> tuple[Runner, Plan]:
    resources, source = Resources.active(options.memory_bytes), prepared.source
    plan = replace(plan_for(prepared, options, method, fits, resources), summary=None)
    checkpoint = None
    if options.checkpoint is not None:
        folder = Path(options.checkpoint).expanduser().absolute()
        require_apart(folder, [source.location])
        identity = _identity(prepared, options, method)
        if plan.halves and not plan.halves.each:  # its tasks are sized for the folds
            identity["options"] = digest([identity["options"], "folds"])
        checkpoint, saved = Checkpoint.open(
            folder, identity, version, replace(plan, halves=None), digest(solving), resources
        )
        plan = replace(saved, halves=plan.halves)
    progress = _shows_progress(options.progress)
    return Runner(
        source.table, plan.schedule, resources, progress, checkpoint, version=version
    ), plan


def full_moments(plan: Plan, prepared: Prepared, runner: Runner) -> Moments:
    """Over all the source's features, selected or not."""
    moments = runner.run(moments_pass(plan, runner.table, prepared.missing, prepared.design))
    return over_all_features(moments, runner.table, prepared.source.labels)


def _identity(prepared: Prepared, options: CovarianceOptions, method: Method) -> dict[str, str]:
    source, table = prepared.source, prepared.source.table
    layout = [(part.sample_axes, part.decoding) for part in table.parts]
    read = [
        layout,
        table.dtype,
        table.selected,
        table.first_sample,
        options.missing,
        method == "reduced",
    ]
    steps = [
        table.kept,
        options.preprocess,
        options.highly_variable,
        options.clip,
        prepared.design,
        prepared.preparation.bounds,
    ]
    # Released checkpoints have no steps in their digest.
    read += steps * any(step is not None for step in steps)
    return {
        "shape": digest([storage.grid.shape for storage in table.storages]),
        "options": digest(read),
        "source": digest([source.location, [storage.fingerprint() for storage in table.storages]]),
    }


def _shows_progress(progress: bool | None) -> bool:
    if progress is not None:
        return progress
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
