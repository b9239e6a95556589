"""Per-feature counts and means, and how they merge."""

from dataclasses import dataclass, field, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.reductions.covariates import CovariateSums


@dataclass(frozen=True)
class Means:
    """Each mean is `origin + offset`: a value from the data plus a small correction.

    Kept apart, they give differences between means to full precision however large the means
    are, and exactly zero for a constant feature.
    """

    n_samples: int  # rows with at least one value
    count: Index
    origin: Floats
    offset: Floats
    covariates: CovariateSums = field(default_factory=CovariateSums)

    @classmethod
    def empty(cls, n_features: int) -> "Means":
        return cls(0, np.zeros(n_features, np.intp), np.zeros(n_features), np.zeros(n_features))

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def gappy(self) -> Mask:
        return (self.count > 0) & (self.count < self.n_samples)

    def in_use(self, missing: str) -> Index:
        seen = self.count > 0
        return np.flatnonzero(seen if missing == "mean" else seen & ~self.gappy)

    def above(self, other: "Means") -> Floats:
        """These means less the other's; zero for features without values here."""
        difference = (self.origin - other.origin) + (self.offset - other.offset)
        return np.where(self.count > 0, difference, 0.0)

    def merge(self, other: "Means") -> "Means":
        seen = self.count > 0
        count = self.count + other.count
        above = other.above(self)
        step = above * (other.count / np.maximum(count, 1))
        return Means(
            self.n_samples + other.n_samples,
            count,
            np.where(seen, self.origin, other.origin),
            np.where(seen, self.offset + step, other.offset),
            self.covariates.merge(other.covariates, (self.n_samples, other.n_samples), above),
        )

    def unpacked(self, scale: Floats, offset: Floats) -> "Means":
        origin, covariates = self.origin * scale + offset, self.covariates.scaled(scale)
        return Means(self.n_samples, self.count, origin, self.offset * scale, covariates)

    def placed(self, positions: Index, n_features: int) -> "Means":
        """The same means, with feature i moved to `positions[i]` among `n_features`."""
        new = Means.empty(n_features)
        new.count[positions], new.origin[positions] = self.count, self.origin
        new.offset[positions] = self.offset
        covariates = self.covariates.placed(positions, n_features)
        return replace(new, n_samples=self.n_samples, covariates=covariates)
