"""Other whole solutions, assembled from the runners-up of each component's search."""

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.solver.ascent import Limits
from dask_spca.solver.operators import Operator
from dask_spca.solver.selection import first_largest, oriented, ranking
from dask_spca.solver.settings import TINY, Settings

_MAX_PARTS = 120
# Refinement seldom makes up a greater shortfall than this.
_HANDICAP = 0.04


def recombined(
    operator: Operator, parts: list[Floats], limits: Limits, settings: Settings
) -> Floats:
    """A few promising solutions. `parts[j]` holds component j's choice, then its runners-up.

    The best first component may overlap all the other good ones. So each part is tried in the
    first place, and the later places are filled greedily, using only the parts' small covariance.
    """
    k = len(parts)
    vectors = oriented(np.vstack([rows[: max(1, _MAX_PARTS // k)] for rows in parts]), settings.tie)
    held = vectors != 0
    fits = held.sum(axis=1) == limits.sizes[:, None]
    fits &= np.array([~held[:, ~usable].any(axis=1) for usable in limits.usable])
    if settings.disjoint or not (fits[0, 0] and fits.any(axis=1).all()):
        return np.empty((0, k, operator.size))
    picks, totals = _completions(vectors @ operator.apply(vectors).T, fits, settings.tie)
    order = ranking(1 / totals, settings.tie)
    order = order[(order != 0) & (totals[order] > (1 - _HANDICAP) * totals[0])]
    work = k * operator.step_work(int(limits.sizes.mean()))
    solutions: Floats = vectors[picks[order[: settings.afford(2500 / np.sqrt(work), 2, 4)]]]
    return solutions


def _completions(covariance: Floats, fits: Mask, tie: float) -> tuple[Index, Floats]:
    """For each part that fits the first place, the greedy sequence and its adjusted variance."""
    first = np.flatnonzero(fits[0])
    each, variances = np.arange(len(first)), covariance.diagonal()
    picks = np.empty((len(first), len(fits)), dtype=np.intp)
    left = np.tile(variances, (len(first), 1))
    removed = np.zeros((len(first), len(fits), len(variances)))
    totals = np.full(len(first), TINY)
    for j, fitting in enumerate(fits):
        picks[:, j] = pick = first_largest(left * fitting, tie) if j else first
        real = fitting[pick] & (left[each, pick] > 1e-9 * variances[pick])
        added = np.where(real, left[each, pick], np.inf)
        explained = (removed[each, None, :, pick] @ removed)[:, 0]
        removed[:, j] = (covariance[pick] - explained) / np.sqrt(added)[:, None]
        left -= removed[:, j] ** 2
        totals = np.where(real & ((totals > TINY) | (j == 0)), totals + added, TINY)
    return picks, totals
