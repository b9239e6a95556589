"""`memory_limit` holds for the inputs that are hard to size."""

import platform

import dask.array
import numpy as np
import psutil
import pytest
import scipy.sparse
import xarray as xr
from helpers import planted, stored
from test_plans_fit_memory import peak_of, two_threads  # noqa: F401 - a fixture

import dask_spca as spca
from dask_spca.passes.planning.resources import _libraries_within


def counts(entries, width):
    """A CSR matrix with so many entries in each row."""
    rng, starts = np.random.default_rng(0), np.cumsum([0, *entries], dtype="int32")
    step = np.repeat(width // entries, entries)
    columns = (np.arange(starts[-1]) - np.repeat(starts[:-1], entries)) * step + rng.integers(step)
    values = np.where(columns < 4, 9, rng.random(len(step))).astype("float32")
    return scipy.sparse.csr_array((values, columns.astype("int32"), starts), (len(entries), width))


def h5ad(path, matrix):
    pytest.importorskip("anndata").AnnData(matrix).write_h5ad(path / "x.h5ad")
    return path / "x.h5ad"


def dense_rows_first(path):
    return h5ad(path, counts(np.repeat([500, 2], [8000, 20_000]), 500))


def sparse_blocks(_):
    block, shape = dask.delayed(counts, pure=False), (400, 500)
    meta = scipy.sparse.csr_array((0, 0), dtype="float32")
    blocks = (block(np.full(400, 500), 500) for _ in range(24))
    return dask.array.concatenate([dask.array.from_delayed(b, shape, meta=meta) for b in blocks])


def lazy_read(path):
    h5py, lazy = pytest.importorskip("h5py"), pytest.importorskip("anndata.experimental")
    return lazy.read_elem_lazy(h5py.File(dense_rows_first(path))["X"])


def maps(path, shape, sea, first=None, name="sst"):
    """Of which `sea` rows of cells have values, and in the first map only `first` rows."""
    values = planted(shape[0], shape[1] * shape[2], "float32").reshape(shape)
    values[:, sea:] = values[0, first or sea :] = np.nan
    data = xr.DataArray(values, dims=("time", "y", "x"), name=name)
    return stored(
        path / "x.zarr", data, (shape[0] // 20, *shape[1:]), encoding={"compressors": None}
    )


def parquet(path):
    pytest.importorskip("pyarrow")
    import pandas as pd

    pd.DataFrame(planted(200_000, 50)).add_prefix("x").to_parquet(path / "x.pq", compression=None)
    return path / "x.pq"


HARD_TO_SIZE = {
    "dense rows first": dense_rows_first,
    "lazy sparse read": lazy_read,
    "sparse blocks": sparse_blocks,
    "short rows": lambda _: counts(np.full(1_500_000, 2), 500),
    "empty first sample": lambda path: maps(path, (60, 40, 100), 40, first=2),
    "barrier_layer": lambda path: (
        2
        * xr.open_zarr(
            maps(path, (100_000, 2, 100), 2, name="barrier_layer"), consolidated=False
        ).barrier_layer
    ),
    "Parquet": parquet,
}


@pytest.mark.parametrize("case", HARD_TO_SIZE)
def test_every_input_stays_within_the_limit(case, tmp_path, monkeypatch):
    """The limit is too low for the libraries, so it covers only what is added to them."""
    monkeypatch.setattr("dask_spca.reductions.products.find_spec", lambda _: None)  # no numba
    data, limit = HARD_TO_SIZE[case](tmp_path), 70 * 10**6
    options = {"n_nonzero": 4, "missing": "drop_features", "memory_limit": limit}
    spca.fit(planted(), n_nonzero=4)  # the imports are not counted
    plan = spca.plan(data, **options)
    result, peak = peak_of(lambda: spca.fit(data, n_components=1, **options))
    assert peak < plan.peak_memory <= limit
    if case not in ("short rows", "empty first sample"):
        scores = spca.transform(result, data, memory_limit=limit)
        variance, peak = peak_of(lambda: float(scores.var(ddof=1)))
        assert peak < limit
        assert variance == pytest.approx(result.score_variance.item(), rel=1e-4)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's allocator")
def test_memory_that_was_freed_does_not_count_against_the_limit():
    buffers = [np.ones(10_000) for _ in range(2000)]
    buffers = buffers[::100]  # these keep the heap from shrinking by itself
    before = psutil.Process().memory_info().rss
    spca.plan(planted(), memory_limit="4GB")
    assert psutil.Process().memory_info().rss < before - 100 * 10**6


def test_a_higher_limit_never_leaves_less_room():
    limits = np.arange(250, 700, 5) * 10**6
    room = [limit - _libraries_within(limit, 210 * 10**6) for limit in limits]
    assert (np.diff(room) > 0).all()


def test_plan_and_the_estimator_take_a_grid_of_mostly_land_as_fit_does(tmp_path):
    path = maps(tmp_path, (40, 100, 200), 2)
    options = {"method": "covariance", "memory_limit": "100MB", "n_nonzero": 4}
    assert spca.plan(path, **options).peak_memory <= 10**8
    pytest.importorskip("sklearn")
    assert spca.SparsePCA(**options).fit(path).result_.n_nonzero.max() == 4


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_batch_jobs_limit_is_found_in_its_own_cgroup(membership, file, tmp_path):
    from dask_spca._util.machine import machine_memory

    for name, text in (("proc/self/cgroup", membership), (f"sys/fs/cgroup/{file}", "123456789")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine_memory(tmp_path) == 123_456_789
