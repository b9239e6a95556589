"""From a source and users' options to a planned pass that is ready to run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError
from .files import require_apart
from .moments import BadFeature, Missing, Moments
from .options import RunOptions
from .passes.checkpoint import Checkpoint, digest
from .passes.full import read_moments
from .passes.planner import Method, Plan, Task, make_plan
from .passes.resources import Resources
from .passes.run import Runner
from .scratch import Scratch
from .sources import Source

_LARGEST_PEEK = 2**26  # cells decoded to see one sample


def plan_for(
    source: Source, missing: Missing, run: RunOptions, method: Method, n_components: int = 1
) -> Plan:
    """Plans from metadata alone."""
    task = Task(source.table, missing, n_components, run.checkpoint is not None)
    return make_plan(task, Resources.active(run.memory_limit), method)


@contextmanager
def planned(
    source: Source,
    missing: Missing,
    run: RunOptions,
    method: Method,
    n_components: int = 1,
    question: Any = None,
) -> Iterator[tuple[Runner, Plan]]:
    """A runner and its plan. Within the context, bad values are reported by their labels."""
    resources = Resources.active(run.memory_limit)
    task = Task(source.table, missing, n_components, run.checkpoint is not None)
    plan = _plan_with_land(task, resources, method)
    checkpoint = None
    if run.checkpoint is not None:
        folder = Path(run.checkpoint).expanduser().absolute()
        require_apart(folder, [source.location])
        checkpoint, plan = Checkpoint.open(
            folder, _identity(source, missing, method), plan, digest(question), resources
        )
    runner = Runner(
        source.table, plan.schedule, resources, _shows_progress(run.progress), checkpoint
    )
    try:
        yield runner, plan
    except BadFeature as bad:
        raise source.explain(bad) from None


def full_moments(source: Source, runner: Runner, missing: Missing) -> Moments:
    """Over all the source's features, selected or not."""
    moments, selected = read_moments(runner, missing), source.table.selected
    return moments if selected is None else moments.placed(selected, source.labels.size)


def _plan_with_land(task: Task, resources: Resources, method: Method) -> Plan:
    """A grid that seems too wide for one pass may be mostly land; one sample then tells."""
    try:
        plan = make_plan(task, resources, method)
        if method != "auto" or plan.passes == 1:
            return plan
    except InputError:
        if (n_valid := _valid_features(task)) is None:
            raise
        return make_plan(replace(task, n_valid=n_valid), resources, method)
    n_valid = _valid_features(task)
    return plan if n_valid is None else make_plan(replace(task, n_valid=n_valid), resources, method)


def _valid_features(task: Task) -> int | None:
    table = task.table
    gridded = any(len(part.feature_axes) > 1 for part in table.parts)
    cheap = table.samples.largest * table.width_read <= _LARGEST_PEEK
    # With gaps filled in, a feature that the first sample lacks may still be in use.
    if (
        not (gridded and cheap and table.n_rows)
        or task.missing == "mean"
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
