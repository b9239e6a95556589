"""Least squares on covariates, from sums that any first pass gathers beside its own.

With D the centred design and Z the centred data, the residual scatter is Z'Z - Z'D (D'D)^+ D'Z.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask, Matrix

_CACHED_CELLS = 2**16
_COLLINEAR = 1e-13  # of the largest eigenvalue; harmonics over one season reach down to 1e-10


@dataclass(frozen=True)
class Design:
    """Each row's covariates. A term with groups sets one of its covariates to 1, so a row is
    stored as a few positions and values however many groups there are.
    """

    positions: Index  # rows by entries
    values: Floats
    size: int

    def __getitem__(self, rows: Index | slice) -> "Design":
        return Design(self.positions[rows], self.values[rows], self.size)

    def __len__(self) -> int:
        return len(self.values)

    def dense(self) -> Floats:
        matrix = np.zeros((len(self), self.size))
        np.put_along_axis(matrix, self.positions, self.values, axis=1)
        return matrix

    def sparse(self) -> Matrix:
        from scipy.sparse import csr_array

        pointers = np.arange(len(self) + 1, dtype=np.int32) * self.values.shape[1]
        arrays = self.values.ravel(), self.positions.astype(np.int32).ravel(), pointers
        return csr_array(arrays, shape=(len(self), self.size))

    def times(self, matrix: Floats) -> Floats:
        entries = zip(self.positions.T, self.values.T, strict=True)
        return np.asarray(sum(matrix[at] * values[:, None] for at, values in entries))

    @property
    def _in_one_place(self) -> Mask:
        """The entries that are one covariate in every row."""
        return np.asarray((self.positions == self.positions[0]).all(axis=0))

    def with_intercept(self) -> "Design":
        """Which comes last. Numbers are centred, so that they are not nearly collinear with it."""
        values = self.values - self.values.mean(axis=0) * self._in_one_place
        beside = (0, 0), (0, 1)
        positions = np.pad(self.positions, beside, constant_values=self.size)
        return Design(positions, np.pad(values, beside, constant_values=1), self.size + 1)

    def shifted(self) -> tuple["Design", Floats]:
        """Numbers less their first value, so that a constant is exactly zero; and that shift."""
        first = self.values[0] * self._in_one_place
        origin = np.zeros(self.size)
        origin[self.positions[0]] = first
        return replace(self, values=self.values - first), origin


@dataclass(frozen=True)
class CovariateSums:
    """Empty without covariates, as in every file of format 1."""

    covariate_mean: Floats = field(default_factory=lambda: np.zeros(0))
    covariate_scatter: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # D'D
    covariate_cross: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # D'Z

    def __len__(self) -> int:
        return len(self.covariate_mean)

    @classmethod
    def of(cls, design: Design, values: Matrix | None = None) -> "CovariateSums":
        """In float64 throughout. `values` is sparse; without it there are no features."""
        design, origin = design.shifted()
        matrix = design.sparse()
        sums = np.asarray(matrix.sum(axis=0))
        scatter = (matrix.T @ matrix).toarray() - np.outer(sums, sums / len(design))
        cross = np.zeros((design.size, 0))
        if values is not None:
            cross = (matrix.T.tocsr() @ values).toarray()
            cross -= np.outer(sums / len(design), np.ones(len(design)) @ values)
        return cls(origin + sums / len(design), scatter, cross)

    def merge(
        self, other: "CovariateSums", counts: tuple[int, int], above: Floats
    ) -> "CovariateSums":
        """Of so many rows here and there. The other's features lie `above` these on average."""
        if not (self and other):
            return self or other
        share = counts[1] / sum(counts)
        step = other.covariate_mean - self.covariate_mean
        cross = np.outer(counts[0] * share * step, above)
        cross += self.covariate_cross
        cross += other.covariate_cross
        scatter = self.covariate_scatter + other.covariate_scatter
        scatter += counts[0] * share * np.outer(step, step)
        return CovariateSums(self.covariate_mean + share * step, scatter, cross)

    def scaled(self, scale: Floats) -> "CovariateSums":
        return replace(self, covariate_cross=self.covariate_cross * scale) if self else self

    def placed(self, positions: Index, n_features: int) -> "CovariateSums":
        """With feature i moved to `positions[i]` among `n_features`."""
        if not self or np.array_equal(positions, np.arange(n_features)):
            return self
        cross = np.zeros((len(self), n_features))
        cross[:, positions] = self.covariate_cross
        return replace(self, covariate_cross=cross)

    def widened(self, positions: Index, size: int) -> "CovariateSums":
        """With covariate i moved to `positions[i]` among `size`. The others were always zero."""
        if not self:
            return self
        moves = np.eye(size)[:, positions]
        return CovariateSums(
            moves @ self.covariate_mean,
            moves @ self.covariate_scatter @ moves.T,
            moves @ self.covariate_cross,
        )


