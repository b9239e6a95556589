"""Remote stores: many requests at once, bounded retries, and messages without credentials."""

import asyncio
import atexit
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, StorePath, WrapperStore

from dask_spca.errors import InputError

ATTEMPTS, FIRST_CONTACT_ATTEMPTS = 11, 5
FIRST_DELAY = 0.05  # seconds; it doubles each time
IN_FLIGHT = 64  # requests per task
_PASSING_CLIENT_ERRORS = (408, 425, 429)
_SHORTEST_SECRET = 8
_URL = re.compile(r"(\w+://)(?:[^/\s]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")
_CONNECTED: WeakValueDictionary[int, Any] = WeakValueDictionary()  # file systems, by their id


def without_secrets(text: object) -> str:
    """Text whose URLs have lost their user, password and query string."""
    return _URL.sub(r"\1\2", str(text))


def describe(place: StorePath) -> str:
    store = place.store
    while isinstance(store, WrapperStore):
        store = store._store
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else store
    return without_secrets(f"{root}/{place.path}".rstrip("/"))


def open_url(url: str, storage_options: Mapping[str, Any] | None) -> "RetryingStore":
    options = dict(storage_options or {})
    if url.startswith(("s3://", "s3a://")):
        # By default s3fs has ten connections, and asks for each object's size before reading it.
        config = {"max_pool_connections": 2 * IN_FLIGHT, **options.get("config_kwargs", {})}
        options = {"max_concurrency": 1, **options, "config_kwargs": config}
    try:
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
    pending = iter(keys)

    async def lane() -> None:
        for key in pending:
            found = await (place / key).get(byte_range=byte_range)
            receive(key, None if found is None else found.to_bytes())

    async def all_lanes() -> None:
        lanes = [asyncio.create_task(lane()) for _ in range(IN_FLIGHT)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for other in lanes:
                other.cancel()

    sync(all_lanes())


class RetryingStore(WrapperStore[FsspecStore]):
    """Only "not found" counts as an absent chunk; any other failure is retried, then raised."""

    # Where zarr has this, its wrapper's version would go around `get`.
    get_ranges = getattr(Store, "get_ranges", None)

    def __init__(self, store: FsspecStore, attempts: int = ATTEMPTS) -> None:
        super().__init__(store)
        self._attempts = attempts  # until the first answer

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        _CONNECTED[id(self._store.fs)] = self._store.fs
        for attempt in range(self._attempts):
            if attempt:
                await asyncio.sleep(FIRST_DELAY * 2 ** (attempt - 1))
            try:
                found = await self._store.get(key, prototype, byte_range)
                self._attempts = ATTEMPTS
                return _as_asked(found, byte_range)
            except Exception as error:
                cause = _redacted(error, self._store.fs.storage_options)
                if _is_lasting(error):
                    remedy = "Check the URL, storage_options and your access"
                    break
        else:
            remedy = f"It failed {attempt + 1} times: check that file, the server and the network"
        # Raised outside the handler, so that the original error and its URL are not chained.
        raise OSError(f"{describe(StorePath(self, key))} gave {cause}. {remedy}.")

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


def _is_lasting(error: Exception) -> bool:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(status, int) and 400 <= status < 500:
        return status not in _PASSING_CLIENT_ERRORS
    return isinstance(error, PermissionError | TypeError) or "Credentials" in type(error).__name__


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
