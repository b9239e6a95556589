"""Stored arrays seen as one samples-by-features table that is read in blocks. No labels."""

from .decoding import Decoding
from .grid import Box, Grid
from .storage import InMemory, Storage
from .table import Band, Part, Region, Table

__all__ = ["Band", "Box", "Decoding", "Grid", "InMemory", "Part", "Region", "Storage", "Table"]
