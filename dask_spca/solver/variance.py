"""How much variance a set of loadings with correlated scores explains."""

from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver.operators import Operator


@dataclass(frozen=True)
class Explained:
    """`L'SL`, what each score adds to those before it, and the share they reconstruct together."""

    score_covariance: Floats
    adjusted: Floats
    reconstruction_ratio: Floats


def explain(loadings: Floats, product: Floats, total_variance: float) -> Explained:
    """The variance figures of the columns of `loadings`, given `product = S @ loadings`."""
    covariance = loadings.T @ product
    covariance = (covariance + covariance.T) / 2
    adjusted = decorrelate(covariance)[0]
    recovered = reconstructed_variance(loadings.T, product.T)
    return Explained(covariance, adjusted, np.cumsum(recovered) / total_variance)


def adjusted_variance(operator: Operator, loadings: Floats) -> Floats:
    """What each row of `loadings` adds to the variance of the rows before it."""
    return decorrelate(loadings @ operator.apply(loadings).T)[0]


def reconstructed_variance(loadings: Floats, product: Floats) -> Floats:
    """What each row of `loadings` predicts beyond those before it, given `loadings @ S`."""
    explained = whitener(loadings @ product.T) @ product
    return np.asarray(np.vecdot(explained, explained))


def whitener(covariance: Floats) -> Floats:
    """The triangle that turns scores into unit residuals, or into 0 where nothing is left."""
    adjusted, unmix = decorrelate(covariance)
    return np.asarray(unmix / np.sqrt(np.where(adjusted > 0, adjusted, np.inf))[:, None])


def decorrelate(covariance: Floats) -> tuple[Floats, Floats]:
    """Regress each score on those before it, for one covariance of scores or a stack of them.

    Returns the residual variances, and the unit lower triangle that turns scores into residuals.
    A score that repeats earlier ones has a residual variance of 0.
    """
    try:
        lower = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return _eliminate(covariance)
    deviation = lower.diagonal(axis1=-2, axis2=-1)
    return deviation**2, np.linalg.inv(lower / deviation[..., None, :])


def _eliminate(covariance: Floats) -> tuple[Floats, Floats]:
    """The same by Gaussian elimination, which is slower but can step over a zero pivot."""
    k = covariance.shape[-1]
    rows = np.concatenate([covariance, np.broadcast_to(np.eye(k), covariance.shape)], axis=-1)
    variances = np.zeros(covariance.shape[:-1])
    for j in range(k):
        real = rows[..., j, j] > 1e-14 * np.abs(covariance[..., j, j])
        variances[..., j] = np.where(real, rows[..., j, j], 0)
        slopes = rows[..., j + 1 :, j] / np.where(real, rows[..., j, j], np.inf)[..., None]
        rows[..., j + 1 :, :] -= slopes[..., None] * rows[..., j, None, :]
    return variances, rows[..., k:]
