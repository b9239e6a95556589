"""device="gpu" against float64 NumPy: on a real card, and on an imitation of CuPy everywhere.

`pytest --device gpu` also runs the rest of the suite on the card.
"""

import subprocess
import sys
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from gpu import stand_in
from helpers import assert_covariance, assert_exact, assert_same_fit, ocean, planted, stored

import dask_spca as spca
from dask_spca._util.gpu import find_card
from dask_spca.cli import main
from dask_spca.passes.planning import resources
from dask_spca.passes.planning.costs import Costs, Route
from dask_spca.reductions import products

FIT = {"n_components": 3, "n_nonzero": 4}


@pytest.fixture
def card():
    try:
        return find_card()
    except (ImportError, spca.InputError) as missing:
        pytest.skip(str(missing))


@pytest.fixture
def imitation(monkeypatch):
    stand_in.install(monkeypatch)


@pytest.fixture(params=["card", "imitation"])
def gpu(request):
    request.getfixturevalue(request.param)


def only(*routes, **costs):
    return dask.config.set(spca_costs=Costs(routes=routes, **costs))


@pytest.mark.parametrize("quick_float64", [True, False])
@pytest.mark.parametrize("shape", [(20_000, 150), (600, 2300)])
def test_float32_keeps_its_bound(gpu, monkeypatch, tmp_path, shape, quick_float64):
    monkeypatch.setattr(products, "has_quick_float64", lambda: quick_float64)
    values = (np.random.default_rng(0).standard_normal(shape) + 10_000).astype("float32")
    with only(*Route, block_bytes=2**18):
        found = spca.covariance(stored(tmp_path / "x", values, (300, 100)), device="gpu")
    assert_covariance(found, values, 2e-6)


def test_land_gaps_and_empty_samples(gpu):
    values = planted(10_000)
    values[:, 3] = values[4000:9000] = values[:5000, 7] = values[-1, 9] = np.nan
    found = spca.covariance(da.from_array(values, (500, 5)), missing="mean", device="gpu")
    assert_covariance(found, values, 1e-12)
    with pytest.raises(spca.InputError, match="missing='mean'"):
        spca.covariance(values, device="gpu")


