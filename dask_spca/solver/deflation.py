"""What is left of the covariance once the scores found so far are regressed out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dask_spca._util.arrays import Floats, Mask
from dask_spca.errors import InputError
from dask_spca.solver import tuning
from dask_spca.solver.operators import Operator, Updated
from dask_spca.solver.variance import whitener


@dataclass(frozen=True)
class Remainder:
    """The Schur complement `S - removed.T @ removed`, held as a correction to S.

    Row j of `scores` gives a unit-variance score, uncorrelated with the earlier ones, and row j
    of `removed` is each feature's covariance with it. `free` marks the features not yet taken.
    """

    base: Operator
    rounding: Floats
    scores: Floats
    removed: Floats
    free: Mask

    @classmethod
    def of(cls, operator: Operator, eps: float) -> "Remainder":
        """All of `operator`."""
        nothing = np.empty((0, operator.size))
        base = operator.restrict(np.arange(operator.size))
        return cls(base, operator.rounding(eps), nothing, nothing, operator.diagonal > 0)

    def without(self, vector: Floats, disjoint: bool) -> "Remainder":
        """What is left after one more component."""
        overlap = self.removed @ vector
        product = self.base.apply(vector[None])[0] - overlap @ self.removed
        variance = product @ vector
        scale = 1 / np.sqrt(variance) if variance > 0 else 0
        scores = np.vstack([self.scores, scale * (vector - overlap @ self.scores)])
        removed = np.vstack([self.removed, scale * product])
        free = self.free & (vector == 0) if disjoint else self.free
        return Remainder(self.base, self.rounding, scores, removed, free)

    def after(self, loadings: Floats, product: Floats, disjoint: bool) -> "Remainder":
        """What is left of the base after the rows of `loadings`, given `loadings @ S`."""
        mix = whitener(loadings @ product.T)
        free = self.free & ~loadings.any(axis=0) if disjoint else self.free
        return Remainder(self.base, self.rounding, mix @ loadings, mix @ product, free)

    @cached_property
    def left(self) -> Floats:
        """The variance that each feature has left."""
        return np.asarray(self.base.diagonal - np.einsum("ij,ij->j", self.removed, self.removed))

    def usable(self) -> Mask:
        """The features that the next component may use: none if only rounding is left.

        A feature has variance left if that exceeds its own rounding plus what it inherits from the
        scores. One with none left is still usable if its rounding is far below what others have.
        """
        left = self.left
        inherited = ((self.scores * self.rounding) @ self.scores.T) @ self.removed
        noise = self.rounding + np.einsum("ij,ij->j", inherited, self.removed)
        real = self.free & (left > noise)
        return np.asarray(real | (self.free & (noise < 1e-2 * left.max(where=real, initial=0))))

    def operator(self, usable: Mask) -> Operator:
        """The remainder over the `usable` features, and zero elsewhere."""
        operator = Updated(self.base, self.removed, -1, usable)
        small = operator.size <= tuning.SMALL
        return operator.restrict(np.arange(operator.size)) if small else operator

    def exhausted(self, wanted: int, disjoint: bool) -> InputError:
        """The error for asking `wanted` components when nothing usable is left."""
        found = len(self.removed)
        if not (disjoint and found):
            return too_few_directions(found, wanted)
        return InputError(
            f"{wanted} disjoint components were asked for, but after {found} no unused feature "
            f"has variance left. Set n_components to {found} or fewer, ask for sparser "
            "components, or turn disjoint off."
        )


def too_few_directions(found: int, wanted: int) -> InputError:
    """The error for asking `wanted` components of data with `found` directions."""
    if found == 0:
        return InputError(
            "Every feature is constant or has weight 0, so the data has 0 directions of "
            "variance. Check the variable, the features and the weights."
        )
    return InputError(
        f"{wanted} components were asked for, but the data has only {found} "
        f"direction{'s' * (found > 1)} of variance above rounding. "
        f"Set n_components to {found} or fewer."
    )
