"""`objective`, `max_features`, `certify` and `n_nonzero="auto"`, by every route and way in."""

import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import CountingStore, assert_exact, planted, stored, supports
from matplotlib.figure import Figure

import dask_spca as spca
from dask_spca.cli import main

PREDICT = {"objective": "reconstruction"}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    values = planted(300, 2200, "float32", size=30)
    path = stored(tmp_path_factory.mktemp("wide") / "data.zarr", values, (50, 2200))
    return values, path, spca.covariance(path)


@pytest.mark.parametrize(
    "options",
    [
        {**PREDICT, "n_nonzero": 4},
        {**PREDICT, "max_features": 9, "nonnegative": True, "weights": np.linspace(2, 1, 2200)},
        {**PREDICT, "keep_variance": 0.95},
        {"max_features": 45},
        {"n_nonzero": "auto"},
    ],
    ids=lambda options: " ".join(options),
)
def test_the_reduced_route_nears_the_full_one(wide, options, tmp_path):
    values, path, covariance = wide
    full = spca.fit(covariance, n_components=3, **options)
    found = spca.fit(path, n_components=3, method="reduced", checkpoint=tmp_path / "c", **options)
    assert found.attrs["method"] == "reduced"
    assert found.attrs["n_passes"] <= 5
    assert_exact(found, values, options.get("weights", 1), rtol=1e-4)
    figure = "reconstruction_ratio" if "objective" in options else "cumulative_variance_ratio"
    assert found[figure][-1] >= 0.995 * full[figure][-1]
    assert found.loadings.any("component").sum() <= options.get("max_features", np.inf)
    if options.get("n_nonzero") == "auto":
        assert supports(found) == supports(full)
        assert found.n_nonzero.min() >= 30


def test_markers_come_from_every_pattern_where_members_come_from_one():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((400, 200))
    values[:, :10] += 5 * rng.standard_normal((400, 1))  # few, and alike
    values[:, 10:] += 1.5 * rng.standard_normal((400, 1))  # many, and noisy
    assert max(supports(spca.fit(values, n_nonzero=[5]))[0]) < 10
    assert min(supports(spca.fit(values, n_nonzero=[5], **PREDICT))[0][-3:]) >= 10


def test_auto_on_wide_noise_ends_in_few_passes(tmp_path):
    values = np.random.default_rng(0).standard_normal((60, 6000), "float32")
    path = stored(tmp_path / "noise.zarr", values, (10, 6000))
    result = spca.fit(path, n_nonzero="auto", method="reduced", checkpoint=tmp_path / "c")
    assert result.n_nonzero.values.tolist() == [1, 1]
    assert result.attrs["n_passes"] <= 4


def test_a_path_of_panels_equals_its_fits():
    values = planted()
    curve = spca.path(values, max_features=[12, 3, 6], n_components=3, **PREDICT)
    assert curve.budget.values.tolist() == [12, 3, 6]
    for size in (3, 6, 12):
        one = spca.fit(values, max_features=size, n_components=3, **PREDICT)
        assert_exact(curve.sel(budget=size), values)
        assert curve.loadings.sel(budget=size).any("component").sum() == size
        assert (
            curve.reconstruction_ratio.sel(budget=size)[-1] >= one.reconstruction_ratio[-1] - 1e-9
        )
    (line, *_) = spca.plot.path(curve, figure=Figure()).axes[0].get_lines()
    assert line.get_xdata().tolist() == [3, 6, 12]


def test_certify_takes_a_route_that_holds_the_covariance(wide):
    _, path, _ = wide
    assert spca.plan(path, n_nonzero=5, certify=True).passes == 1
    few = planted(40, 3000)
    result = spca.fit(few, n_nonzero=4, refine=False, certify=True, method="reduced")
    np.testing.assert_allclose(result.variance_bound, result.explained_variance, rtol=1e-6)
    assert "variance_bound" not in spca.fit(few, n_nonzero=4)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((5000, 3000), {"method": "reduced"}), ((5000, 90_000), {"memory_limit": "2GB"})],
)
def test_certify_is_refused_before_reading_where_it_is_not_held(tmp_path, shape, options):
    zarr.create_array(tmp_path / "a.zarr", shape=shape, chunks=(10, shape[1]), dtype="f4")[:10] = 1
    store = CountingStore(tmp_path / "a.zarr")
    with pytest.raises(spca.InputError, match="certify"):
        spca.fit(store, n_nonzero=5, certify=True, **options)
    assert len(store.reads) <= 1  # a look at one chunk


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**PREDICT, "l1": 0.1}, "only for objective='variance'"),
        ({**PREDICT, "certify": True}, "only for objective='variance'"),
        ({**PREDICT, "n_nonzero": "auto"}, "only for objective='variance'"),
        ({"objective": "error"}, "'variance' or 'reconstruction'"),
        ({"max_features": 5, "n_nonzero": 2}, "Give only one"),
        ({"max_features": 5, "disjoint": True}, "turn disjoint off"),
        ({"max_features": 2, "n_components": 3}, "at least 3 features"),
        ({"max_features": 0.5}, "whole number"),
        ({"max_features": [4, 5]}, "Use path"),
        ({"n_nonzero": "Auto"}, "or 'auto'"),
        ({"n_nonzero": ["auto", 3]}, "whole number"),
    ],
    ids=str,
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(spca.InputError, match=message):
        spca.fit(planted(), **options)


@pytest.mark.parametrize(
    ("budgets", "options", "message"),
    [
        (None, {}, "needs budgets"),
        ([2, 3], {"max_features": 5}, "list max_features"),
        (None, {"max_features": 5}, "must be a list"),
        (None, {"max_features": [5, 5]}, "repeats"),
    ],
)
def test_a_path_varies_one_thing(budgets, options, message):
    with pytest.raises(spca.InputError, match=message):
        spca.path(planted(), budgets, **options)


@pytest.mark.parametrize(
    ("words", "options", "printed"),
    [
        ("fit --n-nonzero 4 --certify --no-refine", {"n_nonzero": 4, "refine": False}, "optimal"),
        ("fit --n-nonzero auto", {"n_nonzero": "auto"}, "non-zeros"),
        (
            "fit --objective reconstruction --max-features 5",
            {**PREDICT, "max_features": 5},
            "5 feat",
        ),
        ("path --max-features 3 5 --certify", {"max_features": 5}, "gap"),
    ],
)
def test_flags_and_the_estimator_equal_fit(tmp_path, capsys, words, options, printed):
    np.save(data := tmp_path / "data.npy", values := planted())
    command, *flags = words.split()
    assert main([command, str(data), *flags, "-o", str(tmp_path / "out.nc")]) == 0
    assert printed in capsys.readouterr().out
    saved, expected = xr.load_dataset(tmp_path / "out.nc"), spca.fit(values, **options).loadings
    np.testing.assert_allclose(saved.loadings.values.reshape(-1, 2, 24)[-1], expected, atol=1e-6)
    np.testing.assert_allclose(spca.SparsePCA(**options).fit(values).components_, expected)


@pytest.mark.parametrize(
    "options", [{"n_nonzero": "auto", "certify": True}, {**PREDICT, "max_features": 6}], ids=str
)
def test_halves_are_fitted_with_the_same_options(options):
    result = spca.fit(planted(), resamples=2, **options)
    assert result.held_out_reconstruction_ratio[-1] > 0.95 * result.reconstruction_ratio[-1]
