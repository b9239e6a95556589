"""`Covariance`: the result of one pass, which any number of fits and updates can reuse."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Mask
from dask_spca.errors import InputError
from dask_spca.fitting.analysis import require_samples
from dask_spca.fitting.planned import full_moments, read_planned
from dask_spca.fitting.preparing import Preparation, Prepared
from dask_spca.inputs import Source, open_source
from dask_spca.inputs.source import bad_feature_error
from dask_spca.labels import Labels
from dask_spca.labels.covariates import Covariates
from dask_spca.options import CovarianceOptions
from dask_spca.reductions import BadFeature, Means, Missing, Moments, merge_moments
from dask_spca.results.result import require_free_names
from dask_spca.streaming import batches, store
from dask_spca.streaming.bookmarks import Bookmark, require_no_overlap
from dask_spca.streaming.given_matrix import read_matrix

logger = logging.getLogger("dask_spca")


@dataclass(frozen=True, eq=False, repr=False)
class Covariance:
    """Counts, means and centred cross-products of labelled features. It never changes.

    Make one with `dask_spca.covariance`, `Covariance.from_matrix` or `Covariance.load`.
    """

    moments: Moments
    labels: Labels
    selected: Mask  # the features that were asked for
    precision: str  # "float32" or "float64": that of the coarsest products in it
    reading: Mapping[str, Any] | None  # the options that updates inherit; None for a given matrix
    bookmarks: Mapping[str, Bookmark] = field(default_factory=dict)
    samples_known: bool = True
    # The state that the path it was loaded from is known to hold. Its updates share this dict.
    saved_as: dict[str, str] = field(default_factory=dict)
    preparation: Preparation = field(default_factory=Preparation)

    @property
    def n_samples(self) -> int | None:
        """The samples that hold a value; None for a matrix that was given without it."""
        return self.moments.means.n_samples if self.samples_known else None

    @property
    def matrix(self) -> xr.DataArray:
        """The covariance (ddof=1), with grids flattened and NaN for features that were left out."""
        require_samples(self.moments.means.n_samples)
        features = np.flatnonzero(self.selected)
        moments = self.moments.copy()
        moments.remove_covariates(float(np.finfo(self.precision).eps))
        values = np.divide(moments.scatter, moments.means.n_samples - 1, out=moments.scatter)
        if len(values) < len(features):
            used = np.searchsorted(features, self.moments.columns)
            known, values = values, np.full((len(features), len(features)), np.nan)
            values[np.ix_(used, used)] = known
        dims = [dim for grid in self.labels.grids for dim in grid.dims]
        dim = dims[0] if len(dims) == len(self.labels.grids) == 1 else "feature"
        columns = self.labels.columns(features)
        coords = {
            side + name: (side + dim, labels)
            for side in ("", "other_")
            for name, labels in columns.items()
        }
        return xr.DataArray(values, coords, (dim, f"other_{dim}"), name="covariance")

    @classmethod
    def from_matrix(
        cls, matrix: Any, *, n_samples: int | None = None, feature_names: Any = None
    ) -> "Covariance":
        """A given covariance or correlation matrix: an array, a DataFrame or a DataArray.

        Its means count as zero. It can be fitted and saved, but not updated or merged.
        """
        values, columns, labels, precision = read_matrix(matrix, feature_names)
        count = 2 if n_samples is None else int(n_samples)
        require_samples(count)
        means = replace(Means.empty(labels.size), n_samples=count)
        means.count[columns] = count
        values *= count - 1
        moments = Moments.complete(means, columns, values)
        return cls(
            moments, labels, np.ones(labels.size, bool), precision, None, {}, n_samples is not None
        )

    def update(self, data: Any, **options: Any) -> "Covariance":
        """This covariance with more samples: any input, of any length, matched by feature label.

        The reading options of the first pass apply, unless `options` give others.
        """
        asked = batches.overridden(self._inherited(), "update", options)
        source = open_source(data, asked, self.labels)
        bookmarks = _bookmarks(source)
        require_no_overlap(self.bookmarks, bookmarks)
        return self._joined(self._read(source, asked, bookmarks))

    def catch_up(self, path: str | PathLike[str], **options: Any) -> "Covariance":
        """This covariance with the samples appended to a store since it last read that store."""
        asked = batches.overridden(self._inherited(), "catch_up", options)
        source = open_source(path, asked, self.labels)
        if source.location is None or source.location not in self.bookmarks:
            raise InputError(
                f"This covariance has not read {source.location} before, so its new samples "
                "cannot be told from its old ones. It has read: "
                f"{', '.join(self.bookmarks) or 'no store'}. To add all of another store, use "
                "Covariance.update."
            )
        earlier = self.bookmarks[source.location]
        bookmarks = _bookmarks(source, earlier)  # first, so that no write falls between the two
        untouched = earlier.is_untouched(source)
        rest = replace(source, table=replace(source.table, first_sample=earlier.length))
        joined = self._joined(self._read(rest, asked, bookmarks))
        if untouched:
            return joined
        # A copy has new stamps and the old values. Where the store is all there is, reading tells.
        if len(self.bookmarks) == 1 and joined.moments.means.n_samples <= source.table.n_rows:
            logger.info("The files of %s have new stamps, so all are read", source.location)
            whole = self._read(source, replace(asked, checkpoint=None), bookmarks)
            places = batches.places_among(whole.labels, self.labels)
            moments = whole.moments.placed(places, self.labels.size)
            if _agree(joined.moments, moments, joined.precision):
                return replace(joined, moments=moments)
        elif earlier.version is None:
            return joined
        raise earlier.rewritten(source)

    def merge(self, other: "Covariance") -> "Covariance":
        """The covariance of both sets of samples, which must have the same features."""
        if not isinstance(other, Covariance):
            raise InputError("merge takes another Covariance. To add data, use update.")
        batches.require_same_reading(*(CovarianceOptions(**c._inherited()) for c in (self, other)))
        batches.require_same_variables(self.labels, other.labels)
        require_no_overlap(self.bookmarks, other.bookmarks)
        return self._joined(other)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a zarr store. A covariance that it replaces stays whole until this one is."""
        store.write(path, vars(self), overwrite)

    @classmethod
    def load(cls, path: str | PathLike[str], *, storage_options: Any = None) -> "Covariance":
        """From a path or URL that `save` wrote."""
        return cls(**store.read(path, storage_options))

    def __repr__(self) -> str:
        samples = "a given matrix" if self.n_samples is None else f"{self.n_samples:,} samples"
        features = f"{len(self.moments.columns):,} features"
        return f"<Covariance of {features} from {samples}, {self.precision} products>"

    def _joined(self, other: "Covariance") -> "Covariance":
        places = batches.places_among(other.labels, self.labels)
        if (differ := self.selected[places] != other.selected).any():
            feature = other.labels.describe(int(differ.argmax()))
            raise InputError(
                f"Only one of the covariances selects the feature {feature}. Build both with the "
                "same features, or add the other's data with update."
            )
        preparation = batches.joint_preparation(self.preparation, other.preparation, places)
        ours, theirs = (part._with_covariates(preparation.covariates) for part in (self, other))
        asked = self._inherited()["missing"]
        missing: Missing = "raise" if preparation.covariates and asked == "mean" else asked
        try:
            moments = merge_moments(ours.copy(), theirs.placed(places, self.labels.size), missing)
        except BadFeature as bad:
            if missing != asked:
                raise InputError(batches.GAPS_WITH_COVARIATES) from None
            raise bad_feature_error(self.labels.describe(bad.column), bad.problem) from None
        precisions = [part.precision for part in (self, other) if part.n_samples]
        precision = min(precisions, default=self.precision)
        return replace(
            self,
            moments=moments,
            precision=precision,
            bookmarks={**self.bookmarks, **other.bookmarks},
            preparation=preparation,
        )

    def _with_covariates(self, wider: Covariates) -> Moments:
        means = self.moments.means
        sums = means.covariates.widened(self.preparation.covariates.among(wider), len(wider))
        return replace(self.moments, means=replace(means, covariates=sums))

    def _inherited(self) -> dict[str, Any]:
        return batches.inherited(self.reading, self.preparation)

    def _read(
        self, source: Source, options: CovarianceOptions, bookmarks: dict[str, Bookmark]
    ) -> "Covariance":
        places = batches.places_among(source.labels, self.labels)
        selected = self.selected[places]
        table = replace(source.table, selected=None if selected.all() else np.flatnonzero(selected))
        like = batches.reordered(self.preparation, places)
        return _read(Prepared.of(replace(source, table=table), options, like), options, bookmarks)


