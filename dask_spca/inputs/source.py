"""Splits the arrays that were found into samples and features, and labels them."""

import zlib
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Mask, is_real
from dask_spca._util.files import as_place
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs import stored_values
from dask_spca.inputs.checked_reads import checked
from dask_spca.inputs.columns import index_coordinates
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.opening import find
from dask_spca.inputs.own_grids import reconciled
from dask_spca.labels.labels import FeatureGrid, Labels
from dask_spca.labels.samples import Samples
from dask_spca.labels.selection import selection
from dask_spca.labels.storable import Coordinates, storable_attributes, storable_coordinates
from dask_spca.options import ReadOptions
from dask_spca.reductions import BadFeature
from dask_spca.table import Part, Table
from dask_spca.table.remote import without_secrets


@dataclass(frozen=True)
class Source:
    table: Table
    labels: Labels
    samples: Samples
    location: str | None  # the path or URL, without credentials
    files: tuple[Path, ...] = ()
    causes: tuple[str, ...] = ()  # in words, the rules by which stored numbers count as missing

    @property
    def sample_dims(self) -> tuple[str, ...]:
        return self.samples.dims

    def explain(self, bad: BadFeature) -> InputError:
        feature = self.labels.describe(int(self.table.features_of(np.array([bad.column]))[0]))
        return bad_feature_error(feature, bad.problem, self.causes)


def bad_feature_error(feature: str, problem: str, causes: Sequence[str] = ()) -> InputError:
    if problem == "infinity":
        return InputError(
            f"The feature {feature} holds an infinity. Replace it with a number, or with NaN and "
            "set missing."
        )
    hint = (
        f" These count as missing: {'; '.join(causes)}. If some are data, set fill_value to the "
        "one value that is not, or pass fill_value=None."
    )
    return InputError(
        f"The feature {feature} is missing (NaN) in some samples only. Pass missing='mean' to "
        "fill gaps with the feature's mean, or missing='drop_features' to leave such features "
        f"out.{hint if causes else ''}"
    )


def open_source(
    data: Any, options: ReadOptions, like: Labels | None = None, for_scores: bool = False
) -> Source:
    """Reads metadata and coordinates only. `like` supplies defaults from an earlier input."""
    wanted = replace(_wanted(options, like), for_scores=for_scores)
    found = find(data, options, wanted)
    fields, sample_dims = _with_dims(found, options, like)
    found, fields = reconciled(found, fields, sample_dims, wanted.earlier_dims)
    parts = tuple(_part(field, sample_dims, options, for_scores) for field in fields)
    if len({part.storage.grid.along(part.sample_axes).shape for part in parts}) > 1:
        raise InputError(
            "The variables have different numbers of samples. Choose ones that share them."
        )
    labels = _labels(found, fields, parts, options.feature_names)
    if not labels.size:
        raise InputError("The data has no features. Check its shape and sample_dims.")
    narrow = all(
        field.storage.dtype.itemsize <= (4 if field.storage.dtype.kind == "f" else 2)
        for field in fields
    )
    dtype = np.dtype(np.float32 if narrow and options.precision == "auto" else np.float64)
    mask = _selected(labels, found, options, like is None)
    table = Table(parts, dtype, None if mask is None or mask.all() else np.flatnonzero(mask))
    samples = Samples(sample_dims, table.samples.shape, lambda: found.coordinates(sample_dims))
    if options.samples is not None and not for_scores:
        kept = samples.chosen(options.samples, may_be_absent=like is not None)
        table = table if kept.all() else replace(table, kept=kept)
    place = as_place(data)
    location = without_secrets(place) if place else _list_name(found.files)
    causes = [c for field in fields for c in stored_values.causes(field, options.fill_value)]
    return Source(
        table,
        labels,
        samples,
        location,
        found.files,
        tuple(dict.fromkeys(causes)),
    )


def _wanted(options: ReadOptions, like: Labels | None) -> Wanted:
    wanted = Wanted(
        options.variables,
        sample_labels=options.sample_labels or (),
        mentioned=options.mentioned_labels,
        exclude=() if options.exclude is None else options.exclude,
    )
    if like is None:
        return wanted
    columns = like.coords["feature"].values if "feature" in like.coords else ()
    dims = {dim for grid in like.grids for dim in grid.dims}
    return replace(wanted, earlier=like.names, earlier_columns=columns, earlier_dims=dims)


def _selected(labels: Labels, found: Contents, options: ReadOptions, first: bool) -> Mask | None:
    """After the `first` read, the earlier result or covariance knows what was excluded."""
    mask = None if options.features is None else selection(labels, options.features, found.masks)
    if options.exclude is None or found.is_table or not first:
        return mask
    exclude = list(options.exclude) if isinstance(options.exclude, tuple) else options.exclude
    try:
        kept = ~selection(labels, exclude, found.masks, elsewhere=False)
    except InputError as error:
        raise InputError(f"exclude is given as features is, and: {error}") from None
    if not (mask := kept if mask is None else kept & mask).any():
        raise InputError("exclude leaves no feature. Check it against features.")
    return mask


