"""Sparse components of a covariance operator, in memory. The solver never reads data."""

from dask_spca.solver.eigen import leading_eigenvalues, orthonormal
from dask_spca.solver.fits import solve, solve_beside_pca, solve_path
from dask_spca.solver.lowrank.model import extend_model
from dask_spca.solver.lowrank.rounds import solve_reduced
from dask_spca.solver.objective import Components
from dask_spca.solver.operators import Dense, Factored, Operator, plus_outer
from dask_spca.solver.variance import explain

__all__ = [
    "Components",
    "Dense",
    "Factored",
    "Operator",
    "explain",
    "extend_model",
    "leading_eigenvalues",
    "orthonormal",
    "plus_outer",
    "solve",
    "solve_beside_pca",
    "solve_path",
    "solve_reduced",
]
