"""Fixtures and settings for the whole suite."""

import os
from pathlib import Path

import pytest
from gpu import stand_in
from hypothesis import settings

from dask_spca.passes.planning.resources import Resources

os.environ["MPLBACKEND"] = "agg"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "gpu", "stand-in"],
        default="cpu",
        help="run every call as if it had device='gpu', on a real card or on an imitation of CuPy",
    )


@pytest.fixture(scope="session", autouse=True)
def _device(request):
    device, active = request.config.getoption("device"), Resources.active
    with pytest.MonkeyPatch.context() as patch:
        if device == "stand-in":
            stand_in.install(patch)
        if device != "cpu":
            patch.setattr(Resources, "active", lambda limit, _="cpu": active(limit, "gpu"))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of third-party data sets, which the project does not ship."""
    if not os.environ.get("DASK_SPCA_DATA"):
        pytest.skip("DASK_SPCA_DATA is not set")
    return Path(os.environ["DASK_SPCA_DATA"])
