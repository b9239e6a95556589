"""Local search over small supports: swap one feature out and one in, then refit exactly."""

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver import tuning
from dask_spca.solver.constraints import Constraint
from dask_spca.solver.operators import Operator, embed
from dask_spca.solver.search.power import Count, Iterates, evaluate, follow
from dask_spca.solver.selection import first_largest, largest, unit, winner
from dask_spca.solver.settings import TINY, Settings, Status


def swap_search(
    operator: Operator, rule: Count, finalists: Iterates, settings: Settings
) -> tuple[Floats, Status]:
    """Improve each finalist until no swap helps, and return the best."""
    status = Status()
    for _ in range(settings.max_iter):
        pool = _pool(operator, finalists, rule.n_nonzero, settings)
        best, climbed = _climb(operator.submatrix(pool), finalists.f[:, pool], rule, settings)
        status &= climbed
        vector = embed(best, pool, operator.size)
        if len(pool) == np.count_nonzero(operator.diagonal > 0) or not climbed.converged:
            return vector, status
        before, finalists = finalists, evaluate(operator, rule, vector[None])
        if len(before.f) == 1 and finalists.lam[0] >= before.lam[0] * (1 - settings.tie):
            return vector, status
    return vector, Status(settings.max_iter, converged=False)


def _pool(operator: Operator, now: Iterates, n_nonzero: int, settings: Settings) -> Index:
    """The finalists' supports, and the features that would add most to each."""
    if operator.size <= n_nonzero + 2 * tuning.ENTRANTS:
        return np.flatnonzero(operator.diagonal > 0)
    variance = now.variance[:, None]
    pull = settings.constraint.strength(now.product)
    gain = np.maximum(top_eigenvalue(variance, pull, operator.diagonal) - variance, 0)
    pooled = (now.f != 0) | largest(gain, n_nonzero + tuning.ENTRANTS, settings.tie)
    return np.flatnonzero(pooled.any(axis=0) & (operator.diagonal > 0))


def _climb(matrix: Floats, f: Floats, rule: Count, settings: Settings) -> tuple[Floats, Status]:
    """Take, for every row at once, the better of a power step and the best swap while it helps."""
    f = _refit(matrix, f, settings.constraint)
    variance = np.vecdot(f @ matrix, f)
    active, n_iter = np.arange(len(f)), 0
    while len(active) and n_iter < settings.max_iter:
        n_iter += 1
        product = f[active] @ matrix
        stepped = follow(rule, product, variance[active], settings)
        swapped, swap_variance = _best_swaps(matrix, f[active], product, settings)
        step_variance = np.vecdot(stepped @ matrix, stepped)
        moved = np.where((swap_variance > step_variance)[:, None], swapped, stepped)
        better = np.maximum(swap_variance, step_variance) > variance[active] * (1 + settings.tie)
        # A level step is taken too, since it moves tied features to the lowest index.
        level = ~better & ((stepped != 0) != (f[active] != 0)).any(axis=1)
        moved[level] = stepped[level]
        changed, active = active[better | level], active[better]
        if len(changed):
            f[changed] = _refit(matrix, moved[better | level], settings.constraint)
            variance[changed] = np.vecdot(f[changed] @ matrix, f[changed])
    best = winner(f, 1 / np.maximum(variance, TINY), settings.tie)
    return f[best], Status(n_iter, converged=best not in active)


def _supports(f: Floats) -> tuple[Index, Index]:
    """Row and column indices of each support, padded with zero entries to the longest."""
    longest = (f != 0).sum(axis=1).max()
    return np.arange(len(f))[:, None], np.argsort(f == 0, axis=1, kind="stable")[:, :longest]


def _refit(matrix: Floats, f: Floats, constraint: Constraint) -> Floats:
    """Each row as the leading eigenvector on its support, unless that breaks a sign constraint."""
    rows, support = _supports(f)
    old = f[rows, support]
    inside = old != 0
    blocks = matrix[support[:, :, None], support[:, None, :]] * inside[:, None] * inside[..., None]
    # One more product gives small loadings the relative accuracy that `eigh` does not.
    new = unit((blocks @ np.linalg.eigh(blocks)[1][..., -1:])[..., 0])
    if not constraint.any_sign:
        new *= np.sign(new.sum(axis=1, keepdims=True))
        new = np.where(constraint.forbids(new)[:, None], old, new)
    refitted = np.zeros_like(f)
    refitted[rows, support] = new
    return refitted


def _best_swaps(
    matrix: Floats, f: Floats, product: Floats, settings: Settings
) -> tuple[Floats, Floats]:
    """Each row after its best swap, and the variance there.

    With feature i out, the best mix of the rest and feature j is a 2 x 2 eigenproblem.
    """
    rows, support = _supports(f)
    if support.shape[1] > 2 * tuning.LEAVERS:
        support = support[rows, np.argsort(np.abs(f[rows, support]), axis=1)[:, : tuning.LEAVERS]]
    out, diagonal = f[rows, support], matrix.diagonal()
    # A row with one feature leaves no rest, whose variance and covariances are then 0.
    rest_length = np.sqrt(np.where(out**2 < 1 - 1e-8, 1 - out**2, np.inf))
    lost = out * (2 * product[rows, support] - out * diagonal[support])
    rest_variance = (np.vecdot(f, product)[:, None] - lost) / rest_length**2
    cross = (product[:, None] - out[..., None] * matrix[support]) / rest_length[..., None]
    pull = settings.constraint.project(cross)
    scores = top_eigenvalue(rest_variance[..., None], pull, diagonal) * (f == 0)[:, None]
    each = rows[:, 0]
    i, j = np.divmod(first_largest(scores.reshape(len(f), -1), settings.tie), f.shape[1])
    angle = np.arctan2(2 * pull[each, i, j], rest_variance[each, i] - diagonal[j]) / 2
    swapped = f * (np.cos(angle) / rest_length[each, i])[:, None]
    swapped[each, support[each, i]] = 0
    swapped[each, j] = np.sin(angle)
    return swapped, scores[each, i, j]


def top_eigenvalue(a: Floats, b: Floats, c: Floats) -> Floats:
    """The larger eigenvalue of `[[a, b], [b, c]]`."""
    half_gap = (a - c) / 2
    return np.asarray(np.sqrt(half_gap**2 + b**2) + half_gap + c)
