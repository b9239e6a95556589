"""The commands give the library's numbers; a failure is one message and changes no file."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_exact, contents, ocean, planted, stored

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.cli.demo import PATCHES


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored(tmp_path / "sst.zarr", ocean(), (50, 5, 6))
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def refused(capsys, folder):
    def refused(line, message):
        before = contents(folder)
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert status != 0
        assert out == ""
        assert re.fullmatch(f"dask-spca: .*{message}.*\n", err), err
        assert contents(folder) == before

    return refused


@pytest.mark.parametrize("output", ["result.zarr", "result.nc"])
def test_fit_show_and_transform(run, output):
    printed = run(f"fit sst.zarr -o {output} --n-components 3 --n-nonzero 4")
    result = xr.load_dataset(output)
    xr.testing.assert_identical(result, spca.fit("sst.zarr", n_components=3, n_nonzero=4))
    second = result.sel(component=2)
    row = [
        f"{second.explained_variance:.4g}",
        f"{second.explained_variance_ratio:.2%}",
        f"{second.reconstruction_ratio:.2%}",
        f"{result.pca_variance_ratio[:2].sum():.2%}",
        f"{second.score_correlation[0]:+.2f} (1)",
        f"{second.loadings.max():+.3f}",
    ]
    assert f" 2 4 {' '.join(row)} lat=-30, lon=60" in " ".join(printed.split())
    assert printed.startswith("27 features, 120 samples; covariance route, 1 pass\n")
    assert run(f"show {output}") == printed
    run(f"transform {output} sst.zarr -o scores-{output}")
    xr.testing.assert_allclose(
        xr.load_dataarray(f"scores-{output}"), spca.transform(result, ocean())
    )


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--n-nonzero 4 3,2 --no-refine", {"n_nonzero": [4, 3, 2], "refine": False}),
        ("--n-nonzero 0.2 --disjoint", {"n_nonzero": 0.2, "disjoint": True}),
        ("--l0 0.01 --l1 0.3 --tol 1e-9", {"l0": 0.01, "l1": 0.3, "tol": 1e-9}),
        ("--keep-variance 0.8 --nonnegative", {"keep_variance": 0.8, "nonnegative": True}),
        ("--weights coslat --standardize", {"weights": "coslat", "standardize": True}),
        ("--no-center --precision float64", {"center": False, "precision": "float64"}),
        ("--missing mean --fill-value -999", {"missing": "mean", "fill_value": -999}),
        ("--fill-value none --method reduced", {"fill_value": None, "method": "reduced"}),
        ("--variables sst --sample-dims time", {"variables": "sst", "sample_dims": "time"}),
        (
            "--features lat=-60:0 lon=:120",
            {"features": {"lat": slice(-60, 0), "lon": slice(None, 120)}},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_are_the_python_ones(run, words, options):
    run(f"fit sst.zarr -o result.nc {words}")
    xr.testing.assert_identical(xr.load_dataset("result.nc"), spca.fit("sst.zarr", **options))


def test_path(run):
    printed = run("path sst.zarr --budgets 2,4 8 -o path.zarr")
    curve = xr.load_dataset("path.zarr")
    xr.testing.assert_identical(curve, spca.path("sst.zarr", [2, 4, 8]))
    assert f" 4 8 {curve.cumulative_variance_ratio[1, -1]:.2%} " in " ".join(printed.split())
    assert run("show path.zarr") == printed


def test_plan_needs_no_chunk(run, folder):
    for chunk in folder.glob("sst.zarr/sst/c/*/*/*"):
        chunk.write_bytes(b"not for reading")
    printed = " ".join(run("plan sst.zarr --n-components 3").split())
    assert "120 samples x 30 features route covariance" in printed
    assert f"{120 * 30 * 4 / 1024:.2f} kiB" in printed


def test_demo_finds_the_planted_patches(run):
    leaders = re.findall(r"[%)] +\+0\.\d+ lat=(\S+), lon=(\S+)", run("demo"))
    assert [(int(lat), int(lon)) for lat, lon in leaders] == list(PATCHES)


def test_several_netcdf_files(run):
    ocean()[:50].to_netcdf("a.nc")
    ocean()[50:].to_netcdf("b.nc")
    run("fit b.nc a.nc -o result.zarr")
    assert_exact(xr.load_dataset("result.zarr"), ocean())


def test_a_progress_bar_shows_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["fit", "sst.zarr"])
    assert "pass 1" in capsys.readouterr().err
    main(["fit", "sst.zarr", "--no-progress"])
    assert capsys.readouterr().err == ""


@pytest.mark.filterwarnings("always::dask_spca.ConvergenceWarning")
def test_an_early_stop_is_one_warning_and_a_mark(capsys):
    np.save("noise.npy", np.random.default_rng(0).standard_normal((200, 60)))
    assert main(["fit", "noise.npy", "--l1", "0.05", "--max-iter", "1"]) == 0
    out, err = capsys.readouterr()
    assert re.fullmatch("dask-spca: warning: .* did not converge .*\n", err)
    assert "* did not converge" in out


def test_labels_stay_text(run, refused):
    names = ["[bold]a[/bold]", "\x1b[2Jb", ":smile:", "007", *map(str, range(20))]
    frame = pd.DataFrame(planted(), columns=names)
    frame.to_parquet("table.parquet")
    printed = run("fit table.parquet --n-components 1 --features 007 :smile: -o result.zarr")
    assert "007" in printed
    printed = run(
        "fit table.parquet --n-components 1 --n-nonzero 3 --features 0 " + " ".join(names[:3])
    )
    assert all(text in printed for text in ("[bold]a[/bold]", r"\x1b[2Jb", ":smile:"))
    assert xr.load_dataset("result.zarr").feature.values.tolist() == names
    frame.iloc[5, 1] = np.inf
    frame.to_parquet("table.parquet")
    refused("fit table.parquet", re.escape(r"\x1b[2Jb holds an infinity"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("fit", "required: STORE"),
        ("fit sst.zarr --n-comp 3", "unrecognized"),
        ("fit sst.zarr --n-nonzero many", "--n-nonzero"),
        ("fit sst.zarr --storage-options {", "--storage-options"),
        ("fit typo.zarr -o out.zarr", "typo.zarr does not exist"),
        ("fit . -o ../out.zarr", "no zarr array or group"),
        ("fit nothing://sst.zarr", "nothing"),
        ("fit sst.zarr -o out.zarr --variables slp", "Set variables to 'sst'"),
        ("fit sst.zarr -o out.zarr --n-components 28", "27 .*direction"),
        ("fit sst.zarr --n-nonzero 3 --l1 0.1", "Give only one"),
        ("fit sst.zarr --features lat=1.2.3:4", "needs numbers"),
        ("fit sst.zarr --device gpu", "no GPU"),
        ("fit sst.zarr -o no/out.zarr", "folder no does not exist"),
        ("fit sst.zarr -o memory://out.zarr", "path on this machine"),
        ("fit sst.zarr -o out.csv", "zarr or netCDF"),
        ("path sst.zarr --budgets 3 --n-nonzero 2", "Leave out n_nonzero"),
        ("show sst.zarr", "not a result"),
        ("show sst.zarr/zarr.json", "Cannot read"),
        ("transform sst.zarr sst.zarr", "Add -o"),
    ],
)
def test_bad_input_is_one_message(refused, line, message):
    refused(line, message)


def test_an_output_is_replaced_only_when_asked(run, refused, folder):
    run("fit sst.zarr -o result.zarr")
    refused("fit sst.zarr -o result.zarr --n-components 3", "exists.*--overwrite")
    run("fit sst.zarr -o result.zarr --n-components 3 --overwrite")
    assert xr.load_dataset("result.zarr").sizes["component"] == 3
    (folder / "thesis").mkdir()
    (folder / "thesis/draft.tex").write_text("years of work")
    refused("fit sst.zarr -o thesis --overwrite", "not a zarr store")
    assert {path.name for path in folder.iterdir()} == {"result.zarr", "sst.zarr", "thesis"}


def test_the_output_is_never_an_input(run, refused, folder):
    ocean().to_netcdf("part1.nc")
    (folder / "link.zarr").symlink_to("sst.zarr")
    run("fit sst.zarr -o result.zarr")
    for line in (
        "fit sst.zarr -o sst.zarr",
        "fit sst.zarr -o link.zarr",
        "fit sst.zarr -o sst.zarr/result",
        "fit sst.zarr/sst -o sst.zarr",
        f"fit file://{folder}/sst.zarr -o sst.zarr",
        f"fit local://{folder}/sst.zarr -o sst.zarr",
        f"fit simplecache::file://{folder}/sst.zarr -o sst.zarr",
        "fit part*.nc -o part1.nc",
        "fit sst.zarr --checkpoint sst.zarr/progress",
        "transform result.zarr sst.zarr -o result.zarr",
        "show result.zarr --plot result.zarr/picture.png",
    ):
        refused(f"{line} --overwrite", "overlaps the input")


@pytest.mark.parametrize("output", ["scores.zarr", "scores.nc"])
def test_a_failure_while_writing_leaves_what_was_there(run, refused, folder, output):
    holed = ocean()
    holed[-1, 0, 3] = np.nan
    stored(folder / "holed.zarr", holed, (10, 5, 6))
    run("fit sst.zarr -o result.zarr")
    refused(f"transform result.zarr holed.zarr -o {output}", "missing='mean'")
    run(f"transform result.zarr sst.zarr -o {output}")
    refused(f"transform result.zarr holed.zarr -o {output} --overwrite", "missing='mean'")


def test_an_interruption_leaves_nothing(refused, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("dask_spca._util.files.flush", interrupt)
    refused("fit sst.zarr -o result.zarr", "interrupted")


@pytest.mark.parametrize("standardize", [False, True])
def test_sea_surface_temperature_chunked_along_every_dimension(run, real_data, standardize):
    sst = xr.load_dataset(real_data / "climate/sst.mnmean.nc").sst.drop_encoding()
    stored("noaa.zarr", sst, (40, 30, 50))
    run("fit noaa.zarr -o r.zarr --n-components 3 --n-nonzero 200" + " --standardize" * standardize)
    result = xr.open_zarr("r.zarr").load()
    assert result.loadings.dims == ("component", "lat", "lon")
    assert_exact(result, sst, standardize=standardize)
    constant = np.ptp(sst.values, axis=0) == 0
    assert constant.sum() == 194
    assert not result.loadings.values[:, constant].any()
