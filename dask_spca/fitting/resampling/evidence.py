"""Matches the halves' components to the result's, and sums up how they agree."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.fitting.analysis import Solution
from dask_spca.solver import explain


@dataclass
class Evidence:
    """Of one fit, gathered split by split. Loadings are columns over the result's features."""

    loadings: Floats
    selected: Floats = field(init=False)
    cosines: list[Floats] = field(default_factory=list)
    held_out: list[Floats] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.selected = np.zeros(self.loadings.shape)

    def add(self, first: Floats, second: Floats, held_out: list[Floats]) -> None:
        first, second = self._matched(first), self._matched(second)
        self.selected += first != 0
        self.selected += second != 0
        self.cosines.append(np.abs(np.einsum("ij,ij->j", first, second)).clip(0, 1))
        self.held_out += held_out

    def variables(self) -> dict[str, Floats]:
        variance, reconstruction = np.mean(self.held_out, axis=0)
        return {
            "selection_frequency": self.selected.T / (2 * len(self.cosines)),
            "reproducibility": np.median(self.cosines, axis=0),
            "held_out_variance_ratio": variance,
            "held_out_reconstruction_ratio": reconstruction,
        }

    def _matched(self, half: Floats) -> Floats:
        """One to one, for the largest sum of cosines. What shares no feature is no match."""
        from scipy.optimize import linear_sum_assignment

        cosines = np.abs(self.loadings.T @ half)
        ours, theirs = linear_sum_assignment(cosines, maximize=True)
        return np.asarray(half[:, theirs] * (cosines[ours, theirs] > 0))


def moved(loadings: Floats, features: Index, onto: Index) -> Floats:
    """Loadings over other features, with zeros for those that they lack."""
    if np.array_equal(features, onto):
        return loadings
    _, ours, theirs = np.intersect1d(features, onto, True, return_indices=True)
    found = np.zeros((len(onto), loadings.shape[1]))
    found[theirs] = loadings[ours]
    return found


def measuring(fitted: Solution, other: Solution) -> Callable[[], list[Floats]]:
    """For each fit of one half, both cumulative shares of the other half's variance."""

    def measure() -> list[Floats]:
        assert other.multiply is not None
        features, total = other.features.in_use, other.features.total_variance
        fits = [moved(fit.loadings, fitted.features.in_use, features) for fit in fitted.components]
        products = np.hsplit(other.multiply(np.hstack(fits)), len(fits))
        found = [explain(*fit, total) for fit in zip(fits, products, strict=True)]
        return [np.array([np.cumsum(e.adjusted) / total, e.reconstruction_ratio]) for e in found]

    return measure
