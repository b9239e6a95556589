"""What features and samples are called, and what users choose by those names."""

from dask_spca.labels.labels import Labels

__all__ = ["Labels"]
