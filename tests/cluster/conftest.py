"""Stores and servers that the tests of clusters share."""

import dask
import pytest
from rigs import Site


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """A folder for stores that no test changes."""
    return tmp_path_factory.mktemp("stores")


@pytest.fixture
def site(stores):
    with Site(stores) as running:
        yield running


@pytest.fixture(autouse=True)
def two_threads():
    """Plans, and so the number of tasks, are the same on every machine."""
    with dask.config.set(num_workers=2):
        yield
