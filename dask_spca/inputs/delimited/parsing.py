"""Parses files once, into temporary files of numbers and of labels."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Array
from dask_spca.inputs.delimited.batches import Batch, Untidy, Wish, of_pieces, of_whole
from dask_spca.inputs.delimited.label_checks import DateColumn, require_no_total
from dask_spca.inputs.delimited.layout import Layout
from dask_spca.inputs.text_labels import as_numbers
from dask_spca.table.spilled import Spill


class Parsed:
    """The rows of some files. Nothing of them is in memory."""

    def __init__(self, wishes: Sequence[Wish], first: Wish, look: Callable[[Array], None]) -> None:
        """`first` tells which labels are dates. `look` may refuse the first rows, to save time."""
        self.spill, self._look = Spill(len(first.features)), look
        self.lengths: list[int] = []
        self._dates = {
            name: DateColumn(name, first.layout.file.options.get("date_format"))
            for name, position in first.labels.items()
            if first.layout.kinds[position] == "date"
        }
        self._names = list(first.labels)
        for wish in wishes:
            self.lengths.append(self._add(wish))
        for column in self._dates.values():
            column.require_one_reading()

    def labels(self) -> dict[str, pd.Series]:
        import pyarrow

        files = map(self._labels_file, range(len(self.lengths)))
        table = pyarrow.concat_tables(
            pyarrow.ipc.open_stream(file.read_bytes()).read_all() for file in files
        )
        return {
            name: self._dates[name].values(texts)
            if name in self._dates
            else as_numbers(texts.to_pandas())
            for name, texts in zip(self._names, table.columns, strict=True)
        }

    def _labels_file(self, number: int) -> Path:
        return self.spill.folder / f"labels-{number}"

    def _add(self, wish: Wish) -> int:
        start = self.spill.n_rows
        try:
            self._keep(wish, of_whole(wish))
        except Untidy:
            self.spill.cut(start)
            self._keep(wish, of_pieces(wish, self.spill.folder / "piece"))
        return self.spill.n_rows - start

    def _keep(self, wish: Wish, batches: Iterator[Batch]) -> None:
        import pyarrow

        layout, start, last = wish.layout, self.spill.n_rows, {}
        schema = pyarrow.schema([(name, pyarrow.string()) for name in wish.labels])
        with pyarrow.ipc.new_stream(str(self._labels_file(len(self.lengths))), schema) as labels:
            for values, texts in (_samples(batch, layout) for batch in batches):
                if not len(values):
                    continue
                if not self.spill.n_rows:
                    self._look(values)
                for order, (name, dates) in enumerate(self._dates.items()):
                    column = texts[wish.labels[name]]
                    dates.check(column, layout.file, self.spill.n_rows - start, order == 0)
                columns = [texts[i] for i in wish.labels.values()]
                labels.write_batch(pyarrow.record_batch(columns, schema=schema))
                self.spill.append(values)
                last = {str(layout.names[i]): column[-1].as_py() for i, column in texts.items()}
        require_no_total(last, layout.file, self.spill.n_rows - start)


def _samples(batch: Batch, layout: Layout) -> Batch:
    """Without blank rows, and without the empty columns that trailing separators make."""
    import pyarrow.compute as pc

    values, texts = batch
    for position in [i for i in texts if layout.kinds[i] == "nothing"]:
        if stray := max(texts.pop(position).unique().to_pylist()):
            raise layout.file.error(
                f"has {stray!r} in column {position + 1}, which has no name. Give it a name, or "
                "delete that value."
            )
    # Without labels, only its place tells a row, so there a row of gaps keeps it.
    if not texts or not (blank := np.isnan(values[:, 0])).any():
        return values, texts
    blank &= np.isnan(values).all(axis=1)
    for column in texts.values():
        blank &= pc.equal(column, "").to_numpy(zero_copy_only=False)
    return values[~blank], {i: column.filter(~blank) for i, column in texts.items()}
