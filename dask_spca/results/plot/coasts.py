"""Coastlines from the files that cartopy has. Nothing is downloaded, so maps work offline."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.results.plot.placing import Extent

# Natural Earth's scales, and the narrowest map in degrees that each is fine enough for.
_SCALES = {"110m": 120, "50m": 15, "10m": 0}
_SHAPEFILE = "shapefiles/natural_earth/physical/ne_{}_coastline.shp"
_WORLD_PICTURE = "raster/natural_earth/50-natural-earth-1-downsampled.png"
_NARROWEST_TRACED = 8  # degrees; the picture's pixels are half a degree wide
_SEA = 0.14  # in the picture, blue exceeds red by more than this only over water


def coastlines_within(extent: Extent) -> list[Floats]:
    """Lines of longitudes and latitudes; none without cartopy."""
    if not find_spec("cartopy"):
        return []
    from cartopy import config

    west, east, south, north = extent
    width = max(east - west, north - south)
    files = [
        (width >= narrowest, file)
        for scale, narrowest in _SCALES.items()
        for folder in (config["pre_existing_data_dir"], config["data_dir"])
        if (file := Path(folder, _SHAPEFILE.format(scale))).exists()
    ]
    if files:
        lines = _read(next((file for fine_enough, file in files if fine_enough), files[-1][1]))
    else:
        picture = Path(config["repo_data_dir"], _WORLD_PICTURE)
        lines = _traced(picture) if width >= _NARROWEST_TRACED and picture.exists() else []
    turned = (line + (turn, 0) for line in lines for turn in (-360, 0, 360))  # noqa: RUF005
    return [
        line
        for line in turned
        if (line.max(axis=0) > (west, south)).all() and (line.min(axis=0) < (east, north)).all()
    ]


@cache
def _read(shapefile: Path) -> list[Floats]:
    from cartopy.io.shapereader import Reader

    shapes = Reader(shapefile).geometries()
    return [np.array(line.coords) for shape in shapes for line in getattr(shape, "geoms", [shape])]


@cache
def _traced(picture: Path) -> list[Floats]:
    """The edge of the sea in the picture of the world that comes with cartopy."""
    from contourpy import contour_generator
    from matplotlib.image import imread

    colours = imread(picture)
    blueness = np.pad(colours[..., 2] - colours[..., 0], ((0, 0), (0, 1)), "wrap")
    step = 180 / len(blueness)
    y, x = ((np.arange(size) + 0.5) * step for size in blueness.shape)
    lines = contour_generator(x - 180, 90 - y, blueness).lines(_SEA)
    return [np.asarray(line) for line in lines]
