"""Saves each pass's running total, so that a killed fit resumes where it stopped."""

import json
import logging
import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from dask.utils import format_bytes

from dask_spca._util.files import remove_leftovers, replaced_atomically, require_known_format
from dask_spca._util.packing import digest, pack
from dask_spca.errors import InputError
from dask_spca.passes.planning.costs import Route
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.planning.schedule import Schedule
from dask_spca.reductions import Moments, Reduction
from dask_spca.table import Grid
from dask_spca.table.versions import Version

logger = logging.getLogger("dask_spca")

FORMAT_VERSION = 1
_MANIFEST = "checkpoint.npz"
_OUR_FILES = re.compile(r"\..*|checkpoint\.npz|(\w+-)?pass-\d+\.npz")
_MISMATCHES = {
    "source": "for other data, or the data has been rewritten since",
    "shape": "for data of another shape",
    "options": "with other options",
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    data: str  # a digest of what is read. Each file holds it, as two jobs may share the folder
    stage: str = ""  # starts the names of passes that are not a route's own

    @classmethod
    def open(
        cls,
        folder: Path,
        identity: dict[str, str],
        version: Version,
        plan: Plan,
        solving: str,
        resources: Resources,
    ) -> tuple["Checkpoint", Plan]:
        """Start one, or resume one together with its plan, whose tasks it counts.

        `solving` is a digest of the solving options, on which only reduced passes depend.
        """
        stamps = [version.of_settled, version.of_rest or version.values]
        manifest, opened = folder / _MANIFEST, cls(folder, digest([identity, stamps]))
        remove_leftovers(folder, "*.npz")
        if not manifest.exists():
            if folder.is_file() or not all(map(_OUR_FILES.fullmatch, _names_in(folder))):
                raise InputError(f"{folder} exists and is not a checkpoint. Choose a new folder.")
            folder.mkdir(parents=True, exist_ok=True)
            with replaced_atomically(manifest) as temporary:
                _write(temporary, {"identity": identity, "plan": plan, "question": solving})
            return opened, plan
        saved = _read(manifest, "Delete its folder to start again.")
        differs = {key: saved["identity"][key] != identity[key] for key in identity}
        differs["options"] |= saved["plan"].method == "reduced" and saved["question"] != solving
        for key in ("shape", "options", "source"):
            if differs[key]:
                raise InputError(
                    f"The checkpoint {folder} was made {_MISMATCHES[key]}. Delete it to start "
                    "again, or choose another folder."
                )
        return opened, _resumed(saved["plan"], plan.schedule, resources, folder)

    def for_pass(self, number: int, reduction: Reduction[Any], layout: Any) -> "SavedPass":
        path = self.folder / f"{self.stage}pass-{number}.npz"
        return SavedPass(path, reduction, digest([self.data, reduction, layout]))


class SavedPass:
    """One pass's file. A total waits for the disk in the background, while tasks go on."""

    def __init__(self, path: Path, reduction: Reduction[Any], computes: str) -> None:
        self._path, self._reduction, self._computes = path, reduction, computes
        self._disk = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def load(self) -> tuple[int, Any]:
        """The number of tasks done and their total."""
        if not self._path.exists():
            return 0, None
        saved = _read(self._path, "Delete it to redo that pass.")
        # The first release had no "computes". Its full pass depends only on the manifest.
        full = self._reduction.state is Moments
        if saved.get("computes", full and self._computes) != self._computes:
            logger.warning(
                "The sums in %s are of another pass, or of files that have been written to since, "
                "and are recomputed.",
                self._path,
            )
            return 0, None
        return saved["done"], self._reduction.restored(saved["total"])

    def save(self, done: int, total: Any) -> None:
        with ExitStack() as replacing:
            temporary = replacing.enter_context(replaced_atomically(self._path))
            _write(temporary, {"computes": self._computes, "done": done, "total": total})
            self._wait()
            self._pending = self._disk.submit(replacing.pop_all().close)

    def close(self) -> None:
        self._disk.shutdown()
        self._wait()

    def _wait(self) -> None:
        if pending := self._pending:
            self._pending = None
            pending.result()


def _names_in(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*")]


def _resumed(saved: Plan, fresh: Schedule, resources: Resources, folder: Path) -> Plan:
    """The saved blocks and tasks, with as many running at once as suits today's machines."""
    old, per_task = saved.schedule, saved.schedule.task_bytes
    # A worker runs as many tasks as it has threads, whatever we would prefer.
    for pace in (fresh,) if resources.client else (fresh, old):
        if saved.kept_bytes + per_task * pace.concurrency <= resources.room:
            running = {key: getattr(pace, key) for key in ("concurrency", "window", "threads")}
            return replace(saved, schedule=replace(old, **running))
    raise InputError(
        f"The tasks of the checkpoint {folder} need {format_bytes(per_task)} each, too much "
        f"for a memory limit of {format_bytes(resources.memory)}. Raise memory_limit, or delete "
        "the checkpoint to start again with smaller tasks."
    )


def _write(path: Path, value: Any) -> None:
    arrays: dict[str, Any] = {}
    outline = json.dumps(pack(value, arrays))
    with path.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, outline=outline, **arrays)


def _read(path: Path, remedy: str) -> Any:
    try:
        with path.open("rb") as handle, np.load(handle, allow_pickle=False) as file:
            require_known_format(int(file["format_version"]), FORMAT_VERSION, str(path))
            return _unpack(json.loads(str(file["outline"])), file)
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from None


def _plan(method: str = "", keep: bool = False, exact: bool = False, **fields: Any) -> Plan:
    """The first release described its route with these three."""
    streamed = Route.BY_COLUMNS if fields["schedule"].by_columns else Route.BY_ROWS
    reduced = Route.FACTORED if exact else Route.KEPT if keep else streamed
    return Plan(**{"route": Route.FULL if method == "covariance" else reduced, **fields})


def _unpack(outline: Any, arrays: Any) -> Any:
    if isinstance(outline, list):
        return tuple(_unpack(item, arrays) for item in outline)
    if not isinstance(outline, dict):
        return outline
    if "array" in outline:
        return arrays[outline["array"]]
    if "range" in outline:
        return range(*outline["range"])
    items = {key: _unpack(item, arrays) for key, item in outline["fields"].items()}
    kinds: dict[str, Any] = {"Plan": _plan, "Schedule": Schedule, "Grid": Grid}
    return kinds.get(outline.get("kind", ""), dict)(**items)
