"""Remote stores: many requests at once, bounded retries, and messages without credentials."""

import asyncio
import atexit
import json
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from inspect import signature
from typing import Any
from urllib.parse import parse_qsl
from weakref import WeakValueDictionary

from fsspec import get_filesystem_class
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, ObjectStore, StorePath, WrapperStore

from dask_spca.errors import InputError

ATTEMPTS, FIRST_CONTACT_ATTEMPTS = 11, 5
FIRST_DELAY = 0.05  # seconds; it doubles each time
IN_FLIGHT = 64  # requests per task
_PASSING_CLIENT_ERRORS = (408, 425, 429)
_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_SHORTEST_SECRET = 8
_URL = re.compile(r"((?:\w+://)+)(?:[^/\s]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")
_CONNECTED: WeakValueDictionary[int, Any] = WeakValueDictionary()  # file systems, by their id


def without_secrets(text: object) -> str:
    """Text whose URLs have lost their user, password and query string."""
    return _URL.sub(r"\1\2", str(text))


def innermost(store: Store) -> Any:
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def describe(place: StorePath) -> str:
    root = store = innermost(place.store)
    if isinstance(store, FsspecStore):
        root = store.path if "://" in store.path else store.fs.unstrip_protocol(store.path)
    elif isinstance(store, ObjectStore):
        root = getattr(store.store, "url", store)
    return without_secrets(f"{without_secrets(root)}/{place.path}".rstrip("/"))


def retrying(store: Store) -> Store:
    """Subclasses of the remote stores keep their own way of reading."""
    return RetryingStore(store) if type(store) in (FsspecStore, ObjectStore) else store


def open_url(url: str, storage_options: Mapping[str, Any] | None) -> "RetryingStore":
    options = dict(storage_options or {})
    if url.startswith(("s3://", "s3a://")):
        # By default s3fs has ten connections, and asks for each object's size before reading it.
        config = {"max_pool_connections": 2 * IN_FLIGHT, **options.get("config_kwargs", {})}
        options = {"max_concurrency": 1, **options, "config_kwargs": config}
    is_web = url.startswith(("http://", "https://"))
    if is_web and "?" in url:
        # A signature belongs after each key, not after the name of the store.
        url, _, query = url.partition("?")
        options["params"] = dict(parse_qsl(query, True), **options.get("params", {}))
    try:
        # Where fsspec tries again by itself, it multiplies our waits and logs the URL's password.
        if is_web and "retries" in signature(get_filesystem_class("http").__init__).parameters:
            options.setdefault("retries", 0)
        store = FsspecStore.from_url(url, storage_options=options, read_only=True)
    except ImportError as error:
        raise ImportError(
            f"{error}. For S3, GCS and HTTP, install dask-spca with its [remote] extra."
        ) from None
    except Exception as error:
        raise InputError(
            f"Cannot open {without_secrets(url)} ({_redacted(error, options)}). Check the URL and "
            "storage_options."
        ) from None
    store.fs.invalidate_cache()  # a listing kept from an earlier call would hide new arrays
    return RetryingStore(store, FIRST_CONTACT_ATTEMPTS)  # a mistyped address should fail soon


def fetch(
    place: StorePath,
    keys: Iterable[str],
    receive: Callable[[str, bytes | None], None],
    byte_range: ByteRequest | None = None,
) -> None:
    """Hand each key's bytes to `receive` as they arrive; None stands for an absent key."""

    async def get(key: str) -> None:
        found = await (place / key).get(byte_range=byte_range)
        receive(key, None if found is None else found.to_bytes())

    in_lanes(get, keys)


