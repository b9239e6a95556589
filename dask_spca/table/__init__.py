"""Stored arrays seen as one samples-by-features table that is read in blocks. No labels."""

from dask_spca.table.decoding import Decoding
from dask_spca.table.grid import Box, Grid
from dask_spca.table.storage import InMemory, Storage
from dask_spca.table.table import Band, Part, Region, Table

__all__ = ["Band", "Box", "Decoding", "Grid", "InMemory", "Part", "Region", "Storage", "Table"]
