"""Stamps: what shows, without reading a file, that it has not been written to."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SECOND, _KERNEL_TICK = 10**9, 10**7  # nanoseconds


@dataclass(frozen=True)
class Stamps:
    """Digests of the stamps of the files that hold the first steps along an array's axis.

    Equal digests mean equal values. Other digests may still stand for equal values, as in a copy.
    """

    settled: int  # the steps in files that appending leaves alone
    of_settled: str
    of_rest: str | None  # None where nothing but reading can tell


NO_STAMPS = Stamps(0, "", None)


def file_stamp(path: Path | str) -> str:
    """The time of the last status change counts too, since no program can set that back."""
    stat = os.stat(path)  # noqa: PTH116 - spares a Path for each chunk
    # A second write within one tick of the file system's clock would leave the same times.
    tick = _KERNEL_TICK if stat.st_ctime_ns % _SECOND else 2 * _SECOND
    if 0 < (left := stat.st_ctime_ns + tick - time.time_ns()) <= tick:
        time.sleep(left / _SECOND)
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def stamps_of_files(paths: Iterable[Path | str], length: int) -> Stamps:
    """For files that are only ever replaced whole."""
    return Stamps(length, digest_of_files(paths), "")


def digest_of_files(paths: Iterable[Path | str]) -> str:
    """Their order counts. One that is gone has a stamp too, since it may still be open."""
    found = (file_stamp(path) if path.exists() else "gone" for path in map(Path, paths))
    return hex(sum(hashed(str(number), stamp) for number, stamp in enumerate(found)))


def as_rest(stamps: Iterable[Stamps]) -> str | None:
    """One digest for arrays of which nothing counts as settled."""
    found = [(one.of_settled, one.of_rest) for one in stamps]
    return None if any(rest is None for _, rest in found) else hex(hashed("", repr(found)))


def stamps_under(
    folder: Path | str, levels: int, tail: str, prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Each file's key and stamp. Hidden files and unfinished writes come and go, and are left out.

    A folder so many `levels` down can hold only the file `tail`, so it is not listed.
    """
    with os.scandir(folder) as entries:
        for entry in entries:
            key = prefix + entry.name
            if entry.is_dir() and levels == 1:
                with suppress(FileNotFoundError):
                    yield key + tail, file_stamp(entry.path + tail)
            elif entry.is_dir():
                yield from stamps_under(entry.path, levels - 1, tail, f"{key}/")
            elif not entry.name.startswith(".") and not entry.name.endswith(".partial"):
                yield key, file_stamp(entry.path)


def hashed(key: str, stamp: str) -> int:
    """Sums of these are a digest that needs the files neither in order nor in memory."""
    return int.from_bytes(hashlib.blake2b(f"{key} {stamp}".encode(), digest_size=16).digest())
