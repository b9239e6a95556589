"""`log1p`, which NumPy has in vector instructions only for processors with AVX-512."""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info

from dask_spca._util.arrays import Floats

_CACHED_CELLS = 2**15


def log1p(values: Floats, out: Floats) -> Floats:
    """Without them, log(1 + x) plus what that sum rounds away is three times as quick."""
    if not (values.dtype == np.float32 and _only_log_is_quick()):
        return np.log1p(values, out=out)
    flags: Any = ("external_loop", "buffered", "zerosize_ok")
    uses: Any = (["readonly"], ["writeonly"])
    with (
        np.nditer((values, out), flags, uses, buffersize=_CACHED_CELLS) as runs,
        np.errstate(invalid="ignore"),
    ):
        for run, target in runs:
            total = run + 1
            lost = run - (total - 1)
            lost /= total
            np.log(total, out=target)
            target += np.fmin(lost, 1, out=lost)  # it is NaN for an infinity, which must stay one
    return out


@cache
def _only_log_is_quick() -> bool:
    found = opt_func_info("^log(1p)?$", "float32")
    quick = {name for name in found if not found[name]["ff"]["current"].startswith("baseline")}
    return quick == {"log"}
