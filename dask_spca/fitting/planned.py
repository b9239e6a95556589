"""From a source and users' options to a planned pass that is ready to run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dask_spca._util.files import require_apart
from dask_spca._util.packing import digest
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.inputs import Source
from dask_spca.options import CovarianceOptions, Method
from dask_spca.passes.planning.planner import Plan, Workload, make_plan
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.running.checkpoint import Checkpoint
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import BadFeature, Missing, Moments, MomentsPass

_LARGEST_PEEK = 2**26  # cells decoded to see one sample


def plan_for(
    source: Source, options: CovarianceOptions, method: Method, n_components: int = 1
) -> Plan:
    """Plans from metadata alone."""
    work = Workload(source.table, options.missing, n_components, options.checkpoint is not None)
    return make_plan(work, Resources.active(options.memory_bytes), method)


@contextmanager
def planned(
    source: Source,
    options: CovarianceOptions,
    method: Method,
    n_components: int = 1,
    solving: Any = None,
) -> Iterator[tuple[Runner, Plan]]:
    """A runner and its plan. Within the context, bad values are reported by their labels."""
    resources = Resources.active(options.memory_bytes)
    work = Workload(source.table, options.missing, n_components, options.checkpoint is not None)
    plan = _plan_with_land(work, resources, method)
    checkpoint = None
    if options.checkpoint is not None:
        folder = Path(options.checkpoint).expanduser().absolute()
        require_apart(folder, [source.location])
        checkpoint, plan = Checkpoint.open(
            folder, _identity(source, options.missing, method), plan, digest(solving), resources
        )
    runner = Runner(
        source.table, plan.schedule, resources, _shows_progress(options.progress), checkpoint
    )
    try:
        yield runner, plan
    except BadFeature as bad:
        raise source.explain(bad) from None


def full_moments(source: Source, runner: Runner, missing: Missing) -> Moments:
    """Over all the source's features, selected or not."""
    table, selected = runner.table, source.table.selected
    moments = runner.run(MomentsPass(table.dtype, missing, *table.packing()))
    return moments if selected is None else moments.placed(selected, source.labels.size)


def _plan_with_land(work: Workload, resources: Resources, method: Method) -> Plan:
    """A grid that seems too wide for one pass may be mostly land; one sample then tells."""
    try:
        plan = make_plan(work, resources, method)
        if method != "auto" or plan.passes == 1:
            return plan
    except InputError:
        if (n_valid := _valid_features(work)) is None:
            raise
        return make_plan(replace(work, n_valid=n_valid), resources, method)
    n_valid = _valid_features(work)
    return plan if n_valid is None else make_plan(replace(work, n_valid=n_valid), resources, method)


def _valid_features(work: Workload) -> int | None:
    table = work.table
    gridded = any(len(part.feature_axes) > 1 for part in table.parts)
    cheap = table.samples.largest * table.width_read <= _LARGEST_PEEK
    # With gaps filled in, a feature that the first sample lacks may still be in use.
    if (
        not (gridded and cheap and table.n_rows)
        or work.missing == "mean"
        or any(s.computed for s in table.storages)
    ):
        return None
    first = tuple(slice(span.start, span.start + 1) for span in table.samples[0])
    return (
        int(np.count_nonzero(~np.isnan(table.connect(1).read((first, table.band()), Scratch()))))
        or None
    )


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
