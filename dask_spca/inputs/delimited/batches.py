"""Has DuckDB parse a file's rows, a batch at a time, and words its errors for our users."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca.errors import InputError
from dask_spca.inputs.delimited.layout import MISSING, Layout
from dask_spca.inputs.delimited.text_file import THREADS, call, connection, option

type Batch = tuple[Array, dict[int, Any]]  # the features' values, and Arrow's texts by position

COLUMN_BYTES = 40_000  # that parsing holds for each column, however few the rows
_WHOLE_COLUMN_BYTES = 100_000 * THREADS  # the same, for thousands of rows on each thread
_BATCH_CELLS = 2**20
# DuckDB would move a plain cast into its parser, which then refuses the word True.
_AS_NUMBER = "(CASE c{} WHEN true THEN 1 WHEN false THEN 0 END)::DOUBLE"
_LINE_BYTES = 2**18
_PIECE_CHARACTERS = 2**23, 2**26  # the least and the most

_NOT_A_NUMBER = re.compile(r'converting column "c(\d+)"\. Could not convert string "(.*)" to')
_UNEVEN = re.compile(r"Expected Number of Columns: (\d+) Found: (\d+)")


@dataclass(frozen=True)
class Wish:
    """The positions in a file of the features, and by name those of the labels."""

    layout: Layout
    features: list[int]
    labels: dict[str, int]
    memory_limit: int = field(repr=False)  # it does not change what is read

    @property
    def texts(self) -> list[int]:
        """The labels, and the other columns that could show a row to be no sample."""
        others = (i for i, kind in enumerate(self.layout.kinds) if kind not in ("number", "truth"))
        return sorted({*self.labels.values(), *others} - set(self.features))


class Untidy(Exception):
    """The file cannot be parsed where it lies, but its pieces may be."""


def of_whole(wish: Wish) -> Iterator[Batch]:
    """The fast way."""
    layout = wish.layout
    if not layout.file.is_plain or 3 * _WHOLE_COLUMN_BYTES * len(layout.names) > wish.memory_limit:
        raise Untidy
    try:
        yield from _batches(wish, Path(layout.file.place), layout.skip, layout.longest_line)
    except _parsing_errors() as error:
        if _NOT_A_NUMBER.search(str(error)):
            raise _explained(layout, str(error), 0) from None
        raise Untidy from None


def of_pieces(wish: Wish, piece: Path) -> Iterator[Batch]:
    """Through a file that holds some rows at a time, as UTF-8 with one kind of line end."""
    for text, lines_before, longest_line in _pieces(wish.layout, wish.memory_limit):
        piece.write_bytes(text.encode())
        try:
            yield from _batches(wish, piece, 0, longest_line)
        except _parsing_errors() as error:
            raise _explained(wish.layout, str(error), lines_before) from None
        finally:
            piece.unlink()


def _parsing_errors() -> tuple[type[Exception], ...]:
    import duckdb
    import pyarrow

    return duckdb.Error, pyarrow.ArrowException, OSError  # Arrow hands on DuckDB's as its own


def _pieces(layout: Layout, memory_limit: int) -> Iterator[tuple[str, int, int]]:
    """Each ends outside quotes, and has nothing on the lines that are blank."""
    separator, width, before = layout.separator, len(layout.names), layout.skip
    size = max(int(np.clip(memory_limit // 40, *_PIECE_CHARACTERS)), width * COLUMN_BYTES // 16)
    blanks = f" \t\n{separator}"
    with layout.file.opened() as file:
        for _ in range(layout.skip):
            file.readline()
        while lines := file.readlines(size):
            text = "".join(
                line if line.lstrip(blanks) or line.count(separator) == width - 1 else "\n"
                for line in lines
            )
            count, quotes = len(lines), text.count('"')
            # A lone quote, as in 5" disk, opens nothing, so the search for its partner is short.
            while quotes % 2 and count < len(lines) + 1000 and (line := file.readline()):
                text, count, quotes = text + line, count + 1, quotes + line.count('"')
            longest = max(map(len, lines))
            del lines
            yield text, before, longest
            before += count


def _batches(wish: Wish, path: Path, skip: int, longest_line: int) -> Iterator[Batch]:
    layout, width, texts = wish.layout, len(wish.features), wish.texts
    types = dict.fromkeys(range(len(layout.names)), "VARCHAR")
    types |= {i: "BOOLEAN" if layout.kinds[i] == "truth" else "DOUBLE" for i in wish.features}
    # A thread's batch comes from four times this many bytes, and a batch of few rows is slow.
    ample = min(128 * longest_line, wish.memory_limit // (256 * THREADS))
    longest = max(_LINE_BYTES, 4 * longest_line, ample)

    def read(numbers: list[int], words: list[int], missing: list[str]) -> Iterator[Any]:
        source = call(
            "read_csv",
            path,
            auto_detect=False,
            header=False,
            hive_partitioning=False,
            compression="none",
            parallel=True,  # or else an unclosed quote silently ends the file
            skip=skip,
            columns={f"c{i}": types[i] if numbers else "VARCHAR" for i in types},
            delim=layout.separator,
            quote='"',
            escape='"',
            decimal_separator=layout.decimal,
            nullstr=[word for word in missing if layout.separator not in word],
            max_line_size=longest,
            buffer_size=16 * longest,
        )
        selected = [(_AS_NUMBER if types[i] == "BOOLEAN" else "c{}").format(i) for i in numbers]
        selected += [f"coalesce(trim(c{i}), '')" for i in words]
        with connection() as database:
            rows = database.sql(f"SELECT {', '.join(selected)} FROM {source}")
            yield from rows.to_arrow_reader(max(128, _BATCH_CELLS // len(types)))

    # NA is a gap among numbers but Namibia among labels, and DuckDB has one rule for all columns.
    # So labels that come out empty are looked up again.
    names = [i for i in wish.labels.values() if layout.kinds[i] == "text"]
    as_written, start = _Slicer(read([], names, [""])), 0
    missing = [*MISSING, *layout.file.options.get("missing", [])]
    for batch in read(wish.features, texts, missing + [f" {word}" for word in missing]):
        found = {position: batch[width + i] for i, position in enumerate(texts)}
        if any(found[i].index("").as_py() >= 0 for i in names):
            found |= zip(names, as_written.rows(start, start + len(batch)), strict=True)
        yield batch.select(range(width)).to_tensor(null_to_nan=True).to_numpy(), found
        start += len(batch)


class _Slicer:
    """Rows by their numbers, in rising order, from batches that are read only as far as needed."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches, self._batch, self._stop = batches, list[Any](), 0

    def rows(self, start: int, stop: int) -> list[Any]:
        import pyarrow

        parts = []
        while start < stop:
            while self._stop <= start:
                self._batch = next(self._batches)
                self._stop += len(self._batch)
            first = self._stop - len(self._batch)
            parts.append(self._batch[start - first : stop - first])
            start += len(parts[-1])
        return [column.combine_chunks() for column in pyarrow.Table.from_batches(parts).columns]


