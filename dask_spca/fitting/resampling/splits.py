"""Deals the samples into a dozen folds, and the folds into halves."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Index
from dask_spca.errors import InputError
from dask_spca.inputs import Source
from dask_spca.options import FitOptions
from dask_spca.reductions.folds import Folds

type Half = tuple[int, ...]  # its folds

MOST_FOLDS = 12
FEWEST_FOLDS = 4
FEWEST_SAMPLES = 24


@dataclass(frozen=True)
class Splits:
    folds: Folds
    pairs: tuple[tuple[Half, Half], ...]

    @classmethod
    def of(cls, source: Source, options: FitOptions) -> "Splits | None":
        """Reads labels only. Few groups may allow fewer different splits than were asked for."""
        if not options.resamples:
            return None
        if (n_rows := source.table.n_rows) < FEWEST_SAMPLES:
            raise InputError(
                f"resamples needs at least {FEWEST_SAMPLES} samples, but there are {n_rows}. Leave "
                "it out."
            )
        folds = _of_groups(source, options.resample_by) if options.resample_by else _runs(n_rows)
        every, sizes = range(len(folds)), folds.sizes
        pairs = [
            (half, tuple(fold for fold in every if fold not in half))
            for half in combinations(every, len(folds) // 2)
            if half[0] == 0 or len(folds) % 2  # each split once
        ]
        order = np.random.default_rng(options.random_state).permutation(len(pairs))
        drawn = tuple(pairs[i] for i in order[: options.resamples])
        fewest = min(sizes[list(half)].sum() for pair in drawn for half in pair)
        if fewest <= options.count + 1:
            raise InputError(
                f"resamples leaves a half with {fewest} sample(s), too few for {options.count} "
                "component(s). Lower n_components, or leave it out."
            )
        return cls(folds, drawn)


def _runs(n_rows: int) -> Folds:
    """As few and as long as will do, since neighbours across a boundary may be alike."""
    return Folds(np.arange(MOST_FOLDS + 1) * n_rows // MOST_FOLDS, np.arange(MOST_FOLDS))


def _of_groups(source: Source, name: str) -> Folds:
    """Groups that first appear next to each other share a fold, up to a twelfth of the samples."""
    label = source.samples.label(name, "resample_by").variable
    values = source.samples.per_sample(label, source.table.sample_numbers)
    codes, groups = pd.factorize(values)
    if (codes < 0).any() or (groups.dtype.kind in "OU" and "" in set(groups)):
        raise InputError(
            f"Some samples have no {name!r}, so resample_by cannot place them. Label them, or "
            "leave them out with samples."
        )
    fold: Index = np.arange(len(groups))
    if len(groups) > MOST_FOLDS:
        sizes = np.bincount(codes)
        middles = (np.cumsum(sizes) - sizes / 2) / len(codes)
        fold = np.unique((middles * MOST_FOLDS).astype(int), return_inverse=True)[1]
    if fold.max() + 1 < FEWEST_FOLDS:
        raise InputError(
            f"resample_by={name!r} has {len(groups)} group(s), but needs at least {FEWEST_FOLDS} "
            "of like size. Name a finer label, or leave it out to split by runs of samples."
        )
    of_row = fold[codes]
    starts = np.flatnonzero(np.diff(of_row, prepend=-1))
    return Folds(np.append(starts, len(of_row)), of_row[starts])
