"""Finds what a column of labels should not hold: a total, or dates that can be read two ways."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dask_spca.inputs.delimited.layout import MISSING
from dask_spca.inputs.delimited.text_file import TextFile, option
from dask_spca.inputs.text_labels import as_dates, date_formats, iso_dates

_SUMMARY = re.compile(r"(?i)((grand|sub) ?)?totals?:?|sum|mean|average")


class DateColumn:
    """Keeps the formats that fit every date so far. A late 13/01 settles an early 01/02."""

    def __init__(self, name: str, given: str | None) -> None:
        self._name = name
        self._formats = [given] if given else None
        self._doubt: tuple[TextFile, str] | None = None

    def check(self, column: Any, file: TextFile, rows_before: int, required: bool) -> None:
        """`column` is Arrow's. Blanks may stand in it unless a date is `required`."""
        if self._formats in (None, ["ISO8601"]) and iso_dates(column) is not None:
            self._formats = ["ISO8601"]
            return
        texts = column.to_pandas()
        written = texts if required else texts[~texts.isin(MISSING)]
        if not len(written := written.drop_duplicates()):
            return
        formats = self._formats or date_formats(written.iloc[0]) or ["ISO8601"]
        readings = {form: as_dates(written, form) for form in formats}
        self._formats = [form for form, dates in readings.items() if dates.notna().all()]
        if not self._formats:
            row = max(dates.isna().idxmax() for dates in readings.values())
            raise file.error(
                f"has {texts[row]!r} in row {rows_before + row + 1:,} of its data, where the "
                f"column {self._name!r} needs a date like its others. Delete a row of totals or "
                "notes, write all dates alike, or name the column in exclude."
            )
        first, *others = (readings[form] for form in self._formats)
        for differs in (other != first for other in others):
            if differs.any():
                self._doubt = self._doubt or (file, written[differs.idxmax()])

    def require_one_reading(self) -> None:
        if self._doubt and self._formats and len(self._formats) > 1:
            file, text = self._doubt
            raise file.error(
                f"has dates such as {text!r} in the column {self._name!r}, which can be read in "
                f"more than one way. Set {option('date_format', self._formats[0])}, or "
                f"{' or '.join(map(repr, self._formats[1:]))}."
            )

    def values(self, column: Any) -> pd.Series:
        (form, *_) = self._formats or ["ISO8601"]
        dates = iso_dates(column) if form == "ISO8601" else None
        return as_dates(column.to_pandas(), form) if dates is None else dates.to_pandas()


def require_no_total(last_row: Mapping[str, str], file: TextFile, number: int) -> None:
    for name, text in last_row.items():
        if _SUMMARY.fullmatch(text):
            raise file.error(
                f"has {text!r} in the column {name!r} of its last row, {number:,}, which would "
                "count as a sample. Delete that row, or label it otherwise if it is one."
            )