@pytest.mark.parametrize("route", list(Route))
def test_every_route_and_its_scores(gpu, tmp_path, route):
    values = planted(60 if route == Route.FACTORED else 900, 150, "float32")
    values[:, 40] = values[5, 2] = np.nan
    store, method = stored(tmp_path / "x", values, (30, 50)), "reduced"
    routes = (
        [route, Route.KEPT, Route.BY_ROWS] if route in (Route.KEPT, Route.FACTORED) else [route]
    )
    options = FIT | {"missing": "mean", "method": "covariance" if route == Route.FULL else method}
    with only(*routes):
        plan = spca.plan(store, device="gpu", **options)
        result = spca.fit(store, device="gpu", **options)
    assert (plan.route, plan.gpu_memory > 0) == (route, True)
    centred = assert_exact(result, values) * np.sqrt(len(values) - 1)
    expected = centred @ np.delete(result.loadings.values, 40, axis=1).T
    np.testing.assert_allclose(spca.transform(result, store, device="gpu"), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_counts_are_prepared_as_on_the_cpu(gpu, method, form):
    counts = form(np.random.default_rng(0).poisson(np.exp(planted(400, mean=0) / 4)).astype("f4"))
    options = FIT | {"preprocess": "lognorm", "clip": 3, "highly_variable": 20, "method": method}
    found, expected = spca.fit(counts, device="gpu", **options), spca.fit(counts, **options)
    assert_same_fit(found, expected)
    scores = spca.transform(found, counts, device="gpu")
    np.testing.assert_allclose(scores, spca.transform(expected, counts), atol=1e-4)


@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_covariates_gaps_and_resamples_are_as_on_the_cpu(gpu, method):
    data = ocean(400)
    data[7, 0, 1] = np.nan
    options = FIT | {"regress_out": ["season", "trend"], "missing": "mean", "resamples": 2}
    found = spca.fit(data, device="gpu", method=method, **options)
    expected = spca.fit(data, method=method, **options)
    assert_same_fit(found, expected)
    np.testing.assert_allclose(found.reproducibility, expected.reproducibility, atol=1e-4)
    scores = spca.transform(found, data, device="gpu")
    np.testing.assert_allclose(scores, spca.transform(expected, data), atol=1e-3)


@pytest.mark.parametrize(("first", "then"), [("gpu", "cpu"), ("cpu", "gpu")])
def test_a_checkpoint_resumes_on_the_other_device(gpu, tmp_path, first, then):
    store = stored(tmp_path / "x", values := planted(600), (50, 24))
    spca.covariance(store, checkpoint=tmp_path / "saved", device=first)
    (tmp_path / "saved/pass-1.npz").unlink()
    found = spca.covariance(store, checkpoint=tmp_path / "saved", device=then)
    assert_covariance(found, values, 1e-12)


def test_the_command_and_the_estimator(gpu, tmp_path):
    store = stored(tmp_path / "x.zarr", values := planted(), (50, 24))
    output = tmp_path / "result.nc"
    main(["fit", store, "--n-nonzero", "4", "--device", "gpu", "-o", str(output)])
    assert_exact(xr.load_dataset(output), values)
    model = spca.SparsePCA(**FIT, device="gpu")
    scores = model.fit_transform(values)
    np.testing.assert_allclose(scores, (values - values.mean(0)) @ model.components_.T, atol=1e-9)


def test_data_goes_up_once_and_only_the_sums_come_down(imitation, tmp_path):
    values = planted(40_000, 100, "float32")
    with only(*Route, block_bytes=2**18):
        spca.covariance(stored(tmp_path / "x", values, (500, 100)), device="gpu")
    assert values.nbytes <= stand_in.moved["up"] < 1.02 * values.nbytes
    assert 8 * 100**2 <= stand_in.moved["down"] < 2 * 8 * 100**2


def test_sparse_data_stays_on_the_cpu_where_that_is_quicker(gpu):
    def gpu_memory(density):
        data = scipy.sparse.random_array((3000, 2000), density=density, rng=0, format="csr")
        return spca.plan(data, method="covariance", device="gpu").gpu_memory

    assert gpu_memory(0.2) > 0 == gpu_memory(1e-4)


def test_the_plan_knows_the_memory_of_the_card(imitation, monkeypatch):
    monkeypatch.setattr(resources, "find_card", lambda: replace(find_card(), memory=2**30))
    data = da.zeros((2000, 15_000), chunks=(100, -1), dtype="float32")
    plan = spca.plan(data, device="gpu", memory_limit="64GB")
    assert (plan.method, 0 < plan.gpu_memory <= 2**30) == ("reduced", True)
    with pytest.raises(spca.InputError, match=r"1\.00 GiB that the GPU has free"):
        spca.covariance(data, device="gpu", memory_limit="64GB")


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("chunks", [None, (100, 24), (70, 10)])
def test_cupy_blocks_are_read_and_never_changed(card, chunks, device):
    import cupy

    held = cupy.asarray(values := planted(dtype="float32"))
    data = held if chunks is None else da.from_array(held, chunks, asarray=False)
    for method in ("covariance", "reduced"):
        result = spca.fit(data, device=device, method=method, features=np.arange(24) != 20, **FIT)
        assert_exact(result, np.where(np.arange(24) != 20, values, np.nan))
    expected = spca.transform(result, values)
    np.testing.assert_allclose(spca.transform(result, data, device=device), expected, atol=1e-9)
    np.testing.assert_array_equal(held.get(), values)


def test_a_cluster_shares_a_card(card, tmp_path):
    from distributed import Client

    store = stored(tmp_path / "x", values := planted(2000), (100, 24))
    with Client(n_workers=2, threads_per_worker=2, memory_limit="8GB", dashboard_address=None):
        result = spca.fit(store, device="gpu", **FIT)
        scores = spca.transform(result, store, device="gpu").values
    assert_exact(result, values)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), result.score_variance)


def test_no_cupy_is_an_error_that_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"needs cupy.*\[gpu\]"):
        spca.fit("no such store.zarr", device="gpu")


def test_no_card_is_an_error_that_says_so(card, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import dask_spca; dask_spca.fit([[1, 2], [3, 5]], device='gpu')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "InputError: device='gpu' needs an NVIDIA GPU" in done.stderr
