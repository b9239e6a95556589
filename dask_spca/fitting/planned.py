"""From a source and users' options to a planned pass that is ready to run."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dask_spca._util.files import require_apart
from dask_spca._util.packing import digest
from dask_spca.inputs import Source
from dask_spca.options import CovarianceOptions, Method, SolverOptions
from dask_spca.passes.planning.demands import Workload
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.planning.planner import make_plan
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.running.checkpoint import Checkpoint
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import BadFeature, Missing, Moments, MomentsPass
from dask_spca.table.versions import Version


def plan_for(
    source: Source,
    options: CovarianceOptions,
    method: Method,
    fits: Sequence[SolverOptions] = (),
    resources: Resources | None = None,
) -> Plan:
    work = Workload(source.table, options.missing, fits, options.checkpoint is not None)
    return make_plan(work, resources or Resources.active(options.memory_bytes), method)


@contextmanager
def planned(
    source: Source,
    version: Version,
    options: CovarianceOptions,
    method: Method,
    fits: Sequence[SolverOptions] = (),
    solving: Any = None,
) -> Iterator[tuple[Runner, Plan]]:
    """A runner and its plan. Within the context, bad values are reported by their labels."""
    resources = Resources.active(options.memory_bytes)
    plan = plan_for(source, options, method, fits, resources)
    checkpoint = None
    if options.checkpoint is not None:
        folder = Path(options.checkpoint).expanduser().absolute()
        require_apart(folder, [source.location])
        identity = _identity(source, options.missing, method)
        checkpoint, plan = Checkpoint.open(
            folder, identity, version, plan, digest(solving), resources
        )
    progress = _shows_progress(options.progress)
    runner = Runner(source.table, plan.schedule, resources, progress, checkpoint, version=version)
    try:
        yield runner, plan
    except BadFeature as bad:
        raise source.explain(bad) from None


def full_moments(source: Source, runner: Runner, plan: Plan, missing: Missing) -> Moments:
    """Over all the source's features, selected or not."""
    table, selected = runner.table, source.table.selected
    moments = runner.run(MomentsPass(table.dtype, missing, *table.packing(), plan.sea))
    return moments if selected is None else moments.placed(selected, source.labels.size)


def _identity(source: Source, missing: Missing, method: Method) -> dict[str, str]:
    table = source.table
    layout = [(part.sample_axes, part.decoding) for part in table.parts]
    return {
        "shape": digest([storage.grid.shape for storage in table.storages]),
        "options": digest(
            [layout, table.dtype, table.selected, table.first_sample, missing, method == "reduced"]
        ),
        "source": digest([source.location, [storage.fingerprint() for storage in table.storages]]),
    }


def _shows_progress(progress: bool | None) -> bool:
    if progress is not None:
        return progress
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
