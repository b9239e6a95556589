"""Remote stores: bounded retries, and messages that give no credentials away."""

import asyncio
import re

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, StorePath, WrapperStore

ATTEMPTS = 8
FIRST_DELAY = 0.05  # seconds; it doubles each time
_URL = re.compile(r"(\w+://)(?:[^/\s]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")


def without_secrets(text: object) -> str:
    """Text whose URLs have lost their user, password and query string."""
    return _URL.sub(r"\1\2", str(text))


def describe(place: StorePath) -> str:
    store = place.store
    while isinstance(store, WrapperStore):
        store = store._store
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else store
    return without_secrets(f"{root}/{place.path}".rstrip("/"))


class RetryingStore(WrapperStore[FsspecStore]):
    """Only "not found" counts as an absent chunk; any other failure is retried, then raised."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        for attempt in range(ATTEMPTS):
            try:
                return await self._store.get(key, prototype, byte_range)
            except Exception as error:
                cause = without_secrets(f"{type(error).__name__}: {error}")
                if isinstance(error, PermissionError) or getattr(error, "status", 0) in (401, 403):
                    remedy = "Access was refused: check storage_options"
                    break
            remedy = f"It failed {ATTEMPTS} times: check the server and the network"
            if attempt + 1 < ATTEMPTS:
                await asyncio.sleep(FIRST_DELAY * 2**attempt)
        # Raised outside the handler, so that the original error and its URL are not chained.
        raise OSError(f"{describe(StorePath(self, key))} gave {cause}. {remedy}")
