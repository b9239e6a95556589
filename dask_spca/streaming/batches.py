"""What a later batch inherits from a covariance's first, and what two covariances must share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dask_spca._util.arrays import Index
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.fitting.preparing import Preparation
from dask_spca.labels import Labels
from dask_spca.labels.alignment import positions
from dask_spca.options import CovarianceOptions
from dask_spca.options.selections import GIVEN

_FIXED = ("missing", "preprocess", "highly_variable", "clip", "regress_out")  # by the first pass

GAPS_WITH_COVARIATES = (
    "With regress_out, a feature that has gaps is fitted on its own values, and new samples would "
    "change every one of its residuals. Build the covariance from all the data at once, or with "
    "missing='drop_features'."
)


def inherited(reading: Mapping[str, Any] | None, preparation: Preparation) -> dict[str, Any]:
    """The options of a later batch. It is an error if there can be none."""
    if reading is None:
        raise InputError(
            "A covariance made from a matrix has no means, so nothing can be added to it. "
            "Build it from data."
        )
    if preparation.has_gaps:
        raise InputError(GAPS_WITH_COVARIATES)
    # A mask or a list of samples was for the first batch alone.
    samples = None if reading.get("samples") == GIVEN else reading.get("samples")
    return {**reading, "features": None, "samples": samples}


def overridden(
    first: Mapping[str, Any], caller: str, given: Mapping[str, Any]
) -> CovarianceOptions:
    fixed, asked = (
        CovarianceOptions(**first),
        CovarianceOptions.given_to(caller, {**first, **given}),
    )
    if "features" in given or any(getattr(asked, n) != getattr(fixed, n) for n in _FIXED):
        raise InputError(
            "preprocess, highly_variable, clip, regress_out, missing and features are fixed by a "
            "covariance's first pass. Leave them out."
        )
    return asked


def require_same_reading(ours: CovarianceOptions, theirs: CovarianceOptions) -> None:
    if ours.missing != theirs.missing:
        raise InputError(
            f"The covariances treat gaps differently, {ours.missing!r} against "
            f"{theirs.missing!r}. Build both with the same missing."
        )
    for name in ("preprocess", "regress_out"):
        if (own := getattr(ours, name)) != (other := getattr(theirs, name)):
            raise InputError(
                f"The covariances differ in {name}, {own!r} against {other!r}. Build both with "
                "the same."
            )


def require_same_variables(ours: Labels, theirs: Labels) -> None:
    if set(ours.names) != set(theirs.names) and None not in ours.names + theirs.names:
        raise InputError(
            f"The variables differ: {listing(ours.names)} against {listing(theirs.names)}. If they "
            "are the same quantity, give them one name before building the covariances."
        )


def places_among(new: Labels, old: Labels) -> Index:
    """Where the new features lie among the old, which must be the same ones."""
    places = positions(new, old)
    for side, found, owner in (("new", places, new), ("old", positions(old, new), old)):
        if (found < 0).any():
            feature = owner.describe(int(found.argmin()))
            raise InputError(
                f"The feature labels differ: {feature} is only in the {side} data. Select the "
                "same features in both."
            )
    return places


def reordered(preparation: Preparation, places: Index) -> Preparation:
    bounds = preparation.bounds
    return replace(preparation, bounds=None if bounds is None else bounds[:, places])


def joint_preparation(ours: Preparation, theirs: Preparation, places: Index) -> Preparation:
    """With the groups of both. `places` are those of their features among ours."""
    bounds: Any = reordered(ours, places).bounds, theirs.bounds
    if not np.array_equal(*bounds):
        raise InputError(
            "The covariances were clipped at different values, since clip depends on the data. "
            "Build one, and add the other's data with update."
        )
    if theirs.has_gaps:
        raise InputError(GAPS_WITH_COVARIATES)
    return replace(ours, covariates=ours.covariates.union(theirs.covariates))