def _list_name(files: Sequence[Path]) -> str | None:
    if len(files) < 2:
        return str(files[0]) if files else None
    checksum = zlib.crc32(repr(sorted(map(str, files))).encode())
    return f"{files[0]} and {len(files) - 1} more ({checksum:08x})"


def _with_dims(
    found: Contents, options: ReadOptions, like: Labels | None
) -> tuple[list[Field], tuple[str, ...]]:
    """The fields, all with dimension names, and the names of the sample dimensions."""
    first = found.fields[0]
    asked: Any = options.sample_dims
    if any(field.dims is None for field in found.fields):
        if like and not asked and first.storage.grid.shape == like.grids[0].shape:
            raise InputError(
                "The data has the shape of one sample. Give it a leading axis: data[None]."
            )
        named = [_name_axes(field, asked or (0,), len(found.fields) > 1) for field in found.fields]
        return [field for field, _ in named], named[0][1]
    dims = first.dims or ()
    if not dims:
        raise InputError("The data is a single value. It needs a dimension of samples.")
    if asked:
        return found.fields, tuple(_dim_at(dims, dim) for dim in asked)
    if like and not like.grids[0].anonymous and set(like.grids[0].dims) < set(dims):
        return found.fields, tuple(dim for dim in dims if dim not in like.grids[0].dims)
    times = [dim for dim in dims if dim.lower() == "time"] + [
        dim for dim in dims if dim in found.time_dims
    ]
    return found.fields, (*found.member_dims, *times[:1]) or dims[:1]


def _dim_at(dims: Sequence[str], wanted: Any) -> str:
    """A dimension by name or by position."""
    if wanted in dims:
        return str(wanted)
    if str(wanted).lstrip("-").isdigit() and -len(dims) <= int(wanted) < len(dims):
        return dims[int(wanted)]
    raise InputError(
        f"The data has no dimension {wanted!r}. Set sample_dims to any of {listing(dims)}."
    )


def _name_axes(
    field: Field, asked: Collection[Any], several: bool
) -> tuple[Field, tuple[str, ...]]:
    def names(stem: str, count: int) -> list[str]:
        return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]

    axes = [str(axis) for axis in range(len(field.storage.grid.shape))]
    aliases = {"sample": 0, "feature": 1}
    samples = [_dim_at(axes, aliases.get(dim, dim)) for dim in asked]
    features = [axis for axis in axes if axis not in samples]
    stem = f"feature_{field.name}" if several else "feature"
    dim_of = dict(
        zip(
            samples + features,
            names("sample", len(samples)) + names(stem, len(features)),
            strict=True,
        )
    )
    return replace(field, dims=tuple(dim_of[axis] for axis in axes)), tuple(
        dim_of[axis] for axis in samples
    )


def _part(
    field: Field, sample_dims: tuple[str, ...], options: ReadOptions, for_scores: bool
) -> Part:
    dims, what = field.dims or (), f"The variable {field.name!r}" if field.name else "The data"
    if not is_real(field.storage.dtype):
        raise InputError(f"{what} has the type {field.storage.dtype}. Convert it to real numbers.")
    if lacking := [dim for dim in sample_dims if dim not in dims]:
        raise InputError(
            f"{what} lacks the sample dimension {listing(lacking)}. Leave it out, or set "
            "sample_dims."
        )
    if len(set(dims)) < len(dims) or len(set(sample_dims)) < len(sample_dims):
        raise InputError(
            f"{what} has the dimensions {dims} and the samples {sample_dims}. Give each its own "
            "name."
        )
    samples = tuple(dims.index(dim) for dim in sample_dims)
    features = tuple(axis for axis in range(len(dims)) if axis not in samples)
    if field.storage.density is not None and (len(samples), len(features)) != (1, 1):
        raise InputError(
            "Sparse data needs one dimension of samples and one of features. Reshape it."
        )
    storage, decoding = checked(field, samples, options.fill_value, for_scores)
    return Part(storage, samples, features, decoding)


def _labels(
    found: Contents, fields: list[Field], parts: Sequence[Part], feature_names: Any
) -> Labels:
    grids = tuple(
        FeatureGrid(
            field.name,
            tuple((field.dims or ())[axis] for axis in part.feature_axes),
            part.features.shape,
            storable_attributes(
                {k: field.attrs[k] for k in ("long_name", "units") if k in field.attrs}
            ),
        )
        for field, part in zip(fields, parts, strict=True)
    )
    coords = found.coordinates({dim for grid in grids for dim in grid.dims})
    if feature_names is not None:
        coords = {**coords, **named_features(grids, feature_names)}
    return Labels(grids, storable_coordinates(coords))


def named_features(grids: Sequence[FeatureGrid], names: Any) -> Coordinates:
    if len(grids) > 1 or len(grids[0].dims) != 1:
        raise InputError(
            "feature_names is for a matrix. Give a grid its labels as xarray coordinates."
        )
    if isinstance(names, str | Mapping | Set) or not np.iterable(names):
        raise InputError("feature_names must be a list with one name per column, in order.")
    if len(index := pd.Index(list(names))) != grids[0].size:
        raise InputError(
            f"feature_names has {len(index)} names for {grids[0].size} features. Give one each."
        )
    return index_coordinates(grids[0].dims[0], index)
