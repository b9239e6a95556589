"""A low-rank model of the covariance that never exceeds it and is exact on its probes."""

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver.eigen import descending_eigh
from dask_spca.solver.operators import blocks
from dask_spca.solver.settings import TINY, rank_tolerance


def extend_model(factor: Floats, probes: Floats, products: Floats, eps: float) -> Floats:
    """Add to `factor` what `products = S @ probes` shows of `S - factor @ factor.T`.

    The arithmetic is float64, a block of rows at a time, and the result has the dtype of `factor`.
    """
    rank, width = factor.shape[1], probes.shape[1]
    parts = list(blocks(len(factor), rank + width))
    overlap, covariance = np.zeros((rank, width)), np.zeros((width, width))
    for rows in parts:
        block = np.asarray(probes[rows], dtype=np.float64)
        overlap += factor[rows].T @ block
        covariance += block.T @ products[rows]
    scale = _scales(factor, probes, products, covariance.diagonal())
    missed = (covariance + covariance.T) / 2 - overlap.T @ overlap
    values, mix = descending_eigh(missed / np.outer(scale, scale))
    real = values > rank_tolerance(eps)
    whiten = mix[real].T / np.sqrt(values[real]) / scale[:, None]
    known = overlap @ whiten
    extended = np.empty((len(factor), rank + whiten.shape[1]), dtype=factor.dtype)
    for rows in parts:
        extended[rows, :rank] = factor[rows]
        extended[rows, rank:] = products[rows] @ whiten - factor[rows] @ known
    return extended


def _scales(factor: Floats, probes: Floats, products: Floats, variances: Floats) -> Floats:
    """The deviation that each probe's rounding is relative to.

    A probe with no variance still has the rounding of the features that it sums, whose variances
    the model and the products bound from below.
    """
    lengths = np.maximum(np.einsum("ij,ij->j", probes, probes, dtype=np.float64), TINY)
    steepest = np.max(variances / lengths, initial=TINY)
    summed = np.zeros(len(lengths))
    for rows in blocks(len(factor), factor.shape[1] + len(lengths)):
        seen = np.square(products[rows], dtype=np.float64) @ (1 / lengths) / len(lengths) / steepest
        summed += (seen + np.vecdot(factor[rows], factor[rows])) @ probes[rows] ** 2
    scales: Floats = np.sqrt(np.maximum(variances, 0) + summed)
    return np.where(scales > 0, scales, 1)
