"""What passes compute from blocks. Arrays only: no dask and no labels."""

from dask_spca.reductions.centring import BadFeature, Missing
from dask_spca.reductions.means import Means
from dask_spca.reductions.moments import Moments, MomentsPass, merge_moments
from dask_spca.reductions.reduction import Block, Reduction

__all__ = [
    "BadFeature",
    "Block",
    "Means",
    "Missing",
    "Moments",
    "MomentsPass",
    "Reduction",
    "merge_moments",
]
