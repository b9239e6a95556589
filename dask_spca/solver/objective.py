"""What every objective offers: a measure of loadings, and a search for the best ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver.deflation import Remainder
from dask_spca.solver.operators import Operator
from dask_spca.solver.selection import oriented, without_rounding
from dask_spca.solver.settings import Settings, Status
from dask_spca.solver.variance import adjusted_variance


@dataclass(frozen=True)
class Components:
    """Unit loadings as columns; and for each, its longest run of steps and whether all ended."""

    loadings: Floats
    converged: Mask
    n_iter: Index
    variance_bound: Floats | None = None


class Objective(ABC):
    """An objective on one operator, ready for any number of fits. Components are rows."""

    def __init__(self, operator: Operator, settings: Settings) -> None:
        self.whole, self.settings = Remainder.of(operator, settings.eps), settings
        self.operator = self.whole.base
        # Given the earlier components, the most that features outside the operator could add.
        self.ceiling: Callable[[list[Floats]], float] = lambda earlier: 0

    @abstractmethod
    def added(self, loadings: Floats) -> Floats:
        """What each component adds to those before it. The objective is their sum."""

    @abstractmethod
    def solve(self, options: SolverOptions, warm: Floats | None, effort: float) -> Components:
        """One fit. If it is refined, it is no worse than `warm`."""

    @abstractmethod
    def climb(self, options: SolverOptions, warm: Floats, effort: float) -> Components:
        """Improve `warm` within the options' counts, with no search for other components."""

    def among(self, features: Mask) -> Self:
        """The same objective, for components that may use only these features."""
        limited = copy(self)
        limited.whole = replace(self.whole, free=self.whole.free & features)
        return limited

    def cleaned(self, loadings: Floats) -> Floats:
        """Without the loadings that are only rounding."""
        variances = adjusted_variance(self.operator, loadings)
        return without_rounding(loadings, self.operator.diagonal, variances)

    def finished(self, loadings: Floats, statuses: list[Status]) -> Components:
        return Components(
            oriented(self.cleaned(loadings), self.settings.tie).T,
            np.array([status.converged for status in statuses]),
            np.array([status.n_iter for status in statuses], dtype=np.intp),
        )
