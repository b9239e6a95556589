"""Names for the kinds of array that the layers hand to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Index = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# A NumPy or CuPy matrix or a SciPy CSR array, samples by features.
type Matrix = Any


def is_sparse(values: Any) -> bool:
    # Duck typing spares dense work the import of scipy.sparse.
    return hasattr(values, "tocsr") and hasattr(values, "nnz")


def densely(values: Matrix) -> Array:
    dense: Array = values.toarray() if is_sparse(values) else values
    return dense


def is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"
