"""The kinds of array that the layers hand to each other, and small helpers for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Index = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# A NumPy matrix or a SciPy CSR array, samples by features.
type Matrix = Any

GOLDEN = (5**0.5 - 1) / 2


def is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def read_only(values: Any) -> Any:
    view = values.view()
    view.flags.writeable = False
    return view


def even_step(length: int, most: int) -> int:
    """The shortest step that covers a length in as few steps as `most` would."""
    return -(-length // -(-length // most))


def scattered(count: int, length: int) -> Index:
    """Positions spread over a length, so irregularly that no season or other period lines up."""
    return (np.arange(count) * GOLDEN % 1 * length).astype(np.intp)
