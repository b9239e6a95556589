"""Many components from few searches: one race's finalists yield several components."""

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver import tuning
from dask_spca.solver.operators import Operator
from dask_spca.solver.search.power import Count, Iterates, better, evaluate
from dask_spca.solver.search.single import Candidate, Search
from dask_spca.solver.selection import first_largest, largest, unit, varied
from dask_spca.solver.settings import FLOAT64_SLACK, Settings, Status


def wave(search: Search, n_nonzero: int, most: int) -> list[Candidate]:
    """The next components, at least one and at most `most`.

    A finalist whose score is nearly uncorrelated with those taken before it is about as good as a
    search of its own would find. Joint refinement makes up the rest.
    """
    settings = search.settings
    if n_nonzero >= np.count_nonzero(search.operator.diagonal > 0):
        return [search.unlimited()]
    now = _finalists(search, Count(n_nonzero))
    covariance, left = now.f @ now.product.T, now.variance
    enough = np.maximum(tuning.WAVE_KEPT * left, tuning.WAVE_RANGE * left.max())
    found: list[Candidate] = []
    while len(found) < most and left[best := first_largest(left, settings.tie)] >= enough[best]:
        covariance -= np.outer(covariance[best], covariance[best] / left[best])
        left = np.minimum(left, covariance.diagonal())
        if settings.constraint.disjoint:
            left[now.f[:, now.f[best] != 0].any(axis=1)] = 0
        others = [i for i in np.argsort(-left) if left[i] > tuning.WAVE_CARRIED * now.variance[i]]
        found.append(Candidate(now.f[best], Status(), tuple(now.f[others])))
    return found


def _finalists(search: Search, rule: Count) -> Iterates:
    operator, settings = search.operator, search.settings
    count = int(np.clip(operator.size // tuning.FEATURES_A_START, *tuning.WAVE_STARTS))
    now = evaluate(operator, rule, search.cut_starts(rule.n_nonzero, count, search.hints))
    for _ in range(tuning.WAVE_STEPS):
        now = _jacobi_step(operator, rule, now, settings)
        order = varied(now.lam, np.abs(now.f @ now.f.T), tuning.WAVE_ALIKE, settings.tie)
        now = now.take(order[: max(tuning.WAVE_FINALISTS, 3 * len(order) // 4)])
    return now


def _jacobi_step(operator: Operator, rule: Count, now: Iterates, settings: Settings) -> Iterates:
    """Give each feature its best loading given the others, and keep those that add most.

    Unlike a power step, this judges members and outsiders alike, so it makes many swaps at once.
    """
    # Earlier components may have taken all the variance of a start.
    variance = np.maximum(now.variance, FLOAT64_SLACK * operator.diagonal.max())[:, None]
    own = operator.diagonal / variance
    pull = settings.constraint.project(now.product / variance - own * now.f)
    f: Floats = pull / np.maximum(1 - own, tuning.LEAST_CURVATURE)
    f = unit(f * largest(f * pull, rule.n_nonzero, settings.tie))
    return better(evaluate(operator, rule, f), now, settings.tie)
