"""Block kernels and the merging of their results. Arrays only: no dask and no labels."""

from dask_spca.reductions.centring import BadFeature, Missing
from dask_spca.reductions.means import Means
from dask_spca.reductions.moments import Moments, fold_moments, merge_moments

__all__ = ["BadFeature", "Means", "Missing", "Moments", "fold_moments", "merge_moments"]
