"""What is drawn is what the result holds."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import ocean, planted

import dask_spca as spca
from dask_spca.cli import main


@pytest.fixture(autouse=True)
def _close_figures():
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
