"""Opens CSV and TSV files as one table, which is parsed once however many passes follow."""

import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from dask_spca._util.extras import require
from dask_spca._util.machine import machine_memory
from dask_spca._util.text import listing
from dask_spca.inputs.columns import DATES, Columns, ColumnType
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.delimited.batches import COLUMN_BYTES, Wish
from dask_spca.inputs.delimited.layout import Layout
from dask_spca.inputs.delimited.parsing import Parsed
from dask_spca.inputs.delimited.text_file import TextFile, connection
from dask_spca.inputs.text_labels import for_each_row, partitions, varying
from dask_spca.options import ReadOptions
from dask_spca.table.stamps import file_stamp

_TYPES: dict[str, ColumnType] = {"number": np.dtype(float), "truth": np.dtype(float), "date": DATES}
# A fit is often followed by the scores of the same files.
_latest: dict[str, Parsed] = {}


def from_csv(places: Sequence[Path | str], options: ReadOptions, wanted: Wanted) -> Contents:
    """Files may give their columns in any order, and each has its own dialect."""
    require("pyarrow", "csv", "Reading CSV")
    with connection():
        return _opened(places, options, wanted)


def _opened(places: Sequence[Path | str], options: ReadOptions, wanted: Wanted) -> Contents:
    files = [
        TextFile(place, options.csv_options or {}, options.storage_options) for place in places
    ]
    stamps = list(map(_stamp, files))
    with tempfile.TemporaryDirectory() as folder:
        layouts = [Layout.of(file, Path(folder)) for file in files]
    first = max(layouts, key=lambda layout: layout.has_rows)
    keys = partitions([file.name for file in files])
    named = _named(first)
    columns = Columns.chosen(
        pd.Index([first.names[i] for i in named]),
        [_TYPES.get(first.kinds[i]) for i in named],
        replace(wanted, mentioned=[*wanted.mentioned, *varying(keys), *first.index]),
        options.features,
        keys,
    )
    if not columns.positions:
        raise first.file.error("has no column of numbers to analyse. Check it, and exclude.")
    limit = getattr(options, "memory_bytes", None) or machine_memory() // 2
    if (needed := COLUMN_BYTES * len(first.names)) > limit:
        raise first.file.error(
            f"has {len(first.names):,} columns, and parsing those takes {format_bytes(needed)}. "
            "Raise memory_limit, or save the table as zarr, .npy or .h5ad."
        )
    wishes = [_wish(layout, first, columns, limit) for layout in layouts]
    if (parsed := _latest.get(key := repr((stamps, wishes)))) is None:
        _latest.clear()
        parsed = Parsed(wishes, wishes[layouts.index(first)], columns.look_at)
        for file, stamp in zip(files, stamps, strict=True):
            if isinstance(file.place, Path) and _stamp(file) != stamp:
                raise file.error("changed while it was read. Run again once it is whole.")
        _latest[key] = parsed
    keys = {key: keys[key] for key in keys if key not in (*first.names, *wanted.exclude)}

    @cache
    def rows() -> tuple[None, dict[str, Any]]:
        return None, parsed.labels() | for_each_row(keys, parsed.lengths)

    found = columns.contents(parsed.spill.storage(), rows)
    return replace(found, files=tuple(place for place in places if isinstance(place, Path)))


def _stamp(file: TextFile) -> str:
    """A remote file counts as new each time."""
    return file_stamp(file.place) if isinstance(file.place, Path) else uuid.uuid4().hex


def _named(layout: Layout) -> list[int]:
    """The columns, other than those that a trailing separator makes."""
    return [i for i, kind in enumerate(layout.kinds) if kind != "nothing"]


def _wish(layout: Layout, first: Layout, columns: Columns, memory_limit: int) -> Wish:
    positions = _named(layout)
    ours, theirs = (pd.Index([each.names[i] for i in _named(each)]) for each in (layout, first))
    if not ours.equals(theirs):
        if len(
            odd := ours.symmetric_difference(theirs, sort=False)
            .append(ours[ours.duplicated()])
            .append(theirs[theirs.duplicated()])
        ):
            raise layout.file.error(
                f"and {first.file.name} differ in the column(s) {listing(odd)}. Give all files the "
                "same columns, each with a name of its own."
            )
        positions = [positions[i] for i in ours.get_indexer(theirs)]
    labels = {name: positions[i] for name, i in columns.labelling.items()}
    return Wish(layout, [positions[i] for i in columns.positions], labels, memory_limit)
