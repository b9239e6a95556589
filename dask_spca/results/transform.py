"""`transform`: lazy scores from data."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
import xarray as xr
from dask.task_spec import DataNode, Task, TaskRef

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.fitting.preparing import with_steps
from dask_spca.inputs import Source, open_source
from dask_spca.inputs.source import bad_feature_error
from dask_spca.labels import Labels
from dask_spca.labels.alignment import positions
from dask_spca.labels.storable import Coordinates
from dask_spca.options import CovarianceOptions, OpenOptions, TransformOptions, takes
from dask_spca.passes.planning.planner import plan_scores
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.running.locally import in_turns
from dask_spca.passes.running.run import Job, blocks_of
from dask_spca.reductions import Block
from dask_spca.reductions.centring import fill_gaps, shifted
from dask_spca.reductions.covariates import Design
from dask_spca.results.result import Result, analysed_units
from dask_spca.table import Band, Box, Grid, Table
from dask_spca.table.grid import box_shape, within

_INHERITED = ("missing", "fill_value", "sample_labels", "exclude", "csv_options")


@takes(TransformOptions)
def transform(result: Any, data: Any, **options: Any) -> xr.DataArray:
    """The scores of `data`. Only the chunks that hold a non-zero loading are read.

    Parameters
    ----------
    result
        From `fit`, or the path where it was saved. Its options apply, unless others are given.
    data
        As for `fit`. Features are matched by label.
    {options}

    Returns
    -------
    xarray.DataArray
        Lazy, with the dimensions (*sample_dims, component). Samples without values get NaN.

    Examples
    --------
    >>> from dask_spca import fit
    >>> result = fit([[0, 1], [2, 1], [4, 1]], n_components=1)
    >>> transform(result, [[5, 1]]).values
    array([[3.]])
    """
    import dask.array

    fitted = Result.of(result)
    if isinstance(data, xr.DataArray | xr.Dataset) and _is_one_sample(data, fitted.labels):
        scores = transform(result, data.expand_dims("sample"), **options).isel(sample=0)
        return scores.assign_coords(
            {k: v for k, v in data.coords.items() if not v.dims and k != "component"}
        )
    source, read = _open_like(fitted, data, options)
    table, projection = source.table, _Projection.of(fitted, source, read.missing)
    count = fitted.dataset.sizes["component"]
    used = replace(table, selected=projection.columns)
    resources = Resources.active(read.memory_bytes)
    schedule = plan_scores(used, resources, count)
    blocks, width = schedule.samples, schedule.band_width or used.width_read
    # A task reuses its buffers from block to block.
    samples = blocks.joined(
        min(table.n_rows // schedule.n_tasks, resources.costs.scores_per_task // count)
    )
    whole = [table.band(projection.columns)]
    bands = table.bands(width, projection.columns) if schedule.by_columns else whole
    # Telling a sample that lacks these features from an empty one takes a look at the others.
    in_use = positions(fitted.labels, source.labels)[~np.isnan(fitted.flat("feature_mean"))]
    in_use = np.sort(in_use[in_use >= 0])
    others = table.bands(width, in_use) if read.missing == "mean" else []
    boxes = list(samples)
    graph, tables = table.stage(
        [list(product(blocks.divide(box, 1), bands + others)) for box in boxes]
    )
    name = f"spca-scores-{uuid.uuid4().hex}"
    tasks = {
        **graph,
        f"{name}-fitted": DataNode(f"{name}-fitted", (projection, blocks, bands, others)),
    }
    scoring = in_turns(_scores, name, resources.room // schedule.task_bytes or 1)
    for index, box, staged in zip(np.ndindex(samples.counts), boxes, tables, strict=True):
        key = (name, *index, 0)
        tasks[key] = Task(key, scoring, TaskRef(f"{name}-fitted"), staged, DataNode(None, box))
    values = (
        dask.array.Array(tasks, name, (*samples.sizes, (count,)), dtype=float)
        if boxes
        else dask.array.zeros((*samples.shape, count))
    )
    attrs = {"long_name": "score"} | (
        {"units": units} if (units := analysed_units(fitted.labels, fitted.options)) else {}
    )
    coords = {
        **_dated(source.samples.coordinates(*fitted.covariates.labels(source.samples))),
        "component": fitted.dataset["component"].variable,
    }
    scores = xr.DataArray(values, coords, (*source.sample_dims, "component"), "scores", attrs)
    return _as_indices(scores, fitted) if read.unit_variance else scores


def _dated(coords: Coordinates) -> Coordinates:
    """The rows of a table that has dates, and no other index than a count, go by the dates."""
    dates = [v for v in coords.values() if v.dims == ("sample",) and v.dtype.kind == "M"]
    index = coords.get("sample")
    counted = index is None or (
        index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    )
    return coords | {"sample": dates[0]} if dates and counted else coords


def _as_indices(scores: xr.DataArray, fitted: Result) -> xr.DataArray:
    """The divisor stays with them as a coordinate, from which `inverse_transform` undoes it."""
    deviation = xr.Variable("component", np.sqrt(fitted.dataset["score_variance"].values))
    indices = scores.copy(data=scores.data / deviation.values)
    return indices.assign_coords(score_deviation=deviation).assign_attrs(units="1")


def _is_one_sample(data: xr.DataArray | xr.Dataset, labels: Labels) -> bool:
    return set(data.dims) <= {dim for grid in labels.grids for dim in grid.dims}


def _open_like(
    fitted: Result, data: Any, options: dict[str, Any]
) -> tuple[Source, TransformOptions]:
    inherited = {key: fitted.options[key] for key in _INHERITED if key in fitted.options}
    if fitted.labels.grids[0].anonymous:  # otherwise the features' dimensions tell
        inherited["sample_dims"] = fitted.options["sample_dims"]
    if "features" in options:
        raise InputError("The result fixes which features are used. Leave out features.")
    read = TransformOptions.given_to("transform", inherited | options)
    # The columns that these name stay labels, so `lognorm` does not add them to the totals.
    naming: dict[str, Any] = {key: fitted.options.get(key) for key in ("samples", "regress_out")}
    opening = CovarianceOptions(
        **vars(read.only(OpenOptions)), memory_limit=read.memory_limit, **naming
    )
    source, bounds = open_source(data, opening, fitted.labels, for_scores=True), fitted.bounds
    if bounds is not None:  # features that the fit lacks have no loading, so any bounds will do
        bounds = np.where(np.isnan(bounds), 0, bounds)[:, positions(source.labels, fitted.labels)]
    table = with_steps(source.table, fitted.options.get("preprocess"), bounds)
    if table.needs_whole_rows:
        _require_most_features(fitted.labels, source.labels)
    return replace(source, table=table), read


def _require_most_features(fitted: Labels, given: Labels) -> None:
    """Annotations of one genome differ by a few genes. A subset would have other totals."""
    if (lacking := np.count_nonzero(positions(fitted, given) < 0)) > fitted.size / 10:
        raise InputError(
            f"The data lacks {lacking:,} of the {fitted.size:,} features over which "
            "preprocess='lognorm' took each sample's total, so its scores would be on another "
            "scale. Pass all of them, with zeros for any that were never counted."
        )


@dataclass(frozen=True)
class _Projection:
    """scores = (x - origin - design @ effects) @ coefficients + constant, on the loaded columns."""

    columns: Index
    origin: Floats  # the means, in stored units
    coefficients: Floats
    constant: Floats
    fills_gaps: bool
    labels: Labels
    design: Design | None  # of all samples
    effects: Floats  # of its covariates on the columns, in stored units

    @classmethod
    def of(cls, fitted: Result, source: Source, missing: str) -> "_Projection":
        loadings = np.nan_to_num(fitted.flat("loadings"))
        if (np.count_nonzero(loadings, axis=1) < fitted.dataset["n_nonzero"].values).any():
            raise InputError(
                "The result has been cut to a region and has lost non-zero loadings, so its scores "
                "would be partial. Pass the whole result, or fit the region with features."
            )
        features = np.flatnonzero(loadings.any(axis=0))
        columns = positions(fitted.labels, source.labels)[features]
        if (columns < 0).any():
            feature = fitted.labels.describe(int(features[columns.argmin()]))
            raise InputError(
                f"The data lacks the feature {feature}, which has a non-zero loading. Add it, or "
                "fit without it."
            )
        features, columns = features[np.argsort(columns)], np.sort(columns)
        mean, weighted = (
            fitted.flat("feature_mean")[features],
            (loadings * fitted.flat("weight")).T[features],
        )
        scale, offset = (values[columns] for values in source.table.packing())
        constant = (0 if fitted.options["center"] else 1) * mean @ weighted
        design = None
        effects: Floats = np.zeros((0, len(columns)))
        if fitted.covariates:
            design = fitted.covariates.design(source.samples, source.table.sample_numbers)
            effects = fitted.flat("covariate_effect")[:, features]
            mean = mean - fitted.dataset["covariate_mean"].values @ effects
        return cls(
            columns,
            (mean - offset) / scale,
            weighted * scale[:, None],
            constant,
            missing == "mean",
            source.labels,
            design,
            effects / scale,
        )

    def apply(
        self, block: Matrix, rows: Index, columns: Index, scratch: Scratch
    ) -> tuple[Floats, Index, Index]:
        """A band's share of the scores, and per sample the number of gaps and one's column."""
        here = np.searchsorted(self.columns, columns)
        origin, coefficients = self.origin[here], self.coefficients[here]
        gaps = example = np.zeros(block.shape[0], np.intp)
        design, effects = self.design[rows] if self.design else None, self.effects[:, here]
        removed = design.times(effects @ coefficients) if design else 0
        if not isinstance(block, np.ndarray) and np.isfinite(block.data).all():
            # Most of the coefficients are zero too.
            scores = (block @ type(block)(coefficients)).toarray()
            return scores - origin @ coefficients - removed, gaps, example
        values = shifted(
            block if isinstance(block, np.ndarray) else block.toarray(), origin, scratch
        )
        if not np.isfinite(values).all():
            if (infinite := np.isinf(values).any(axis=0)).any():
                feature = self.labels.describe(int(columns[infinite.argmax()]))
                raise bad_feature_error(feature, "infinity")
            holes = fill_gaps(values, np.zeros(len(columns)))
            gaps, example = holes.sum(axis=1), columns[holes.argmax(axis=1)]
            if design:  # a gap's residual is zero
                np.copyto(values, design.sparse() @ effects, where=holes)
        return values @ coefficients - removed, gaps, example


def _scores(
    fitted: tuple[_Projection, Grid, list[Band], list[Band]], table: Table, box: Box
) -> Floats:
    projection, blocks, bands, others = fitted
    boxes, scores = blocks.divide(box, 1), np.empty((*box_shape(box), len(projection.constant)))
    scratch = Scratch()
    with blocks_of(table, Job(boxes, range(len(boxes)), tuple(bands)), 1) as read:
        for part in boxes:
            own = islice(read, len(bands))
            scores[within(part, box)] = _block_scores(projection, own, others, table, part, scratch)
    return scores


def _block_scores(
    projection: _Projection,
    blocks: Iterable[Block],
    others: list[Band],
    table: Table,
    box: Box,
    scratch: Scratch,
) -> Floats:
    n_rows = len(table.rows_in(box))
    scores = np.tile(projection.constant, (n_rows, 1))
    gaps, example = np.zeros(n_rows, np.intp), np.zeros(n_rows, np.intp)
    for block in blocks:
        columns = np.asarray(block.columns)
        share, found, column = projection.apply(block.values, block.rows, columns, scratch)
        scores, gaps, example = scores + share, gaps + found, np.where(found, column, example)
    empty = gaps == len(projection.columns)
    if not projection.fills_gaps and (partial := (gaps > 0) & ~empty).any():
        feature = projection.labels.describe(int(example[partial.argmax()]))
        raise InputError(
            f"The feature {feature} has a non-zero loading and is missing (NaN) in a sample. Pass "
            "missing='mean' to fill such gaps with the fitted mean."
        )
    for band in others:
        if empty.any():
            rows = table.connect(1).read((box, band), scratch)[np.flatnonzero(empty)]
            empty[empty] = np.isnan(rows if isinstance(rows, np.ndarray) else rows.toarray()).all(
                axis=1
            )
    scores[empty] = np.nan
    return scores.reshape((*box_shape(box), -1))
