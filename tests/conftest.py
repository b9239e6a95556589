"""Fixtures and settings for the whole suite."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "agg"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of third-party data sets, which the project does not ship."""
    if not os.environ.get("DASK_SPCA_DATA"):
        pytest.skip("DASK_SPCA_DATA is not set")
    return Path(os.environ["DASK_SPCA_DATA"])
