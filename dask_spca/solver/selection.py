"""Choosing entries, candidates and signs so that ties go to the lowest index."""

import numpy as np

from dask_spca._util.arrays import Array, Floats, Index, Mask
from dask_spca.solver.settings import FLOAT64_SLACK, TINY


def unit(vectors: Floats) -> Floats:
    """Rows scaled to unit length. A row of zeros stays as it is."""
    lengths: Floats = np.sqrt(np.vecdot(vectors, vectors) + TINY)
    return vectors / lengths[..., None]


def largest(values: Floats, counts: int | Index, tie: float) -> Mask:
    """Mark the `counts` largest positive entries of each row of non-negative `values`."""
    width = values.shape[-1]
    wanted: Array = np.minimum(counts, width)[..., None]
    first = int(wanted.flat[0]) if wanted.size else 1
    if (wanted == first).all():
        cut = np.partition(values, width - first, axis=-1)[..., width - first, None]
    else:
        places = np.broadcast_to(width - wanted, (*values.shape[:-1], 1))
        cut = np.take_along_axis(np.sort(values, axis=-1), places, axis=-1)
    chosen: Mask = values > cut * (1 - tie)
    if (chosen.sum(axis=-1, keepdims=True) <= wanted).all():
        return chosen
    clear = values > cut * (1 + tie)
    tied = chosen & ~clear
    room = wanted - clear.sum(axis=-1, keepdims=True)
    chosen &= clear | (tied.cumsum(axis=-1) <= room)
    return chosen


def first_largest(values: Floats, tie: float) -> Index:
    """In each row, the first entry that ties with the largest."""
    best = values.max(axis=-1, keepdims=True)
    return np.asarray((values >= best - tie * np.abs(best)).argmax(axis=-1))


def ranking(costs: Floats, tie: float) -> Index:
    """The order from the lowest positive cost to the highest, with tied costs left in order."""
    order = np.argsort(costs)
    ordered = costs[order]
    level = np.zeros(len(costs), dtype=np.intp)
    level[order[1:]] = np.cumsum(ordered[1:] > ordered[:-1] * (1 + tie))
    return np.argsort(level, kind="stable")


def varied(costs: Floats, resemblance: Floats, limit: float, tie: float) -> Index:
    """The ranking, with each row that resembles a better one beyond `limit` moved to the back."""
    order = ranking(costs, tie)
    place = np.argsort(order)
    repeats = np.any((resemblance > limit) & (place < place[:, None]), axis=1)
    return order[np.argsort(repeats[order], kind="stable")]


def winner(vectors: Floats, costs: Floats, tie: float) -> int:
    """The row of lowest cost. Among ties, the smallest support and then the earliest."""
    tied = np.flatnonzero(costs <= costs.min() * (1 + tie))
    return int(min(tied, key=lambda i: (np.count_nonzero(vectors[i]), (vectors[i] == 0).tobytes())))


def oriented(vectors: Floats, tie: float) -> Floats:
    """Rows signed so that the largest entry is positive."""
    # Loadings err more than the matrix does, by the inverse of an eigenvalue gap.
    lead = first_largest(np.abs(vectors), 16 * tie)[..., None]
    # Adding zero turns -0.0 into 0.0.
    signed: Floats = vectors * np.sign(np.take_along_axis(vectors, lead, axis=-1)) + 0.0
    return signed


def without_rounding(vectors: Floats, diagonal: Floats, variances: Floats) -> Floats:
    """Zero the loadings of features whose correlation with the score is only rounding."""
    real = vectors**2 * variances[..., None] > FLOAT64_SLACK**2 * diagonal
    real |= np.abs(vectors) > np.sqrt(FLOAT64_SLACK)
    return unit(vectors * real)
