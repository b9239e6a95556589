"""Refuses a column that numbers the rows, since its huge variance would make it component 1."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca.errors import InputError

FIRST_ROWS = 1000  # that are looked at
FEWEST_ROWS = 10  # in fewer, a measurement may rise evenly by chance
_NAME_OF_A_KEY = re.compile(
    r"(?i:(^|[\W_])(id|index|key|no|nr|number|row|date|time|timestamp|year|month)$)|[a-z]I[dD]$"
)


def require_no_counter(names: Sequence[Any], first_rows: Array) -> None:
    """Whole numbers that run one way: evenly, mostly by one, or under a name such as `id`."""
    if len(first_rows) < FEWEST_ROWS:
        return
    with np.errstate(invalid="ignore"):
        start = np.diff(first_rows[:FEWEST_ROWS].astype(float), axis=0)
        for column in np.flatnonzero((start >= 1).all(axis=0) | (start <= -1).all(axis=0)).tolist():
            values = first_rows[:, column].astype(float)
            values = values[~np.isnan(values)]
            steps, name = np.diff(values) * np.sign(start[0, column]), names[column]
            # The count may start again, as it does for each firm of a panel or in each file.
            if (values % 1 == 0).all() and (
                (steps == 1).mean() > 0.5
                or (steps == steps[0]).all()
                or ((steps > 0).all() and _NAME_OF_A_KEY.search(str(name)))
            ):
                raise InputError(
                    f"The column {name!r} only counts the rows ({values[0]:.0f}, {values[1]:.0f}, "
                    f"{values[2]:.0f}, ...), and would swamp the components. Name it in "
                    "sample_labels to keep it as a label, or in exclude to drop it. If it is a "
                    "measurement, list the columns to use in features."
                )
