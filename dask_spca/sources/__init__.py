"""Turns anything that users pass into a lazily read table and its labels."""

from .labels import Labels
from .source import Source, open_source

__all__ = ["Labels", "Source", "open_source"]
