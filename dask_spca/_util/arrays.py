"""Names for the kinds of array that the layers hand to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Index = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# A NumPy matrix or a SciPy CSR array, samples by features.
type Matrix = Any


def is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def read_only(values: Any) -> Any:
    view = values.view()
    view.flags.writeable = False
    return view
