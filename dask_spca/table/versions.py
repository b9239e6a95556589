"""Tells whether a table's first samples still have the values that they had."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dask_spca._util.arrays import Array, Matrix
from dask_spca._util.packing import digest
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.table.grid import Box, box_shape
from dask_spca.table.storage import is_sparse
from dask_spca.table.table import Part, Table

logger = logging.getLogger("dask_spca")


_CELLS_AT_ONCE = 2**21
_CHEAP_BYTES, _CHEAP_SHARE = 2**27, 0.1  # either makes reading the rest once more affordable
_LONG_READ = 2**32  # bytes


@dataclass(frozen=True)
class Version:
    """Appending rewrites a store's last files. Their samples, the rest, are compared by value."""

    length: int  # along the leading sample dimension
    settled: int  # the rest starts here
    of_settled: str  # a digest of stamps
    of_rest: str | None  # the same, if the store has any
    values: str | None = None  # a digest of the rest, if it was read

    @classmethod
    def of(cls, table: Table, length: int | None = None) -> "Version":
        length = _length(table) if length is None else length
        stamps = [part.storage.stamps(part.sample_axes[0], length) for part in table.parts]
        rest = [one.of_rest for one in stamps]
        return cls(
            length,
            min(one.settled for one in stamps),
            digest([one.of_settled for one in stamps]),
            None if None in rest else digest(rest),
        )

    def with_values(self, table: Table) -> "Version":
        hashes = [_hash_of(part, self._rest(part)) for part in table.connect(1).parts]
        return replace(self, values=digest(hashes))

    def with_cheap_values(self, table: Table) -> "Version":
        share = 1 - self.settled / max(self.length, 1)
        cheap = share <= _CHEAP_SHARE or share * _bytes(table) <= _CHEAP_BYTES
        return self.with_values(table) if cheap else self

    def compare(self, table: Table) -> Literal["same", "written", "rest written"]:
        """Files that were written to may hold the same values; only reading them could tell."""
        now = Version.of(table, self.length)
        if now.of_settled != self.of_settled:
            return "written"
        if self.of_rest is not None and now.of_rest == self.of_rest:
            return "same"
        if self.values is None:
            return "rest written"
        return "same" if self.with_values(table).values == self.values else "written"

    def require_same(self, table: Table) -> None:
        if self.of_rest is None and self.values is None:  # a kind of store that has no stamps
            return
        if (change := self.compare(table)) == "rest written":
            raise _RestWritten
        if change == "written":
            raise InputError(
                "The data was rewritten while it was being read, so the result would mix two "
                "versions of it. Run again once its writer has finished; appending is harmless."
            )

    def _rest(self, part: Part) -> Box:
        box = [slice(0, size) for size in part.storage.grid.shape]
        box[part.sample_axes[0]] = slice(self.settled, self.length)
        return tuple(box)


class _RestWritten(Exception):
    """Stamps cannot tell an append from a revision, and the rest's values were not noted."""


def of_one_version[T](
    table: Table, read: Callable[[Version], T], durable: bool, version: Version | None = None
) -> T:
    """What `read` returns. It is given a version, and calls `require_same` after each pass."""
    version = version or Version.of(table)
    if version.values is None and durable and version.of_rest is None:
        version = version.with_values(table)  # a checkpoint has nothing else to go by
    elif version.values is None and (durable or _bytes(table) > _LONG_READ):
        version = version.with_cheap_values(table)  # it may spare a second run
    try:
        return read(version)
    except _RestWritten:
        logger.info("The last files of the data changed while it was read, so it is read again")
    return read(Version.of(table).with_values(table))


def _length(table: Table) -> int:
    first = table.parts[0]
    return first.storage.grid.shape[first.sample_axes[0]]


def _bytes(table: Table) -> float:
    return sum(math.prod(storage.grid.shape) * storage.cell_bytes for storage in table.storages)


def _hash_of(part: Part, box: Box) -> int:
    storage, scratch = part.storage, Scratch()
    cells = int(_CELLS_AT_ONCE / max(storage.density or 1, 1e-9))
    pieces = storage.grid.divide(box, cells)
    return sum(_hash(storage.read(piece, scratch), piece) for piece in pieces) % 2**64


def _hash(values: Matrix, box: Box) -> int:
    """A sum over cells, so that it does not depend on how a growing array is cut into boxes."""
    keys = [
        _scrambled(np.arange(span.start, span.stop, dtype=np.uint64) * 64 + axis + 1) | 1
        for axis, span in enumerate(box)
    ]
    if is_sparse(values):
        entries = values.tocoo()
        return int(_bits(entries.data) @ (keys[0][entries.row] * keys[1][entries.col]))
    total = _bits(np.ma.getdata(values)).reshape(box_shape(box))
    for key in reversed(keys):
        total = total @ key
    return int(total)


def _bits(values: Array) -> Array:
    return _scrambled(values.astype(np.float64).view(np.uint64))


def _scrambled(numbers: Array) -> Array:
    """In place, so that every bit bears on the low ones, which sums and products keep."""
    numbers ^= numbers >> 32
    numbers *= 0x9E3779B97F4A7C15
    numbers ^= numbers >> 29
    return numbers
