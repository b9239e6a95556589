"""`resamples` equals explicit refits of the halves, and tells real components from noise."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import CountingStore, assert_exact, assert_same_fit, ocean, planted, reopened, stored
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.fitting.resampling.splits import Splits
from dask_spca.inputs import open_source
from dask_spca.options import FitOptions
from dask_spca.passes.planning.costs import Costs, Route

SPARSITY = {"n_components": 2, "n_nonzero": 4, "tol": 1e-14}
# The method, and the only routes that the planner may take.
WAYS = {
    "folds": ("covariance", tuple(Route)),
    "memory": ("reduced", tuple(Route)),
    "rows": ("reduced", (Route.BY_ROWS,)),
    "columns": ("reduced", (Route.BY_COLUMNS,)),
}


def halves_of(data, **options):
    asked = FitOptions(**options)
    splits = Splits.of(open_source(data, asked), asked)
    return [[splits.folds.mask(half) for half in pair] for pair in splits.pairs]


def refitted(result, values, halves, analysed, **options):
    """The four variables, from plain fits of the halves and NumPy in float64."""
    used = ~np.isnan(result.feature_mean.values.ravel())
    loadings = result.loadings.values.reshape(2, -1)[:, used]
    selected, cosines, variance, reconstruction = [], [], [], []
    for pair in halves:
        first, second = (analysed(values[:, used], rows) for rows in pair)
        matched = []
        for own, other in ((first, second), (second, first)):
            found = spca.fit(own, method="covariance", center=False, **options).loadings.values
            basis, triangle = np.linalg.qr(other @ found.T)
            variance.append(np.cumsum(triangle.diagonal() ** 2) / (other**2).sum())
            reconstruction.append(np.cumsum(((basis.T @ other) ** 2).sum(1)) / (other**2).sum())
            matched.append(found[linear_sum_assignment(-np.abs(loadings @ found.T))[1]])
        selected += [half != 0 for half in matched]
        cosines.append(np.abs((matched[0] * matched[1]).sum(axis=1)))
    frequency = np.full((2, len(used)), np.nan)
    frequency[:, used] = np.mean(selected, axis=0)
    return {
        "selection_frequency": frequency.reshape(result.loadings.shape),
        "reproducibility": np.median(cosines, axis=0),
        "held_out_variance_ratio": np.mean(variance, axis=0),
        "held_out_reconstruction_ratio": np.mean(reconstruction, axis=0),
    }


def centred(values, rows):
    return np.nan_to_num(values[rows] - np.nanmean(values[rows], axis=0))


def assert_evidence(result, expected, atol):
    for name, values in expected.items():
        np.testing.assert_allclose(result[name], values, atol=atol, rtol=0, err_msg=name)


@pytest.mark.parametrize(
    ("case", "way"),
    [
        *(("prepared", way) for way in WAYS),
        *((case, "folds") for case in ("gaps", "dropped", "sparse")),
        *(("gaps", "columns"), ("dropped", "memory"), ("sparse", "rows")),
    ],
)
def test_the_evidence_equals_explicit_refits(case, way, tmp_path):
    data, (method, routes) = ocean(240, "float64"), WAYS[way]
    options, analysed = {"resamples": 2}, centred
    if case == "prepared":
        data = data.assign_coords(donor=("time", np.arange(240) % 7))
        options |= {"resample_by": "donor", "regress_out": "trend", "standardize": True}
        options |= {"samples": np.arange(240) >= 30, "features": {"lat": slice(-70, 40)}}

        def analysed(values, rows):
            design = np.vander(np.flatnonzero(rows), 2)
            left = values[30:][rows] - design @ np.linalg.lstsq(design, values[30:][rows])[0]
            return left / left.std(axis=0, ddof=1)

    elif case != "sparse":
        data[5:9, 0, 2] = np.nan
        options["missing"] = "mean" if case == "gaps" else "drop_features"
    source = stored(tmp_path / "x.zarr", data, (240, 1, 3) if way == "columns" else (25, 5, 6))
    values = data.values.reshape(240, -1)
    if case == "sparse":
        source = scipy.sparse.csr_array(values := np.maximum(planted(240, mean=0), 0))
    with dask.config.set(spca_costs=Costs(routes, n_tasks=2, most_cells=2000)):
        result = spca.fit(source, method=method, **SPARSITY, **options)
        plain = {name: value for name, value in options.items() if "resample" not in name}
        assert_same_fit(result, spca.fit(source, method=method, **SPARSITY, **plain), 1e-9)
    halves = halves_of(source, **SPARSITY, **options)
    assert all((first ^ second).all() for first, second in halves)
    assert_evidence(result, refitted(result, values, halves, analysed, **SPARSITY), 1e-7)


@pytest.mark.parametrize("way", ["folds", "memory"])
def test_each_budget_of_a_path_has_its_own_evidence(way, tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -32768}
    path = stored(tmp_path / "x.zarr", ocean(), (25, 5, 6), encoding=packing)
    values = xr.open_zarr(path, consolidated=False).sst.values.reshape(120, -1)
    curve = spca.path(path, [4, 3], n_components=2, resamples=2, method=WAYS[way][0])
    for budget in (3, 4):
        result, halves = curve.sel(budget=budget), halves_of(path, resamples=2)
        expected = refitted(result, values, halves, centred, n_components=2, n_nonzero=budget)
        assert_evidence(result, expected, 1e-4)


def test_planted_components_are_reproducible_and_the_others_are_not():
    result = spca.fit(planted(400, 300, size=10), n_components=6, n_nonzero=10, resamples=5)
    assert (result.reproducibility[:3] > 0.9).all()
    assert (result.reproducibility[3:] < 0.4).all()
    assert (result.selection_frequency[0, :10] == 1).all()


@pytest.mark.parametrize(("shape", "memory"), [((48, 20_000), 0), ((600, 300), 0.9)])
def test_noise_is_not_reproducible(shape, memory):
    noise = np.random.default_rng(0).standard_normal(shape, "float32")
    noise = lfilter([1], [1, -memory], noise, axis=0).astype("float32")
    result = spca.fit(noise, n_components=2, n_nonzero=10, resamples=3 if memory else 1)
    assert (result.reproducibility < 0.4).all()


def test_a_component_that_one_sample_drives_is_not_reproducible():
    values = planted(400, 100)
    values[123, 50:54] += 300
    result = spca.fit(values, n_components=3, n_nonzero=4, resamples=5)
    assert np.flatnonzero(result.loadings[0]).tolist() == [50, 51, 52, 53]
    assert result.reproducibility[0] < 0.4 < 0.9 < result.reproducibility[1:].min()


@pytest.mark.parametrize("by", [None, "time.month"])
def test_the_full_route_reads_each_chunk_once(by, tmp_path):
    stored(tmp_path, ocean(400), (32, 5, 3))
    store, options = CountingStore(tmp_path), SPARSITY | {"resamples": 20, "resample_by": by}
    assert "40 fits, from folds" in str(plan := spca.plan(store, **options))
    result = spca.fit(store, **options)
    assert {count for key, count in store.reads.items() if "sst" in key} == {1}
    assert plan.passes == result.n_passes == 1
    assert_exact(result, ocean(400))


def test_halves_share_their_passes_as_memory_allows(tmp_path):
    path, found = stored(tmp_path, planted(240, 600), (20, 600)), {}
    options = SPARSITY | {"resamples": 4, "method": "reduced"}
    with dask.config.set(spca_costs=Costs((Route.BY_ROWS,))):
        each = spca.plan(path, **options).halves.each.peak_memory
        for together, limit in ((8, None), (2, 3 * each)):
            plan = spca.plan(path, memory_limit=limit, **options)
            assert f"8 fits, {together} at a time" in str(plan)
            found[together] = spca.fit(path, memory_limit=limit, **options)
            assert found[together].n_passes <= 1.5 * plan.passes
    assert 2 * found[8].n_passes < found[2].n_passes
    np.testing.assert_allclose(found[8].reproducibility, found[2].reproducibility, atol=1e-6)


def test_the_full_route_takes_more_passes_where_the_folds_do_not_fit(tmp_path):
    values = planted(240, 700)
    path, options = stored(tmp_path, values, (20, 700)), SPARSITY | {"resamples": 2}
    result = spca.fit(path, method="covariance", memory_limit="50MB", **options)
    assert result.n_passes > 1
    assert_evidence(
        result, refitted(result, values, halves_of(path, **options), centred, **SPARSITY), 1e-7
    )


@pytest.mark.parametrize("way", ["folds", "rows"])
def test_a_checkpoint_holds_the_halves_too(way, tmp_path, monkeypatch):
    path, (method, routes) = stored(tmp_path / "x.zarr", planted(), (50, 24)), WAYS[way]
    options = SPARSITY | {"resamples": 1, "method": method, "checkpoint": tmp_path / "saved"}
    with dask.config.set(spca_costs=Costs(routes, n_tasks=2)):
        first = spca.fit(path, **options)
        monkeypatch.setattr("dask_spca.table.zarr_storage.ZarrStorage.read", None)
        xr.testing.assert_identical(spca.fit(path, **options), first)


def test_groups_stay_together():
    donors = np.random.default_rng(0).integers(30, size=300)
    frame = pd.DataFrame(planted()).add_prefix("x").assign(donor=donors)
    for first, second in halves_of(frame, resamples=5, resample_by="donor"):
        assert not set(donors[first]) & set(donors[second])
        assert 100 < first.sum() < 200
    assert spca.fit(frame, resamples=1, resample_by="donor").sizes["feature"] == 24


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (planted(20), {}, "at least 24 samples"),
        (planted(24), {"n_components": 12}, "leaves a half with 12"),
        (ocean(), {"resample_by": "time.year"}, "has 1 group"),
        (ocean(), {"resample_by": "donor"}, "resample_by names 'donor'"),
        (ocean(), {"resamples": None, "resample_by": "time.month"}, "no effect without"),
        (ocean().assign_coords(d=("time", [np.nan, *range(119)])), {"resample_by": "d"}, "no 'd'"),
        (np.outer(np.arange(48) == 0, [1.0, 2.0]), {"n_components": 1}, "cannot fit one half"),
    ],
)
def test_too_little_to_split_is_a_clear_error(data, options, message):
    with pytest.raises(spca.InputError, match=message):
        spca.fit(data, **{"resamples": 3} | options)


def test_a_covariance_has_no_samples_to_split():
    with pytest.raises(spca.InputError, match="needs the samples"):
        spca.fit(spca.covariance(planted()), resamples=3)


def test_the_estimator_the_command_and_the_exports_show_it(tmp_path, capsys):
    pytest.importorskip("sklearn")
    path, saved = stored(tmp_path / "x.zarr", ocean(), (25, 5, 6)), str(tmp_path / "r.zarr")
    result = spca.SparsePCA(resamples=3, resample_by="time.month", **SPARSITY).fit(path).result_
    line = "--n-components=2 --n-nonzero=4 --resamples=3 --resample-by=time.month"
    assert main(["fit", path, "-o", saved, *line.split()]) == 0
    xr.testing.assert_equal(xr.open_zarr(saved), reopened(result, tmp_path / "again.zarr"))
    printed = capsys.readouterr().out
    assert f"{float(result.score_correlation[1, 0]):+.2f} (1)" in printed
    assert f" {float(result.reproducibility[1]):.2f} " in printed
    top = spca.top_features(saved).iloc[-1]
    cell = result.selection_frequency.sel(component=2, lat=top.lat, lon=top.lon)
    assert top.selection_frequency == cell


def test_the_plots_show_it():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    curve = spca.path(ocean(), [2, 4], n_components=2, resamples=3)
    result = curve.sel(budget=4)
    (ax,) = spca.plot.reproducibility(result).axes
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], result.reproducibility)
    lines = {line.get_label(): line.get_ydata() for line in spca.plot.path(curve).axes[0].lines}
    expected = curve.held_out_variance_ratio.sel(component=2)
    np.testing.assert_allclose(lines["adjusted variance, held out"], expected)
    assert spca.plot.loadings(result, show="selection_frequency").axes
    with pytest.raises(spca.InputError, match="resamples=20"):
        spca.plot.reproducibility(spca.fit(ocean()))
    pyplot.close("all")