def _explained(layout: Layout, message: str, lines_before: int) -> InputError:
    """DuckDB's own remedies are options that users cannot set here, or that drop rows."""
    line = (
        lines_before + int(found[1]) if (found := re.search(r"on Line: (\d+)", message)) else None
    )
    if found := _NOT_A_NUMBER.search(message):
        text = (
            f"the column {layout.names[int(found[1])]!r} holds {found[2]!r}, which is not a plain "
            f"number with the decimal mark {layout.decimal!r}. Delete a row of units or a second "
            "header, and save numbers without units or separators of thousands. If it marks a gap, "
            f"set {option('missing', found[2])}. If the column is no feature, name it in exclude "
            "or sample_labels."
        )
        if line and line <= layout.skip + 10:
            text += f" If this line is the header, set {option('skip', line - 1)}."
    elif found := _UNEVEN.search(message):
        text = (
            f"the row has {'more' if int(found[2]) > int(found[1]) else 'fewer'} values than the "
            f"{found[1]} of the others. Complete or delete it, and quote text that holds "
            f"{layout.separator!r}."
        )
    else:
        causes = [
            s for s in message.partition("Possible")[0].splitlines() if s and "Line:" not in s
        ]
        text = f"cannot be parsed ({' '.join(causes)[-300:]}). Check its quotes, or save it again."
    return layout.file.error(text, line)
