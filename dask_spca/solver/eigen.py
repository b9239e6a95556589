"""Leading eigenpairs of an operator, by block Lanczos unless the operator is small."""

from typing import NamedTuple

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver import tuning
from dask_spca.solver.operators import Factored, Operator, blocks, gram
from dask_spca.solver.selection import unit
from dask_spca.solver.settings import Status

_MAX_STEPS = 1000


class Eigenpairs(NamedTuple):
    """Eigenvalues from the largest down, and a unit row for each."""

    values: Floats
    vectors: Floats
    status: Status


def leading_eigenvalues(operator: Operator, k: int, eps: float) -> Floats:
    """The `k` largest eigenvalues, about as accurate as products of precision `eps` allow."""
    if isinstance(operator, Factored) and operator.factor.shape[1] <= tuning.MAX_GRAM:
        values = np.linalg.eigvalsh(operator.gram)[::-1]
    elif operator.size <= max(tuning.SMALL, 12 * k):
        values = np.linalg.eigvalsh(operator.submatrix(np.arange(operator.size)))[::-1]
    else:
        values = _many_eigenvalues(operator, k, tol=max(8 * eps, 1e-8))
    return np.pad(np.maximum(values[:k], 0), (0, max(0, k - len(values))))


def _many_eigenvalues(operator: Operator, k: int, tol: float) -> Floats:
    start: Floats = np.random.default_rng(0).standard_normal((max(k, 4), operator.size))
    width = max(tuning.LANCZOS_WIDTH, k // 4)
    if k > width and operator.stored:
        rough, vectors, _ = lanczos(operator.rough, start[:width], k, tol, _MAX_STEPS, floor=1e-10)
        # A block finds only as many copies of a repeated eigenvalue as it is wide.
        crowded = rough[width - 1 :] >= rough[: 1 - width] * (1 - 4 * np.sqrt(tol))
        if len(rough) == k and not crowded.any():
            if rough[-1] > tuning.ROUGH_RANGE * rough[0]:
                # The error of a Rayleigh quotient is the square of its vector's.
                return np.linalg.eigvalsh(vectors @ operator.apply(vectors).T)[::-1]
            start = vectors
    return lanczos(operator, start, k, tol, _MAX_STEPS).values


def leading_pairs(operator: Operator, start: Floats, tol: float, max_iter: int) -> Eigenpairs:
    """One eigenpair for each row of `start`, with eigenvalues accurate to about `tol`."""
    if operator.size > tuning.SMALL // 2:
        return lanczos(operator, start, len(start), tol, max_iter)
    values, vectors = descending_eigh(operator.submatrix(np.arange(operator.size)))
    return Eigenpairs(values[: len(start)], vectors[: len(start)], Status())


def descending_eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues from the largest down, and eigenvectors as rows, from the lower triangle."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], np.ascontiguousarray(vectors.T[::-1])


def lanczos(
    operator: Operator, start: Floats, k: int, tol: float, max_iter: int, floor: float = 1e-15
) -> Eigenpairs:
    """Grow a Krylov space from the rows of `start` until its best `k` pairs settle.

    An error below `floor` times the largest eigenvalue is always allowed.
    """
    width = max(len(start), k)
    capacity = max(4 * width, min(tuning.MAX_BASIS, tuning.MAX_BASIS_ENTRIES // operator.size))
    basis, projected = np.empty((capacity, operator.size)), np.zeros((capacity, capacity))
    block, used, next_check = _new_directions(unit(start), basis[:0]), 0, 1
    for n_iter in range(1, max_iter + 1):
        new = slice(used, used + len(block))
        basis[new], used = block, new.stop
        product = operator.apply(block)
        projected[new, :used] = product @ basis[:used].T
        residual = product - projected[new, :used] @ basis[:used]
        lengths = np.sqrt(np.vecdot(product, product))[:, None]
        block = _new_directions(residual / np.where(lengths > 0, lengths, 1), basis[:used])
        full = used + len(block) > capacity
        early = n_iter < next_check or used < k
        if early and n_iter < max_iter and len(block) and not full:
            continue
        next_check = n_iter + 1 + n_iter // 6
        values, mix = descending_eigh(projected[:used, :used])
        errors = np.vecdot(mix[:k, new] @ (residual @ residual.T), mix[:k, new])
        settled = not len(block) or _settled(values, errors, width, tol, floor)
        if settled or n_iter == max_iter:
            break
        if full:
            kept = capacity // 2
            basis[:kept], used = mix[:kept] @ basis[:used], kept
            projected[:kept, :kept] = np.diag(values[:kept])
    return Eigenpairs(values[:k], mix[:k] @ basis[:used], Status(n_iter, settled))


def _settled(
    values: Floats, squared_residuals: Floats, width: int, tol: float, floor: float
) -> bool:
    """An eigenvalue's error is its squared residual over its gap to those outside the block."""
    wanted = values[: len(squared_residuals)]
    allowed = np.maximum(tol * wanted, floor * values[0])
    gap = wanted - values[width] if len(values) > 2 * width else 0
    return bool((squared_residuals <= allowed * np.maximum(gap, allowed)).all())


def _new_directions(rows: Floats, basis: Floats) -> Floats:
    """An orthonormal basis of what `rows`, of length at most 1, add to the orthonormal `basis`."""
    # The first round may magnify rounding, and the second removes it.
    for negligible in (1e-28, 1e-4):
        rows = rows - (rows @ basis.T) @ basis
        rows = unit(rows[np.vecdot(rows, rows) > negligible])
        if len(rows) > 1:
            rows = whitening(rows @ rows.T, max(negligible, 1e-15)).T[::-1].copy() @ rows
    return rows


def orthonormal(columns: Floats, most: int | None = None) -> Floats:
    """A basis of tall `columns`, or of their `most` strongest directions.

    It is made in place, which spares a QR's copies.
    """
    for _ in range(2):  # the second round repairs what the first lost to rounding
        mix = whitening(gram(columns), 1e-14, relative=True)
        mix = mix[:, -most:] if most else mix
        for rows in blocks(len(columns), 1, 1 << 12):
            columns[rows, : mix.shape[1]] = columns[rows] @ mix
        columns, stretch = columns[:, : mix.shape[1]], np.linalg.norm(mix, axis=0)
        if stretch.max(initial=0) < 1e3 * stretch.min(initial=np.inf):
            break
    return columns


def whitening(products: Floats, floor: float, relative: bool = False) -> Floats:
    """The mixtures, as columns, that make vectors with these inner products orthonormal.

    The weakest comes first. Those whose squared length is at most `floor` are left out.
    """
    squares, mix = np.linalg.eigh(products)
    real = squares > floor * (squares.max(initial=0) if relative else 1)
    return np.asarray(mix[:, real] / np.sqrt(squares[real]))
