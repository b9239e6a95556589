"""A CSV or TSV file as text, and the DuckDB connection that parses it."""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import fsspec
from dask.system import CPU_COUNT

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.table.file_storage import naming_damage
from dask_spca.table.remote import without_secrets

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
THREADS = min(CPU_COUNT, 8)  # each has buffers of its own


def is_text(place: Path | str) -> bool:
    """By its name, which may end in that of a compression."""
    name = Path(without_secrets(place).lower())
    return (name.with_suffix("") if _compression(place) else name).suffix in _SUFFIXES


def _compression(place: Path | str) -> str | None:
    found: str | None = fsspec.utils.infer_compression(without_secrets(place))
    return found


@dataclass(frozen=True)
class TextFile:
    place: Path | str
    options: Mapping[str, Any]  # csv_options
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return without_secrets(self.place)

    @property
    def is_plain(self) -> bool:
        """Whether DuckDB can read it where it lies."""
        local = isinstance(self.place, Path)
        return local and not _compression(self.place) and "encoding" not in self.options

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        encoding = self.options.get("encoding", "utf-8-sig")
        reading = {"compression": _compression(self.place), "encoding": encoding, "expand": False}
        remote = {} if isinstance(self.place, Path) else self.storage_options or {}
        with naming_damage(self.name):
            try:
                with fsspec.open(str(self.place), "rt", **reading, **remote) as text:
                    yield text
            except UnicodeError:
                raise self.error(
                    f"is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or set "
                    f"{option('encoding', 'cp1252')} or 'utf-16'."
                ) from None
            except InputError:
                raise
            except Exception as error:  # each decompressor and remote file system has its own
                kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
                raise kind(without_secrets(f"{type(error).__name__}: {error}")) from None

    def error(self, text: str, line: int | None = None) -> InputError:
        return InputError(
            f"{self.name} {text}" if line is None else f"{self.name}, line {line:,}: {text}"
        )


def option(name: str, value: Any) -> str:
    """How to set one of csv_options, as a remedy."""
    return f"{name}={value!r} in csv_options"


def connection() -> Any:
    """It loads no extension, so it never reaches for the network.

    While one is open, others share its database and cost next to nothing.
    """
    duckdb = require("duckdb", "csv", "Reading CSV")
    connected = duckdb.connect(
        ":memory:dask_spca",
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            "threads": THREADS,
        },
    )
    connected.sql("SET enable_progress_bar = false")
    return connected


def call(function: str, path: Path, **arguments: Any) -> str:
    """One of DuckDB's CSV functions on exactly this file, as SQL."""
    pairs = "".join(f", {name} = {_literal(value)}" for name, value in arguments.items())
    return f"{function}({_literal(glob.escape(str(path)))}{pairs})"


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)
