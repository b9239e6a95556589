"""Remote stores give the local result, or an error that says where and gives no secret away."""

import json
import logging
import subprocess
import threading
import traceback
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import web_server
import xarray as xr
import zarr
from helpers import assert_covariance, assert_exact, assert_same_fit, ocean, planted, stored
from numcodecs import Blosc, Delta
from rigs import (
    PATIENCE,
    ROUTES,
    SPARSITY,
    Site,
    command,
    is_chunk,
    process,
    route_store,
    small_tasks,
)
from web_server import CUT_SHORT, HANG_UP, IGNORE_RANGE
from zarr.storage import FsspecStore, ObjectStore

import dask_spca as spca
from dask_spca.table import remote, zarr_storage

SECRET = "hunter2-is-a-secret"
MOTO = """
import threading
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
threading.Event().wait()
"""
LAYOUTS = {
    "v3": {},
    "uncompressed": {"compressors": None},
    "v2 blosc": {
        "zarr_format": 2,
        "compressors": Blosc(),
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    },
    "v2 filtered": {"zarr_format": 2, "filters": [Delta("f8")], "order": "F"},
    "sharded": {"shards": (200, 24)},
    "huge shards": {"shards": (200, 24)},
}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_DELAY", 0.00005)


@pytest.fixture
def served(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(params=LAYOUTS)
def layout(request, tmp_path, monkeypatch):
    """The second file of chunks of `x.zarr`, which holds `planted()`."""
    if request.param == "huge shards":
        monkeypatch.setattr(zarr_storage, "_LARGEST_WHOLE_SHARD", 0)
    stored(tmp_path / "x.zarr", planted(), (50, 24), fill_value=np.nan, **LAYOUTS[request.param])
    return "x.zarr/" + zarr.open_array(tmp_path / "x.zarr").metadata.encode_chunk_key((1, 0))


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The storage options of a local S3 server, and a function that uploads a folder to it."""
    pytest.importorskip("moto")
    import boto3

    nothing = str(tmp_path_factory.mktemp("aws") / "none")
    with (
        pytest.MonkeyPatch.context() as patch,
        process("-c", MOTO, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", nothing)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", nothing)
        patch.setenv("no_proxy", "127.0.0.1")
        place = {
            "endpoint_url": f"http://127.0.0.1:{int(server.stdout.readline())}",
            "region_name": "us-east-1",
        }
        client = boto3.client("s3", aws_access_key_id="test", aws_secret_access_key=SECRET, **place)
        client.create_bucket(Bucket="data")

        def upload(folder):
            for file in filter(Path.is_file, Path(folder).rglob("*")):
                key = file.relative_to(Path(folder).parent).as_posix()
                client.put_object(Bucket="data", Key=key, Body=file.read_bytes())
            return f"s3://data/{Path(folder).name}"

        yield {"key": "test", "secret": SECRET, "client_kwargs": place}, upload
        client.close()


def everything_in(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_s3_gives_the_local_result(method, s3, tmp_path):
    options, upload = s3
    path = stored(tmp_path / "ocean.zarr", ocean(), (40, 3, 6))
    result = spca.fit(upload(path), storage_options=options, method=method, **SPARSITY)
    assert_exact(result, ocean())
    assert_same_fit(result, spca.fit(path, method=method, **SPARSITY))
    np.testing.assert_array_equal(result.lat, ocean().lat)
    scores = spca.transform(result, "s3://data/ocean.zarr", storage_options=options)
    xr.testing.assert_allclose(scores, spca.transform(result, path))


def test_a_growing_store_on_s3_is_caught_up_with(s3, tmp_path):
    options, upload = s3
    path = stored(tmp_path / "growing.zarr", ocean()[:50], (20, 5, 6))
    spca.covariance(upload(path), storage_options=options).save(tmp_path / "cov.zarr")
    ocean()[50:].to_zarr(path, append_dim="time", consolidated=False)
    saved = spca.Covariance.load(upload(tmp_path / "cov.zarr"), storage_options=options)
    assert_covariance(saved.catch_up(upload(path), storage_options=options), ocean(), 2e-6)
    assert SECRET.encode() not in everything_in(tmp_path / "cov.zarr")


def test_workers_read_s3_and_nothing_written_holds_the_secret(s3, tmp_path):
    options, upload = s3
    url = upload(stored(tmp_path / "private.zarr", ocean(), (20, 5, 6)))
    outputs = ["-o", tmp_path / "result.zarr", "--checkpoint", tmp_path / "checkpoint"]
    done = command("fit", url, "--workers=2", "--storage-options", json.dumps(options), *outputs)
    assert (done.returncode, done.stderr) == (0, "")
    assert_exact(xr.open_zarr(tmp_path / "result.zarr").load(), ocean())
    assert SECRET.encode() not in everything_in(tmp_path) + done.stdout.encode()


def test_a_missing_bucket_is_not_an_empty_store(s3):
    with pytest.raises(FileNotFoundError, match=r"s3://nowhere/x\.zarr"):
        spca.fit("s3://nowhere/x.zarr", storage_options=s3[0])


def flaky(share, failures):
    """Fails that share of all requests, in every way that passes, whatever their order."""
    asked, lock = Counter(), threading.Lock()

    def hook(key, _):
        with lock:
            asked[key] += 1
            rng = np.random.default_rng([zlib.crc32(key.encode()), asked[key]])
        if rng.random() < share:
            failures.append([500, 503, 429, HANG_UP, CUT_SHORT][rng.integers(5)])
            return failures[-1]
        return None

    return hook


@pytest.mark.parametrize("route", ROUTES)
def test_a_server_that_fails_one_request_in_twenty_gives_the_local_result(route, stores, site):
    values, name, options = route_store(stores, route)
    site.on_request = flaky(0.05, failures := [])
    with small_tasks():
        result = spca.fit(f"{site.url}/{name}", **options)
        xr.testing.assert_identical(result, spca.fit(stores / name, **options))
    assert_exact(result, values)
    assert failures


def test_every_layout_survives_a_failing_server(layout, served):
    served.on_request = flaky(0.3, failures := [])
    assert_covariance(spca.covariance(f"{served.url}/x.zarr"), planted(), 1e-12)
    assert failures


def test_every_layout_survives_a_server_without_ranges(layout, served):
    served.on_request = lambda *_: IGNORE_RANGE
    assert_covariance(spca.covariance(f"{served.url}/x.zarr"), planted(), 1e-12)


def test_labels_and_a_saved_covariance_come_from_a_web_server(served, tmp_path):
    with pytest.warns(UserWarning, match="Consolidated"):
        ocean().to_zarr(tmp_path / "x.zarr")
    served.on_request = flaky(0.2, [])
    spca.covariance(f"{served.url}/x.zarr").save(tmp_path / "cov.zarr")
    result = spca.fit(f"{served.url}/cov.zarr", **SPARSITY)
    assert_exact(result, ocean())
    np.testing.assert_array_equal(result.lat, ocean().lat)


def is_stamp(headers):
    return headers["Range"] == "bytes=-1"


@pytest.mark.parametrize("fault", [403, 503, HANG_UP, CUT_SHORT])
@pytest.mark.parametrize("stamp", [False, True], ids=["values", "stamp"])
def test_a_failed_read_is_never_an_absent_chunk(stamp, fault, layout, served):
    """Absent chunks are empty samples here, so taking it for one would raise nothing."""
    asked = []
    served.on_request = lambda key, headers: (
        (asked.append(key) or fault) if (key, is_stamp(headers)) == (layout, stamp) else None
    )
    with pytest.raises(OSError, match=f"{served.url}/{layout} gave"):
        spca.fit(f"{served.url}/x.zarr")
    # A shard is asked for by several readers, and aiohttp repeats a request that got no answer.
    assert 1 <= len(asked) <= 2 * 4 * (1 if fault == 403 else remote.ATTEMPTS)


def test_an_absent_chunk_is_fill_values(served, tmp_path):
    values = planted()
    values[50:100] = np.nan
    stored(tmp_path / "x.zarr", values, (50, 24), fill_value=np.nan)
    assert not (tmp_path / "x.zarr/c/1/0").exists()
    assert_covariance(spca.covariance(f"{served.url}/x.zarr"), values, 1e-12)


def test_a_store_that_vanishes_mid_pass_is_not_fill_values(layout, served):
    gone = threading.Event()

    def vanish(key, _):
        if key == layout:
            gone.set()
        return 404 if gone.is_set() else None

    served.on_request = vanish
    with pytest.raises((spca.InputError, OSError), match=r"cannot see|shorter than"):
        spca.fit(f"{served.url}/x.zarr")


def test_a_local_store_that_vanishes_mid_task_is_not_fill_values(tmp_path, monkeypatch):
    path, read = stored(tmp_path / "x.zarr", planted(), (50, 24)), zarr_storage.ZarrStorage.read

    def unmounted(*arguments):
        if Path(path).exists():
            Path(path).rename(tmp_path / "elsewhere")
        return read(*arguments)

    monkeypatch.setattr(zarr_storage.ZarrStorage, "read", unmounted)
    with small_tasks(1), pytest.raises(spca.InputError, match="cannot see"):
        spca.fit(path)


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_truncated_chunk_is_an_error_that_says_where(where, kept, layout, served, tmp_path):
    content = (tmp_path / layout).read_bytes()
    (tmp_path / layout).write_bytes(content[: int(kept * len(content))])
    root = served.url if where == "remote" else tmp_path
    with pytest.raises(OSError, match=f"{root}/{layout}"):
        spca.fit(f"{root}/x.zarr")


def test_a_bucket_that_forbids_absent_keys_opens(layout, served, tmp_path):
    served.on_request = lambda key, _: None if (tmp_path / key).is_file() else 403
    assert_covariance(spca.covariance(f"{served.url}/x.zarr"), planted(), 1e-12)


def test_a_signature_goes_after_each_key(served, tmp_path, monkeypatch):
    stored(tmp_path / "x.zarr", planted(), (50, 24))
    paths, answer = [], web_server._Handler.do_GET
    monkeypatch.setattr(web_server._Handler, "do_GET", lambda h: paths.append(h.path) or answer(h))
    assert_covariance(spca.covariance(f"{served.url}/x.zarr?sig=a%2Bb"), planted(), 1e-12)
    assert {path.partition("?")[2] for path in paths} == {"sig=a%2Bb"}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_a_layer_of_an_anndata_comes_from_a_web_server(served, tmp_path):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(planted(), layers={"other": planted(seed=1)}).write_zarr(tmp_path / "x.zarr")
    found = spca.covariance(f"{served.url}/x.zarr", variables="other")
    assert_covariance(found, planted(seed=1), 1e-12)


def test_a_store_of_obstore_is_read(served, tmp_path):
    stores = pytest.importorskip("obstore.store")
    with pytest.warns(UserWarning, match="Consolidated"):
        ocean().to_zarr(tmp_path / "x.zarr")
    web = stores.HTTPStore(f"{served.url}/x.zarr", client_options={"allow_http": True})
    assert_covariance(spca.covariance(ObjectStore(web, read_only=True)), ocean(), 2e-6)


def test_a_refusal_by_gcs_is_not_tried_again(served):
    core, asked = pytest.importorskip("gcsfs.core"), Counter()
    served.on_request = lambda key, _: asked.update([key]) or 403
    # The plain file system, which speaks only HTTP and only to this endpoint.
    system = core.GCSFileSystem("none", token="anon", endpoint_url=served.url, asynchronous=True)
    store = remote.retrying(FsspecStore(system, read_only=True, path="bucket/x.zarr"))
    with pytest.raises(OSError, match="your access"):
        spca.fit(store)
    assert 0 < max(asked.values()) < remote.ATTEMPTS


def test_shards_of_several_sizes_are_read(tmp_path):
    if not hasattr(zarr.Array, "write_chunk_sizes"):
        pytest.skip("this zarr has regular grids only")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        path = stored(tmp_path / "x.zarr", planted(), (50, 24), shards=[[100, 200], [24]])
        assert_covariance(spca.covariance(path), planted(), 1e-12)


def test_a_chunk_that_is_replaced_on_a_web_server_is_noticed(served, tmp_path):
    path = stored(tmp_path / "x.zarr", planted(2500), (50, 24), compressors=None)
    covariance = spca.covariance(f"{served.url}/x.zarr")
    zarr.open_array(path)[60, 0] = 100
    with pytest.raises(spca.InputError, match="rewritten"):
        covariance.catch_up(f"{served.url}/x.zarr")


def test_many_requests_are_in_flight(served, tmp_path):
    stored(tmp_path / "x.zarr", planted(1280), (10, 24))
    together = threading.Barrier(32, timeout=PATIENCE)

    def wait_for_the_others(count):
        if count <= together.parties:
            together.wait()

    served.on_read = wait_for_the_others
    assert_exact(spca.fit(f"{served.url}/x.zarr"), planted(1280))
    assert not together.broken
    assert len(served.reads) == len(set(served.reads)) == 128


CREDENTIALS = {
    "in the url": (f"reader:{SECRET}@", {}),
    "header": ("", {"headers": {"Authorization": f"Bearer {SECRET}"}}),
    "query": ("", {"params": {"token": SECRET}}),
}


@pytest.mark.parametrize("way", CREDENTIALS)
def test_credentials_reach_the_server_and_nothing_else(way, served, tmp_path, caplog):
    user, storage_options = CREDENTIALS[way]
    url = f"{served.url}/x.zarr".replace("//", f"//{user}")
    stored(tmp_path / "x.zarr", planted(), (50, 24))
    options = {"storage_options": storage_options, "checkpoint": tmp_path / "checkpoint"}
    served.on_request = lambda _, headers: (
        None if way == "query" or headers["Authorization"] else 401
    )
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "dask_spca")
    result, covariance = spca.fit(url, **options), spca.covariance(url, **options)
    covariance.save(tmp_path / "cov.zarr")
    scores = spca.transform(result, url, storage_options=storage_options)
    seen = [
        result.attrs,
        vars(covariance),
        spca.plan(url, **options),
        scores,
        dict(scores.data.dask),
    ]
    for hook in (
        lambda key, _: is_chunk(key) and 500,
        lambda key, headers: is_chunk(key) and not is_stamp(headers) and 500,
        lambda *_: 401,
        lambda *_: 404,
    ):
        served.on_request = hook
        with pytest.raises(OSError, match=r"127\.0\.0\.1") as failed:
            spca.fit(url, storage_options=storage_options)
        seen += traceback.format_exception(failed.value)
    assert SECRET not in repr(seen) + caplog.text
    assert SECRET.encode() not in everything_in(tmp_path)


@pytest.mark.parametrize("method", ["__init__", "_cat_file"])
def test_a_library_that_quotes_a_bad_option_is_not_quoted(method, served, monkeypatch):
    def refuse(*_, **__):
        raise ValueError(f"Invalid header {headers}")

    headers = {"Authorization": f"Bearer {SECRET}\n", "X-Case": method}
    monkeypatch.setattr(f"fsspec.implementations.http.HTTPFileSystem.{method}", refuse)
    with pytest.raises((OSError, spca.InputError), match=r"x\.zarr.*Bearer \*\*\*") as failed:
        spca.fit(f"{served.url}/x.zarr", storage_options={"headers": headers})
    assert SECRET not in "".join(traceback.format_exception(failed.value))


def test_the_command_prints_no_credentials_and_no_noise(served, tmp_path, capsys):
    from dask_spca.cli import main

    with pytest.raises(SystemExit):
        main(["fit", "x.zarr", "--storage-options", f'{{"secret": "{SECRET}"'])
    assert SECRET not in capsys.readouterr().err
    stored(tmp_path / "x.zarr", planted(), (50, 24))
    served.on_read = lambda _: 403
    done = command("fit", f"{served.url}/x.zarr".replace("//", f"//reader:{SECRET}@"))
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert SECRET not in done.stderr
