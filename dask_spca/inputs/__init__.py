"""Turns anything that users pass into a lazily read table and its labels."""

from dask_spca.inputs.source import Source, open_source

__all__ = ["Source", "open_source"]
