"""Highly variable features, by scanpy's default rule: dispersion, within bins of the mean."""

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Floats, Index

_BINS = 20


def most_variable(mean: Floats, variance: Floats, count: int) -> Index:
    """From the moments of counts, not of their logarithms. Ties with the last one are kept too."""
    if not len(mean):
        return np.zeros(0, np.intp)
    mean = np.where(mean == 0, 1e-12, mean)
    with np.errstate(divide="ignore", invalid="ignore"):
        dispersion = pd.Series(np.log(np.where(variance > 0, variance / mean, np.nan)))
        bins = dispersion.groupby(pd.cut(np.log1p(mean), _BINS, labels=False))
    average, deviation = bins.transform("mean"), bins.transform("std")
    # A feature that is alone in its bin scores 1.
    score = ((dispersion - average) / deviation).where(deviation.notna(), dispersion / average)
    ranked = np.sort(score.dropna().to_numpy())
    return np.flatnonzero(score >= ranked[-count:].min(initial=np.inf))
