"""Block kernels and the merging of their results. Arrays only: no dask and no labels."""

from .centring import BadFeature, Missing
from .means import Means
from .scatter import Moments, fold_moments, merge_moments

__all__ = ["BadFeature", "Means", "Missing", "Moments", "fold_moments", "merge_moments"]
