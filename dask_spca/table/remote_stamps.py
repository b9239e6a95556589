"""The stamps of a remote store's files: from a listing, or else by asking for each."""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from zarr.core.sync import sync
from zarr.storage import FsspecStore

from dask_spca.table.remote import Refused, RetryingStore, in_lanes, innermost

# What S3, GCS, Azure, obstore and the others call it, with the surest first.
_VERSIONS = (
    *("ETag", "e_tag", "generation", "etag"),
    *("mtime", "last_modified", "LastModified", "modify", "created"),
)


def remote_stamps(
    store: RetryingStore, path: str, keys: Iterable[str]
) -> Iterable[tuple[str, str]] | None:
    """Those of `keys` that exist under `path`, and maybe others. None if the store has none."""
    inner, prefix = innermost(store), f"{path}/".lstrip("/")
    found: dict[str, str] = {}

    async def ask(key: str) -> None:
        if stamp := await store.retried(prefix + key, partial(_stamp, inner, prefix + key)):
            found[key] = stamp

    if not store.is_web:
        try:
            found = sync(store.retried(path, partial(_listing, inner, prefix)))
        except Refused:
            pass
        else:
            return found.items() if all(found.values()) else None
    in_lanes(ask, keys)
    return found.items()


async def _listing(store: Any, prefix: str) -> dict[str, str]:
    if isinstance(store, FsspecStore):
        root = f"{store.path.rstrip('/')}/{prefix}"
        store.fs.invalidate_cache()
        files = (await store.fs._find(root.rstrip("/"), detail=True)).items()
    else:
        root = prefix
        files = [(file["path"], file) async for page in store.store.list(prefix) for file in page]
    return {name.lstrip("/").removeprefix(root.lstrip("/")): _of(info) for name, info in files}


def _of(info: Mapping[str, Any]) -> str:
    version = next((info[name] for name in _VERSIONS if info.get(name)), None)
    return f"{info['size']} {version}" if version else ""


async def _stamp(store: Any, key: str) -> str | None:
    try:
        if not isinstance(store, FsspecStore):
            info = await store.store.head_async(key)
            # obstore gives the start of 1970 where a server gives no time.
            if info["e_tag"] or info["last_modified"].timestamp():
                return _of(info)
            return _of_content(await store.store.get_range_async(key, start=0, end=info["size"]))
        if not hasattr(store.fs, "encode_url"):
            return _of(await store.fs._info(f"{store.path}/{key}"))
        return await _web_stamp(store.fs, f"{store.path.rstrip('/')}/{key}")
    except FileNotFoundError:
        return None


async def _web_stamp(system: Any, url: str) -> str | None:
    """By GET, since a URL may be signed for nothing else, and fsspec's HEAD hides failures."""
    session = await system.set_session()
    options = system.kwargs | {"headers": {**system.kwargs.get("headers", {}), "Range": "bytes=-1"}}
    async with session.get(system.encode_url(url), **options) as answer:
        if answer.status == 404:
            return None
        answer.raise_for_status()
        headers, size = answer.headers, answer.headers.get("Content-Length")
        if answer.status == 206:
            size = headers.get("Content-Range", "").rpartition("/")[2]
            await answer.read()  # frees the connection for the next request
    tag, modified = headers.get("ETag"), headers.get("Last-Modified")
    if not (tag or modified):
        return _of_content(await system._cat_file(url, start=0))
    if modified and modified == headers.get("Date"):
        await asyncio.sleep(1)  # another write within this second would get the same stamp
    return f"{size} {tag} {modified}"


def _of_content(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()
