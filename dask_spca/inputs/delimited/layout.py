"""What a file's first lines say: where its header is, and what each column holds.

DuckDB finds the separator. Its other guesses would drop rows or swap days and months unasked.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from dask_spca.inputs.delimited.text_file import TextFile, call, connection, option
from dask_spca.inputs.text_labels import date_formats

type Kind = Literal["number", "truth", "date", "text", "nothing"]
type Row = list[str]

MISSING = ["", " ", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"]
_HEAD_LINES, _HEAD_CHARACTERS = (12, 200), 2**17  # the least and most lines, and their length
_MANY_COLUMNS = 8  # which data would hardly put in order by chance

# Also as a spreadsheet shows them, so that those are refused as numbers and not taken for labels.
_NUMBER = re.compile(
    r"(?i)[-+\u2212(]*[$€£]?\s?[-\u2212]?([.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?|inf(inity)?|nan)\s?[%$€£)-]?"
)
_CODE = re.compile(r"0\d+")  # such as 007


@dataclass(frozen=True)
class Layout:
    file: TextFile
    separator: str
    decimal: str
    skip: int  # the lines before the data
    names: Sequence[str | int]  # positions, where there is no header
    kinds: Sequence[Kind]
    index: list[str]  # a first column without a name, as pandas and R write the rows' labels
    longest_line: int
    has_rows: bool

    @classmethod
    def of(cls, file: TextFile, folder: Path) -> "Layout":
        start, lines, whole = _head(file)
        separator = file.options.get("separator") or _separator(lines, folder)
        reader = csv.reader(lines, delimiter=separator)
        rows = [([cell.strip() for cell in row], start + reader.line_num) for row in reader]
        rows = [(row, line) for row, line in (rows if whole else rows[:-1]) if any(row)]
        if len(rows) < 1:
            raise file.error("holds no table. Check the file.")
        widths = Counter(len(row) for row, _ in rows[1:] or rows)
        width = max(widths, key=lambda size: (widths[size], size))
        if width == 1 and " " in rows[-1][0][0]:
            raise file.error(
                f"has one column. If spaces part several, set {option('separator', ' ')}."
            )
        body = [row for row, _ in rows if len(row) == width]
        filled = max(map(_filled, body[len(body) // 2 :]))
        while "skip" not in file.options and len(rows) > 1 and _is_title(rows[0][0], filled):
            start = rows.pop(0)[1]
        (first, line), body = rows[0], [row for row, _ in rows[1:] if len(row) == width]
        missing = {*MISSING, *file.options.get("missing", [])}
        cells = [[row[i] for row in body if row[i] not in missing] for i in range(width)]
        if "header" in file.options:
            has_header = file.options["header"]
        elif (has_header := _is_header(first, body, cells)) is None:
            raise file.error(
                "these numbers could be the columns' names or the first sample. Set "
                f"{option('header', True)} for names, or False for a sample.",
                line,
            )
        if has_header:
            names, start = _names(file, first, cells, line), line
        else:
            names = list(range(width))
            cells = [seen + [c] * (c not in MISSING) for seen, c in zip(cells, first, strict=False)]
        kinds = [
            _kind(seen) if name != "" or 2 * len(seen) > len(body) else "nothing"
            for name, seen in zip(names, cells, strict=False)
        ]
        index = []
        if names[0] == "" and kinds[0] != "nothing":
            index = ["index" if "sample" in names else "sample"]
            names[0] = index[0]
        numbers = [
            c for kind, seen in zip(kinds, cells, strict=True) if kind == "number" for c in seen
        ]
        return cls(
            file,
            separator,
            file.options.get("decimal") or _decimal(file, numbers, separator),
            start,
            [f"column_{i + 1}" if name == "" else name for i, name in enumerate(names)],
            kinds,
            index,
            max(map(len, lines)),
            len(rows) > has_header,
        )


def _head(file: TextFile) -> tuple[int, list[str], bool]:
    """The number of lines skipped, the next ones, and whether those are all."""
    skip, lines, length = file.options.get("skip", 0), list[str](), 0
    with file.opened() as text:
        for number, line in enumerate(text):
            if "\0" in line:
                raise UnicodeError
            if number >= skip:
                lines.append(line)
                length += len(line)
            enough = length > _HEAD_CHARACTERS or len(lines) >= _HEAD_LINES[1]
            if enough and len(lines) >= _HEAD_LINES[0]:
                return skip, lines, False
    return skip, lines, True


def _separator(lines: list[str], folder: Path) -> str:
    """If no separator gives rows of one length, it is the one that does so after padding."""
    import duckdb

    (head := folder / "head").write_text("".join(filter(str.strip, lines)), encoding="utf-8")
    with connection() as database:
        for padded in (False, True):
            sniff = call(
                "sniff_csv",
                head,
                all_varchar=True,
                header=False,
                null_padding=padded,
                max_line_size=2**21 + head.stat().st_size,
            )
            try:
                ((found, width),) = database.sql(
                    f"SELECT Delimiter, len(Columns) FROM {sniff}"
                ).fetchall()
            except duckdb.InvalidInputException:
                continue
            if width > 1:
                return str(found)
    return ","


def _filled(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _is_title(row: Row, width: int) -> bool:
    """A header may lack one name, that of the rows' labels."""
    return _filled(row) < max(width - 1, min(width, 2)) and not any(map(_NUMBER.fullmatch, row))


