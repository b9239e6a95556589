"""Sparse components of a covariance operator, in memory. The solver never reads data."""

from dask_spca.solver.components import Components, solve, solve_path
from dask_spca.solver.eigen import leading_eigenvalues
from dask_spca.solver.nystrom import extend_model
from dask_spca.solver.operators import Dense, Factored, Operator, plus_outer
from dask_spca.solver.reduced import Passes, Reduced, solve_reduced
from dask_spca.solver.variance import Explained, explain

__all__ = [
    "Components",
    "Dense",
    "Explained",
    "Factored",
    "Operator",
    "Passes",
    "Reduced",
    "explain",
    "extend_model",
    "leading_eigenvalues",
    "plus_outer",
    "solve",
    "solve_path",
    "solve_reduced",
]