def in_lanes(request: Callable[[str], Awaitable[None]], keys: Iterable[str]) -> None:
    """Make a request for each key, many at a time."""
    pending = iter(keys)

    async def lane() -> None:
        for key in pending:
            await request(key)

    async def all_lanes() -> None:
        lanes = [asyncio.create_task(lane()) for _ in range(IN_FLIGHT)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for other in lanes:
                other.cancel()

    sync(all_lanes())


class Refused(OSError):
    """A failure that trying again would not mend."""


class Forbidden(Refused):
    """Status 403, which a bucket that cannot be listed also gives for an absent key."""


class RetryingStore(WrapperStore[Any]):
    """Only "not found" counts as an absent chunk; any other failure is retried, then raised."""

    # Where zarr has this, its wrapper's version would go around `get`.
    get_ranges: Any = getattr(Store, "get_ranges", None)

    def __init__(self, store: Store, attempts: int = ATTEMPTS) -> None:
        super().__init__(store)
        self._attempts = attempts  # until the first answer
        self._hides_absence = False

    @property
    def is_web(self) -> bool:
        return str(self).startswith("http")

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return await self._get(key, prototype, byte_range)
        except Forbidden:
            # zarr looks for the metadata of both its formats. A chunk is never guessed absent.
            if key.rpartition("/")[2] in _METADATA and await self._forbids_absent_keys(prototype):
                return None
            raise

    async def _get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        async def request() -> Buffer | None:
            try:
                found = await self._store.get(key, prototype, byte_range)
            except ValueError as error:
                if "range requests" not in str(error):
                    raise
                found = await self._store.get(key, prototype)  # the server ignores ranges
            return _as_asked(found, byte_range)

        return await self.retried(key, request)

    async def _forbids_absent_keys(self, prototype: BufferPrototype) -> bool:
        """Whether the store's own metadata can be read, while a made-up key is forbidden."""
        if not self._hides_absence:
            requests = (self._get(key, prototype) for key in (uuid.uuid4().hex, *_METADATA))
            absent, *others = await asyncio.gather(*requests, return_exceptions=True)
            readable = any(isinstance(answer, Buffer) for answer in others)
            self._hides_absence = readable and isinstance(absent, Forbidden)
        return self._hides_absence

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Where the store cannot be listed, the names in its consolidated metadata, if any."""

        async def request() -> list[str]:
            return [name async for name in self._store.list_dir(prefix)]

        names = None
        with suppress(Refused):
            names = None if self.is_web else await self.retried(prefix, request)
        for name in await self._consolidated_names(prefix) if names is None else names:
            yield name

    async def _consolidated_names(self, prefix: str) -> list[str]:
        """From the group's own metadata, or else from that of the nearest group above it."""
        parts = [part for part in prefix.split("/") if part]
        for depth in reversed(range(len(parts) + 1)):
            above = StorePath(self, "/".join(parts[:depth]))
            v3, v2 = await asyncio.gather((above / "zarr.json").get(), (above / ".zmetadata").get())
            found = json.loads(file.to_bytes()) if (file := v3 or v2) else {}
            if paths := (found.get("consolidated_metadata") or found).get("metadata"):
                below = "".join(f"{part}/" for part in parts[depth:])
                inside = (path.removeprefix(below) for path in paths if path.startswith(below))
                return sorted({path.partition("/")[0] for path in inside} - {*_METADATA})
        return []

    async def retried[T](self, key: str, request: Callable[[], Awaitable[T]]) -> T:
        system = getattr(self._store, "fs", None)
        if system is not None:
            _CONNECTED[id(system)] = system
        kind: type[OSError] = OSError
        for attempt in range(self._attempts):
            if attempt:
                await asyncio.sleep(FIRST_DELAY * 2 ** (attempt - 1))
            try:
                found = await request()
                self._attempts = ATTEMPTS
                return found
            except Exception as error:
                cause = _redacted(error, getattr(system, "storage_options", {}))
                # obstore has already tried again.
                if _is_lasting(error) or (system is None and not isinstance(error, EOFError)):
                    kind = Forbidden if _status(error) == 403 else Refused
                    remedy = "Check the URL, storage_options and your access"
                    break
        else:
            remedy = f"It failed {attempt + 1} times: check that file, the server and the network"
        if kind is Forbidden:
            remedy += ". A chunk that was never written needs the right to list the bucket"
        # Raised outside the handler, so that the original error and its URL are not chained.
        raise kind(f"{describe(StorePath(self, key))} gave {cause}. {remedy}.")

    def __repr__(self) -> str:
        return describe(StorePath(self))

    __str__ = __repr__


@atexit.register
def _disconnect() -> None:
    """fsspec leaves the sessions of asynchronous file systems open, and aiohttp then complains."""
    for system in list(_CONNECTED.values()):
        if session := getattr(system, "_session", None) or getattr(system, "_s3", None):
            with suppress(Exception):
                sync(session.close(), timeout=1)


def _as_asked(found: Buffer | None, byte_range: ByteRequest | None) -> Buffer | None:
    """zarr takes an empty answer within a shard for an absent chunk, and trusts any range."""
    if isinstance(byte_range, RangeByteRequest):
        # Such a range comes from a shard's index, so the shard was there a moment ago.
        length = byte_range.end - byte_range.start
        if found is not None and len(found) > length:  # the server ignores ranges
            found = found[byte_range.start : byte_range.end]
        if found is None or len(found) < length:
            raise EOFError("the answer is shorter than the range asked for")
    elif found is not None and not len(found):
        raise EOFError("the answer is empty")
    elif found is not None and isinstance(byte_range, SuffixByteRequest):
        found = found[-byte_range.suffix :]
    return found


def _status(error: Exception) -> Any:
    # Only aiohttp always gives a number. These are the errors of s3fs, obstore and gcsfs.
    denied = isinstance(error, PermissionError) or type(error).__name__ == "PermissionDeniedError"
    if denied or str(error).startswith("Forbidden"):
        return 403
    return getattr(error, "status", None) or getattr(error, "code", None)


def _is_lasting(error: Exception) -> bool:
    if isinstance(status := _status(error), int) and 400 <= status < 500:
        return status not in _PASSING_CLIENT_ERRORS
    lasting = isinstance(error, TypeError | NotImplementedError)
    return lasting or "Credentials" in type(error).__name__


def _redacted(error: Exception, storage_options: Mapping[str, Any]) -> str:
    """A library may quote an option that it refuses."""
    text = without_secrets(f"{type(error).__name__}: {error}").rstrip(".")
    for value in _words(storage_options):
        if len(value) >= _SHORTEST_SECRET and "://" not in value:
            text = text.replace(value, "***")
    return text


def _words(options: Any) -> Iterator[str]:
    if isinstance(options, Mapping):
        for value in options.values():
            yield from _words(value)
    elif isinstance(options, str):
        yield from options.split()