def _is_header(first: Row, body: list[Row], cells: list[Row]) -> bool | None:
    """None where its numbers could be names, such as years, or data."""
    if len(first) != len(cells):
        return True
    numbers = []
    for position, (name, seen) in enumerate(zip(first, cells, strict=True)):
        kind = _kind(seen)
        if (
            name not in MISSING
            and kind != "text"
            and _kind([name]) != kind
            and not _CODE.fullmatch(name)
        ):
            return True
        numbers += [position] * (kind == "number" and name not in MISSING)
    if not numbers or first == list(map(str, range(len(first)))):  # as pandas names columns
        return True
    doubt = None if first[0] else True  # only a header leaves its corner empty
    try:
        top, below = ([float(row[i]) for i in numbers] for row in (first, body[0]))
    except (ValueError, IndexError):
        return doubt
    if _in_order(top):
        return True if len(top) >= _MANY_COLUMNS and not _in_order(below) else doubt
    return doubt if all(number.is_integer() for number in top) else False


def _in_order(numbers: list[float]) -> bool:
    return len({a < b for a, b in pairwise(numbers)}) < 2


def _names(file: TextFile, header: Row, cells: list[Row], line: int) -> list[str | int]:
    width = len(cells)
    if _filled(header) == width - 1 == len(header) and cells[-1]:
        header = ["", *header]
    if _filled(header) > width or any(cells[len(header) :]):
        raise file.error(
            f"the header has {_filled(header)} names, but the rows have {width} values. Check the "
            f"separator; if the table starts lower down, set {option('skip', line)} or more.",
            line,
        )
    return [header[0].removeprefix("# "), *header[1:width], *[""] * (width - len(header))]


def _kind(cells: Row) -> Kind:
    """By the majority, so that a stray word is reported and does not decide."""
    cells = cells[:: 1 + len(cells) // 50]
    if cells and all(cell.lower() in ("true", "false") for cell in cells):
        return "truth"
    # 31.01.2020 looks like a number too, so dates come first.
    some = cells[:: 1 + len(cells) // 7]
    if cells and 2 * sum(bool(date_formats(cell)) for cell in some) > len(some):
        return "date"
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return (
        "number" if 2 * numbers >= len(cells) and not any(map(_CODE.fullmatch, cells)) else "text"
    )


def _decimal(file: TextFile, numbers: Row, separator: str) -> str:
    """The decimal mark, unless every number that has it could be 1,234 for 1234."""
    marked = {mark: [number for number in numbers if mark in number] for mark in ".,"}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    thousands = re.compile(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+")
    in_doubt = marked[mark] and (mark == "," or separator == ";")
    if in_doubt and all(map(thousands.fullmatch, marked[mark])):
        raise file.error(
            f"has numbers such as {marked[mark][0]}, whose {mark!r} may mark decimals or "
            f"thousands. Set {option('decimal', mark)}, or save them without such marks."
        )
    return mark
