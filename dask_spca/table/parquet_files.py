"""The Parquet files that a path, a pattern or a URL stands for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import Any

from dask.utils import natural_sort_key

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.table.file_storage import file_fingerprint, naming_damage
from dask_spca.table.remote import without_secrets

SUFFIXES = (".parquet", ".parq", ".pq")
_READ_BYTES = 2**20  # at a time, from a local column chunk


@dataclass(frozen=True)
class ParquetFiles:
    paths: Sequence[str]
    system: Any = None  # of fsspec, unless the files are local

    @property
    def local(self) -> bool:
        return self.system is None

    def name(self, number: int) -> str:
        path = self.paths[number]
        return path if self.local else without_secrets(self.system.unstrip_protocol(path))

    @contextmanager
    def opened(self, number: int, footer: Any = None) -> Iterator[Any]:
        parquet = require("pyarrow.parquet", "tables", "Reading Parquet")
        path = self.paths[number]
        with naming_damage(self.name(number)), ExitStack() as stack:
            source = (
                path
                if self.local
                else stack.enter_context(self.system.open(path, cache_type="none"))
            )
            yield stack.enter_context(
                parquet.ParquetFile(
                    source,
                    metadata=footer,
                    buffer_size=_READ_BYTES * self.local,
                    pre_buffer=not self.local,
                    page_checksum_verification=True,
                )
            )

    def fingerprints(self) -> list[str]:
        """Each file's name, size and time."""
        if self.local:
            return [file_fingerprint(Path(path)) for path in self.paths]
        self.system.invalidate_cache()
        details = [self.system.info(path) for path in self.paths]
        marks = re.compile(r"(?i)size|.*tag|generation|mtime|.*modified|created")
        return [
            f"{self.name(i)} {sorted((k, str(v)) for k, v in found.items() if marks.fullmatch(k))}"
            for i, found in enumerate(details)
        ]


def at_url(url: str, storage_options: Any) -> ParquetFiles:
    import fsspec

    system, path = fsspec.url_to_fs(url, **(storage_options or {}))
    system.invalidate_cache()
    if system.isfile(path) and _is_part(system, path):
        return ParquetFiles([path], system)
    if not has_magic(path) or system.exists(path):
        return ParquetFiles(in_folder(system, path), system)
    matches = [match for match in system.glob(path) if not is_hidden(match, path)]
    require_no_table_format(system, matches)
    return ParquetFiles(sorted(matches, key=natural_sort_key), system)


def in_folder(system: Any, folder: str) -> list[str]:
    """The parts of a dataset, with part.2 before part.10."""
    parts = sorted(_parts_under(system, folder), key=natural_sort_key)
    require_no_table_format(system, parts)
    return parts


def _parts_under(system: Any, folder: str) -> Iterator[str]:
    for entry in system.ls(folder, detail=True):
        path = entry["name"].rstrip("/")
        if len(path) <= len(folder.rstrip("/")) or is_hidden(path, folder):
            continue
        if entry["type"] == "directory" or (entry.get("islink") and system.isdir(path)):
            yield from _parts_under(system, entry["name"])
        elif _is_part(system, path):
            yield path


def _is_part(system: Any, path: str) -> bool:
    """Notes and scripts beside the data are not. A damaged part still is, so that it is named."""
    name = PurePosixPath(without_secrets(path))
    if name.suffix.lower() in SUFFIXES or (name.name.startswith("part") and not name.suffix):
        return True
    with system.open(path, cache_type="none") as file:
        return bool(file.read(4) == b"PAR1")


def is_hidden(path: str, asked: str) -> bool:
    """Writers keep metadata and unfinished parts under names that start with _ or a dot."""
    named = {part for part in PurePosixPath(asked).parts if part.startswith(("_", "."))}
    return any(
        part.startswith(("_", ".")) and not any(map(PurePosixPath(part).match, named))
        for part in PurePosixPath(path).parts
    )


def require_no_table_format(system: Any, parts: Sequence[str]) -> None:
    """Such a table keeps the files of deleted rows, and only its log says which those are."""
    folder = parts[0] if parts else ""
    while (folder := folder.rpartition("/")[0]).rpartition("://")[2].strip("/"):
        place = without_secrets(system.unstrip_protocol(folder)).removeprefix("file://")
        if _holds(system, f"{folder}/_delta_log", ".json", ".parquet"):
            kind = "a Delta"
            line = f"import deltalake; data = deltalake.DeltaTable({place!r}).to_pyarrow_table()"
        elif _holds(system, f"{folder}/metadata", ".metadata.json", ".metadata.json.gz"):
            kind = "an Iceberg"
            line = (
                "from pyiceberg.table import StaticTable; "
                f"data = StaticTable.from_metadata({place!r}).scan().to_arrow()"
            )
        else:
            continue
        raise InputError(
            f"This is {kind} table, whose files also hold rows that were deleted or replaced, so "
            f"read it first: {line}"
        )


def _holds(system: Any, folder: str, *endings: str) -> bool:
    try:
        return any(name.endswith(endings) for name in system.ls(folder, detail=False))
    except OSError:
        return False
