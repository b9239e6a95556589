"""Seeded problems, and oracles that share no code with the solver."""

from itertools import combinations

import numpy as np

from dask_spca.options import SolverOptions
from dask_spca.solver import Dense, solve

EPS = np.finfo(float).eps


def random_covariance(seed, size):
    """Wishart, factor, flat-spectrum and unevenly scaled matrices in turn."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((rng.integers(size // 2 + 2, 4 * size), size))
    if seed % 4 == 1:
        patterns = rng.standard_normal((3, size)) * (rng.random((3, size)) < 0.5)
        values += rng.standard_normal((len(values), 3)) @ patterns
    if seed % 4 == 3:
        values *= rng.uniform(0.5, 2, size)
    return (np.corrcoef if seed % 4 == 2 else np.cov)(values, rowvar=False)


def factors(seed, n_samples, n_features, size, strengths=(3, 2.5, 2)):
    """Noise plus one factor on each of the first runs of `size` features."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_samples, n_features))
    for i, strength in enumerate(strengths):
        pattern = strength * rng.uniform(0.7, 1, size) * rng.choice([-1, 1], size)
        values[:, i * size : (i + 1) * size] += rng.standard_normal((n_samples, 1)) * pattern
    return values - values.mean(axis=0)


def dense(matrix):
    return Dense(matrix, np.ones(len(matrix)))


def loadings_of(matrix, **options):
    """The solver's components, as columns."""
    return solve(dense(matrix), SolverOptions(**options), EPS).loadings


def supports(loadings):
    return [np.flatnonzero(column).tolist() for column in loadings.T]


def adjusted(matrix, loadings):
    return np.linalg.cholesky(loadings.T @ matrix @ loadings).diagonal() ** 2


def deflated(matrix, loadings):
    product = matrix @ loadings
    return matrix - product @ np.linalg.solve(loadings.T @ product, product.T)


def every_support(matrix, size):
    """All supports of `size` features, and the submatrix of each."""
    chosen = np.array(list(combinations(range(len(matrix)), size)))
    return chosen, matrix[chosen[:, :, None], chosen[:, None, :]]


def best_variance(matrix, size):
    return np.linalg.eigvalsh(every_support(matrix, size)[1])[:, -1].max()


def best_nonnegative_variance(matrix, size):
    """The optimum is an eigenvector of one sign on its own support."""
    best = 0
    for count in range(1, size + 1):
        values, vectors = np.linalg.eigh(every_support(matrix, count)[1])
        one_sign = (vectors > 0).all(axis=1) | (vectors < 0).all(axis=1)
        best = values.max(where=one_sign, initial=best)
    return best


def cost(matrix, f, l0, l1, l2):
    penalty = l2 * np.linalg.norm(f) + l1 * np.abs(f).sum() + l0 * np.count_nonzero(f)
    return penalty / np.sqrt(f @ matrix @ f)
