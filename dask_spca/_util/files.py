"""Writing outputs whole or not at all, and never over an input."""

import atexit
import errno
import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket

from dask_spca.errors import InputError


def as_place(data: Any) -> Path | str | None:
    """An absolute path, or a URL; None for an object."""
    if not isinstance(data, str | os.PathLike):
        return None
    text = os.fspath(data).removeprefix("file://").removeprefix("local://")
    return text if "://" in text else Path(text).expanduser().resolve()


def matching(pattern: Path) -> list[Path]:
    """What a pattern such as `sst_*.nc` stands for. Any other path stands for itself."""
    found = [] if pattern.exists() else glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    return sorted(map(Path, found)) or [pattern]


def existing(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    return path


def require_apart(output: Path, inputs: Iterable[Any]) -> None:
    """Refuse an output that is an input, lies inside one, or holds one."""
    target = output.resolve()
    for source in inputs:
        # A chained URL, such as simplecache::file://..., ends in what it reads.
        place = as_place(source.rpartition("::")[2] if isinstance(source, str) else source)
        paths = [path.resolve() for path in matching(place)] if isinstance(place, Path) else []
        if any(target.is_relative_to(path) or path.is_relative_to(target) for path in paths):
            raise InputError(
                f"{output} overlaps the input {source}, which is never written to. Choose "
                "another path."
            )


def require_writable(output: Path, overwrite: bool) -> None:
    """Raise now what writing would raise after the long pass."""
    if output.exists() and not overwrite:
        raise FileExistsError(
            f"{output} exists. Choose another path, or pass --overwrite (overwrite=True)."
        )
    if output.is_dir() and any(output.iterdir()) and not is_zarr(output):
        raise InputError(
            f"{output} is a folder that is not a zarr store, so it is not replaced. Choose "
            "another path."
        )
    if not output.absolute().parent.is_dir():
        raise FileNotFoundError(f"The folder {output.parent} does not exist. Create it first.")
    if not os.access(output.absolute().parent, os.W_OK):
        raise PermissionError(f"The folder {output.parent} is read-only. Choose another path.")


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


@contextmanager
def replaced_atomically(path: Path) -> Iterator[Path]:
    """A temporary path for a file or folder, which takes the place of `path` once it is whole."""
    path = path.resolve()
    remove_leftovers(path.parent, glob.escape(path.name))
    workplace = path.with_name(f".{path.name}.new-{uuid.uuid4().hex[:8]}")
    temporary, old = workplace / f"new{path.suffix}", workplace / "old"
    try:
        with naming_full_disk(path), ExitStack() as locked:
            workplace.mkdir()
            with suppress(OSError):  # some file systems of clusters have no locks
                locked.enter_context(locket.lock_file(workplace / "lock"))
            yield temporary
            flush(temporary)
            if path.exists() and (path.is_dir() or temporary.is_dir()):
                path.rename(old)  # a folder cannot be renamed over, or onto, anything
            temporary.replace(path)
    except BaseException:
        # Writes that zarr's and dask's threads have begun can bring the folder back.
        atexit.register(shutil.rmtree, workplace, ignore_errors=True)
        raise
    finally:
        _clear(workplace)


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Libraries name a temporary file or none, and netCDF does not even give the cause."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        cause = f"Cannot write {path} ({os.strerror(error.errno)})."
        raise OSError(error.errno, f"{cause} Free some space, or choose another path.") from None
    except RuntimeError as error:
        if not str(error).startswith("NetCDF:"):
            raise
        raise OSError(f"Cannot write {path} ({error}). Check that its disk has room.") from None


def remove_leftovers(folder: Path, pattern: str) -> None:
    """Of killed writes to the names that match. A writer that is alive holds its lock."""
    for workplace in folder.glob(f".{pattern}.new-{'[0-9a-f]' * 8}"):
        with suppress(OSError, locket.LockError):
            if workplace.is_dir():
                with locket.lock_file(workplace / "lock", timeout=0):
                    pass
                _clear(workplace)
            else:
                workplace.unlink()


def _clear(workplace: Path) -> None:
    """What was moved aside is put back, unless something has taken its place."""
    path = workplace.with_name(workplace.name[1:].rpartition(".")[0])
    if (workplace / "old").exists() and not path.exists():
        (workplace / "old").rename(path)
    shutil.rmtree(workplace, ignore_errors=True)


def flush(path: Path) -> None:
    """Get a file, or a folder's files, onto the disk before anything points to them."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def require_known_format(found: Any, newest: int, what: str) -> None:
    if found > newest:
        raise InputError(
            f"{what} has format version {found}, but this dask-spca reads versions up to "
            f"{newest}. Upgrade dask-spca."
        )