def split(values: Floats, design: Design) -> tuple[Floats, Floats, CovariateSums]:
    """Take a dense piece's own fit out of it, in place: values = Q C + residuals.

    A seasonal cycle would otherwise drown the anomalies in float32 products. Returns the
    orthonormal Q, C in float64, and the sums.
    """
    design, origin = design.shifted()
    centred = design.dense()
    centred -= (mean := centred.mean(axis=0))
    scatter = centred.T @ centred
    varying = np.flatnonzero(scatter.diagonal())
    columns = [np.full(len(values), len(values) ** -0.5), centred[:, varying]]
    columns[1] /= np.sqrt(scatter.diagonal()[varying])
    basis, sizes, _ = np.linalg.svd(np.column_stack(columns), full_matrices=False)
    basis = basis[:, sizes > 1e-12]
    narrow = basis.astype(values.dtype)
    fitted = narrow.T @ values
    subtract_product(values, narrow, fitted)
    fitted = fitted.astype(float)
    return basis, fitted, CovariateSums(origin + mean, scatter, centred.T @ basis @ fitted)


def subtract_product(values: Floats, left: Floats, right: Floats) -> None:
    """`values -= left @ right`, in tiles that stay in cache."""
    if values.strides[0] < values.strides[1]:
        values, left, right = values.T, right.T, left.T
    width = min(values.shape[1], _CACHED_CELLS // 16) or 1
    for start in range(0, values.shape[1], width):
        part, span = values[:, start : start + width], right[:, start : start + width]
        for top in range(0, len(values), height := _CACHED_CELLS // width):
            part[top : top + height] -= left[top : top + height] @ span


@dataclass(frozen=True)
class Effects:
    """The fit. `(design - mean) @ whitener` is an orthonormal basis U of the design."""

    mean: Floats
    whitener: Floats
    explained: Floats  # U'Z, whose scatter is what the fit takes away

    @classmethod
    def of(cls, sums: CovariateSums, columns: Index | slice = slice(None)) -> "Effects":
        lengths = np.sqrt(sums.covariate_scatter.diagonal().clip(0))
        lengths[lengths == 0] = np.inf
        values, vectors = np.linalg.eigh(sums.covariate_scatter / np.outer(lengths, lengths))
        kept = values > _COLLINEAR * values.max(initial=0)
        whitener = vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None]
        return cls(sums.covariate_mean, whitener, whitener.T @ sums.covariate_cross[:, columns])

    @property
    def rank(self) -> int:
        return int(self.whitener.shape[1])

    @property
    def coefficients(self) -> Floats:
        return self.whitener @ self.explained

    def basis(self, design: Design) -> Floats:
        """These rows of U."""
        return design.times(self.whitener) - self.mean @ self.whitener

    def subtract(self, values: Floats, design: Design) -> None:
        subtract_product(values, self.basis(design).astype(values.dtype), self.explained)

    def residual_squares(self, squares: Floats, mean: Floats, count: int, eps: float) -> Floats:
        """What is left of each feature's squares; zero if that is only the values' rounding."""
        left = squares - np.einsum("ij,ij->j", self.explained, self.explained)
        rounding = count * (eps * mean) ** 2 + (64 * eps**2 + 1e-12) * squares
        return np.where(left <= rounding, 0.0, left)