def _agree(ours: Moments, theirs: Moments, precision: str) -> bool:
    """Whether they differ by rounding only."""
    if not np.array_equal(ours.means.count, theirs.means.count):
        return False
    slack = np.sqrt(ours.scatter.diagonal() * 1000 * np.finfo(precision).eps)
    moved = ours.means.above(theirs.means)[ours.columns] * np.sqrt(ours.means.n_samples)
    rows = zip(ours.scatter, theirs.scatter, slack, strict=True)
    return bool((np.abs(moved) <= slack).all()) and all(
        (np.abs(a - b) <= own * slack).all() for a, b, own in rows
    )


def read_covariance(source: Source, options: CovarianceOptions) -> Covariance:
    return _read(Prepared.of(source, options), options, _bookmarks(source))


def _bookmarks(source: Source, earlier: Bookmark | None = None) -> dict[str, Bookmark]:
    return {source.location: Bookmark.at_end(source, earlier)} if source.location else {}


def _read(
    prepared: Prepared, options: CovarianceOptions, bookmarks: dict[str, Bookmark]
) -> Covariance:
    labels = prepared.source.labels
    require_free_names(labels, bool(options.regress_out))
    version = next((mark.version for mark in bookmarks.values()), None)
    moments, prepared = read_planned(prepared, options, "covariance", full_moments, version=version)
    table, selected = prepared.source.table, np.zeros(labels.size, bool)
    selected[table.features_of(np.arange(table.n_columns))] = True
    kept = table.dtype.name, options.lasting(), bookmarks
    return Covariance(moments, labels, selected, *kept, preparation=prepared.preparation)
