"""What is done to a block before it is multiplied. No labels."""

from dask_spca.preparation.prepared_table import PreparedTable

__all__ = ["PreparedTable"]
