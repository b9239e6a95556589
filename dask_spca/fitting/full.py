"""The pass that builds the full covariance."""

from functools import partial
from typing import Any

import numpy as np

from dask_spca.passes.running.run import Blocks, Runner
from dask_spca.reductions import Missing, Moments, fold_moments, merge_moments


def read_moments(runner: Runner, missing: Missing) -> Moments:
    """The moments of a table's columns, in the data's real units."""
    table = runner.table
    fold = partial(_fold, n_features=table.n_columns, dtype=table.dtype, missing=missing)
    moments: Moments = runner.run(fold, partial(merge_moments, missing=missing))
    return moments.unpacked(*table.packing())


def _fold(blocks: Blocks, n_features: int, dtype: np.dtype[Any], missing: Missing) -> Moments:
    return fold_moments((block for _, block in blocks), n_features, dtype, missing)
