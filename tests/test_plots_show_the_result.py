"""What is drawn is what the result holds."""

import io
import sys

import cartopy
import cartopy.crs
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapefile
import xarray as xr
from helpers import ocean, planted

import dask_spca as spca
from dask_spca.cli import main


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    for folder in ("data_dir", "pre_existing_data_dir"):
        monkeypatch.setitem(cartopy.config, folder, tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("show", ["loadings", "regression"])
def test_a_grid_is_a_map_with_latitude_upwards_and_land_masked(show):
    data = ocean().transpose("lon", "time", "lat").sortby("lat", ascending=False)
    result = spca.fit(data, n_nonzero=4)
    maps = [ax for ax in spca.plot.loadings(result, show=show).axes if ax.get_title("left")]
    expected = result[show].transpose("component", "lat", "lon").sortby("lat")
    drawn = [ax.collections[0].get_array().filled(np.nan) for ax in maps]
    np.testing.assert_array_equal(drawn, expected)


def test_named_features_are_bars_whose_labels_stay_text():
    names = [rf"$\nonsense{i}$" for i in range(24)]
    result = spca.fit(planted(), n_components=1, n_nonzero=4, feature_names=names)
    figure = spca.plot.loadings(result, n=3)
    figure.savefig(io.BytesIO())  # as mathematics, those names would not draw
    top, (ax,) = spca.top_features(result, n=3), figure.axes
    np.testing.assert_array_equal([bar.get_width() for bar in ax.patches], top.loading)
    labels = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    assert labels == list(top.feature)


def curves(figure):
    return {line.get_label(): line.get_xydata().T for line in figure.axes[0].lines}


def test_both_variance_figures_stand_beside_dense_pca():
    result = spca.fit(planted(), n_components=3, n_nonzero=2)
    drawn = curves(spca.plot.variance(result))
    np.testing.assert_array_equal(drawn["adjusted variance"][1], result.cumulative_variance_ratio)
    np.testing.assert_array_equal(drawn["reconstruction"][1], result.reconstruction_ratio)
    np.testing.assert_allclose(drawn["dense PCA"][1], result.pca_variance_ratio.cumsum())


def test_a_path_runs_from_the_sparsest_budget():
    curve = spca.path(planted(), [8, 2, 4])
    totals = curve.cumulative_variance_ratio.sel(component=2, budget=[2, 4, 8])
    drawn = curves(spca.plot.path(curve))["adjusted variance"]
    np.testing.assert_array_equal(drawn, [[2, 4, 8], totals])
    with pytest.raises(spca.InputError, match="not a path"):
        spca.plot.path(curve.sel(budget=2))


def test_show_draws_a_saved_path(tmp_path):
    spca.path(planted(), [2, 4]).to_netcdf(tmp_path / "path.nc")
    assert main(["show", str(tmp_path / "path.nc"), "--plot", str(tmp_path / "path.png")]) == 0
    assert plt.imread(tmp_path / "path.png").std() > 0


def field(lat, lon, centre):
    """Noise, and one pattern that is strongest at a place."""
    rng = np.random.default_rng(0)
    distance = np.hypot(lat - centre[0], (lon - centre[1] + 180) % 360 - 180)
    data = xr.DataArray(rng.standard_normal(20), dims="time") * np.exp(-((distance / 15) ** 2))
    return (data + 1e-3 * rng.standard_normal(data.shape)).assign_coords(lat=lat, lon=lon)


def globe(centre=(0, 180)):
    lat, lon = np.arange(-85.0, 90, 10), np.arange(0.0, 360, 10)
    return field(xr.DataArray(lat, {"lat": lat}), xr.DataArray(lon, {"lon": lon}), centre)


def peak(ax):
    """The latitude and longitude at which the strongest colour is drawn."""
    drawn = ax.collections[0]
    values = drawn.get_array()
    if values.ndim == 1:
        return drawn.get_offsets()[values.argmax()][::-1]
    corners = drawn.get_coordinates()
    return ((corners[1:, 1:] + corners[:-1, :-1]) / 2)[values == values.max()].mean(axis=0)[::-1]


@pytest.mark.parametrize(("west", "east"), [(120, 280), (-60, 30)])
def test_a_map_is_cropped_to_the_region_even_across_the_seam(west, east):
    region = {"lat": slice(-20, 40), "lon": slice(west, east)}
    result = spca.fit(globe((15, east - 10)), n_components=1, n_nonzero=5, features=region)
    (ax,) = spca.plot.loadings(result).axes
    assert (ax.get_xlim(), ax.get_ylim()) == ((west - 5, east + 5), (-20, 40))
    np.testing.assert_allclose(peak(ax), [15, east - 10])
    assert [ax.xaxis.get_major_formatter()(x) for x in (-30, 0, 150, 180, 270)] == (
        ["30°W", "0°", "150°E", "180°", "90°W"]
    )


@pytest.mark.parametrize("kind", ["curvilinear", "unstructured", "stations"])
def test_cells_are_drawn_at_their_true_coordinates(kind):
    step = 4 if kind == "stations" else 1
    i, j = (xr.DataArray(np.arange(0.0, 50, step), dims=dim) for dim in ("rlat", "rlon"))
    lat, lon = 10 + i + 0.4 * j, (150 + j - 0.3 * i + 180) % 360 - 180  # across the date line
    data = field(lat, lon, (46, -176)).assign_coords(rlat=i.values, rlon=j.values)
    if kind != "curvilinear":
        data = data.stack(cell=["rlat", "rlon"], create_index=False).drop_vars(["rlat", "rlon"])
    (ax,) = spca.plot.loadings(spca.fit(data, n_components=1, n_nonzero=9)).axes
    np.testing.assert_allclose(peak(ax) % 360, [46, 184], atol=0.1)
    assert np.ptp(ax.get_xlim()) < 75
    if kind != "stations":  # the grid is a parallelogram, with nothing in the map's corners
        blank = ax.collections[0].get_array().mask
        assert blank[[0, 0, -1, -1], [0, -1, 0, -1]].all()
        assert 0.3 < blank.mean() < 0.42


def test_each_level_in_use_has_a_panel_and_all_share_a_scale():
    depth = xr.DataArray([5.0, 50, 200], dims="depth", attrs={"units": "m"})
    data = xr.concat([globe(), 0.9 * globe(), globe()], depth).transpose(..., "depth")
    result = spca.fit(data, n_components=1, n_nonzero=8, features={"depth": [5, 50]})
    axes = spca.plot.loadings(result).axes
    assert [ax.get_title("left").split(", ")[1] for ax in axes] == ["depth 5 m", "depth 50 m"]
    for ax, level in zip(axes, (5, 50), strict=True):
        np.testing.assert_array_equal(
            ax.collections[0].get_array(), result.loadings.sel(component=1, depth=level)
        )
        assert ax.collections[0].get_clim()[1] == result.loadings.max()


def test_a_section_has_depth_downwards():
    depth = ("depth", [5.0, 50, 200, 400], {"positive": "down"})
    data = xr.DataArray(planted().reshape(-1, 6, 4), dims=("time", "lat", "depth"))
    result = spca.fit(
        data.assign_coords(lat=np.arange(6.0), depth=depth), n_components=1, n_nonzero=4
    )
    (ax,) = spca.plot.loadings(result).axes
    assert (ax.get_ylabel(), ax.yaxis_inverted()) == ("depth", True)
    np.testing.assert_array_equal(ax.collections[0].get_array(), result.loadings[0].T)


def test_coastlines_come_from_what_is_on_disk(tmp_path, monkeypatch):
    def coasts(**options):
        return spca.plot.loadings(result, **options).axes[0].collections[1].get_segments()

    result = spca.fit(globe(), n_components=1, n_nonzero=5)
    points = np.concatenate(coasts())
    for place, is_coast in (((20, -34.8), True), ((360 - 81.3, -4.7), True), ((220, -40), False)):
        assert (np.hypot(*(points - place).T).min() < 1) == is_coast  # two capes, and open sea
    assert coasts(coastlines=False) == []
    file = tmp_path / "shapefiles/natural_earth/physical/ne_110m_coastline"
    file.parent.mkdir(parents=True)
    with shapefile.Writer(file) as writer:
        writer.field("name")
        writer.line([[[-100, 0], [-90, 10]]])
        writer.record("shore")
    np.testing.assert_array_equal(coasts(), [[[260, 0], [270, 10]]])
    monkeypatch.setitem(sys.modules, "cartopy", None)
    assert coasts() == []


def test_a_map_follows_the_projection_of_its_axes():
    projection = cartopy.crs.Mercator()
    ax = plt.axes(projection=projection)
    spca.plot.loadings(
        spca.fit(globe((45, 30)), n_components=1, n_nonzero=5), ax=ax, coastlines=False
    )
    to_map = ax.collections[0].get_transform() - ax.transData
    expected = projection.transform_point(30, 45, cartopy.crs.PlateCarree())
    np.testing.assert_allclose(to_map.transform(peak(ax)[::-1]), expected)


@pytest.mark.parametrize(
    ("name", "n_panels"),
    [("loadings", 2), ("scores", 2), ("scree", 1), ("variance", 1), ("path", 1), ("summary", 3)],
)
def test_every_picture_takes_axes_or_a_figure(name, n_panels):
    drawn = spca.path(ocean(), [2, 4])
    drawn = drawn if name == "path" else drawn.sel(budget=4)
    drawn = spca.transform(drawn, ocean()) if name == "scores" else drawn
    draw, empty, (figure, axes) = getattr(spca.plot, name), plt.figure(), plt.subplots(n_panels)
    assert (draw(drawn, figure=empty), draw(drawn, ax=axes)) == (empty, figure)
    assert [ax.has_data() for ax in empty.axes + figure.axes] == [True] * 2 * n_panels
    assert len(plt.get_fignums()) == 2
    with pytest.raises(spca.InputError, match=f"has {n_panels} panels"):
        draw(drawn, ax=[])


def test_titles_name_the_variance_and_give_a_small_share_its_digits():
    cov = spca.Covariance.from_matrix(np.diag([9995.8, 4.2]))
    titles = [ax.get_title("left") for ax in spca.plot.loadings(spca.fit(cov, n_nonzero=1)).axes]
    assert titles[1] == "Component 2 (0.042% adjusted variance)"


def test_the_scree_plot_has_each_components_own_share():
    result = spca.fit(planted(), n_components=3, n_nonzero=2)
    figure = spca.plot.scree(result)
    heights = [bar.get_height() for bar in figure.axes[0].patches]
    np.testing.assert_array_equal(heights, result.explained_variance_ratio)
    np.testing.assert_array_equal(curves(figure)["dense PCA"][1], result.pca_variance_ratio)
    # Without component 1, no cumulative share of dense PCA is known.
    assert np.isnan(curves(spca.plot.variance(result.sel(component=[2, 3])))["dense PCA"][1]).all()


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_scores_are_series_in_order_of_time(calendar):
    data = ocean().assign_coords(time=xr.date_range("2000", periods=120, calendar=calendar))
    scores = spca.transform(spca.fit(data, n_nonzero=4), data).compute()
    figure = spca.plot.scores(scores[::-1])
    figure.savefig(io.BytesIO())
    np.testing.assert_array_equal([ax.lines[-1].get_ydata() for ax in figure.axes], scores.T)
    times = 2000 + np.arange(120) / 360 if calendar == "360_day" else data.time
    np.testing.assert_array_equal(figure.axes[0].lines[-1].get_xdata(), times)


def test_samples_without_an_order_are_dots_coloured_by_their_label():
    scores = spca.transform(spca.fit(planted(), n_components=3, n_nonzero=4), planted()).compute()
    kinds = np.where(scores[:, 0] > 0, "$up", "down")
    first, second = spca.plot.scores(scores.assign_coords(kind=("sample", kinds)), by="kind").axes
    np.testing.assert_array_equal(second.collections[0].get_offsets(), scores[:, 1:])
    legend = second.get_legend()
    keys = {
        t.get_text(): h.get_color()
        for t, h in zip(legend.texts, legend.legend_handles, strict=True)
    }
    expected = [keys[kind.replace("$", r"\$")] for kind in kinds]
    np.testing.assert_array_equal(first.collections[0].get_facecolors(), expected)
    with pytest.raises(spca.InputError, match="by names 'kind'"):
        spca.plot.scores(scores, by="kind")
