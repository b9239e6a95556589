"""From a scout's survey of some samples, what a pass over all of them should measure."""

from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Index
from dask_spca.errors import InputError
from dask_spca.options import SolverOptions
from dask_spca.solver.lowrank.screening import (
    in_counts,
    pulls_on,
    quick_proposal,
    working_set,
)
from dask_spca.solver.lowrank.survey import Survey
from dask_spca.solver.selection import largest
from dask_spca.solver.settings import ROUGH_TIE

# A scout's variances are rough, so features that reach such a share of one count as rivals. The
# second is for features of like variance, all of which the first would take in at once.
_MARGINS = (0.8, 0.9)
_FEW_RIVALS = 300


@dataclass(frozen=True)
class Nomination:
    """A working set. It is `clear` if no feature outside it looks able to matter."""

    subset: Index
    clear: bool = False


NO_NOMINATION = Nomination(np.empty(0, dtype=np.intp))


def nominate(survey: Survey, budgets: list[SolverOptions], room: int) -> Nomination:
    """Up to `room` features, or none if the loadings need too many."""
    model, size = survey.model, len(survey.shared)
    if budgets[0].predicting or budgets[0].n_nonzero == "auto":  # a few samples mislead these
        return NO_NOMINATION
    if any(one.sized and max(one.sizes(size)) > min(room, size) for one in budgets):
        return NO_NOMINATION
    try:
        fits = [(one, quick_proposal(model, one)) for one in (in_counts(b, size) for b in budgets)]
    except InputError:  # the samples have too few directions, which says nothing of the others
        return NO_NOMINATION
    held, chosen = np.zeros(size, dtype=bool), np.zeros(size, dtype=bool)
    for options, proposal in fits:
        sizes = proposal.sizes
        if not options.sized and size > len(proposal.pool) < 2 * len(proposal.support):
            return NO_NOMINATION
        held[proposal.support] = True
        pulls = pulls_on(model, options, proposal)
        chosen |= np.any(largest(pulls, sizes + sizes // 16 + 1, ROUGH_TIE), axis=0)
    for margin in _MARGINS:
        rivals = [survey.rivals(one.sizes, margin * one.adjusted) for _, one in fits]
        subset = np.flatnonzero(np.any([held, chosen, *rivals], axis=0))
        if len(subset) <= min(room, max(_FEW_RIVALS, 3 * held.sum() // 2)):
            return Nomination(subset, clear=True)
    if 2 * held.sum() > room < size:
        return NO_NOMINATION
    return Nomination(working_set(model, fits, room))
