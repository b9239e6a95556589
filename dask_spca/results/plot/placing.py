"""Where the cells of a regular, curvilinear or unstructured grid lie on a map."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.labels.storable import Variable
from dask_spca.results.plot.views import box_around, edges

type Extent = tuple[float, float, float, float]  # west, east, south, north

_MOST_DOTS = 2000
_PIXELS = 400_000
_SEAM_SLACK = 5  # degrees by which a gap must beat the grid's own seam to take its place


@dataclass(frozen=True)
class Placement:
    """A mesh with the edges `x` and `y`, or dots there. It spans the cells in use."""

    x: Floats
    y: Floats
    cells: Index  # which one each box or dot shows; -1 for none
    extent: Extent


def place(latitude: Variable, longitude: Variable, in_use: Mask) -> Placement | None:
    """`in_use` has the latitude's dimensions, and then any others of the longitude's."""
    y, x = (axis.values for axis in xr.broadcast(xr.DataArray(latitude), xr.DataArray(longitude)))
    known = (np.abs(y) <= 90.001) & (np.abs(x) <= 720)
    if not (in_use := in_use & known).any():
        return None
    x = _unbroken(x, x[in_use])
    if latitude.ndim == longitude.ndim == 1 and x.ndim == 2 and known.all():
        return _regular(x[0], y[:, 0], in_use)
    if (x.ndim == 1 and in_use.sum() <= _MOST_DOTS) or known.sum() < 9:
        x, y = x[in_use], y[in_use]
        margin = 0.06 * float(max(np.ptp(x), np.ptp(y))) or 1
        return Placement(x, y, np.flatnonzero(in_use), _around(x, y, margin))
    return _nearest(x, y, known, in_use)


def _unbroken(longitudes: Floats, used: Floats) -> Floats:
    """Turned so that the map's edge falls in the widest stretch that is not in use."""
    ring = np.unique(used % 360)
    gaps = np.diff(ring, append=ring[0] + 360)
    if np.ptp(used) <= 360 and gaps.max() < 360 - np.ptp(used) + _SEAM_SLACK:
        return longitudes
    west = ring[gaps.argmax()] + gaps.max() / 2
    return np.asarray((longitudes - west) % 360 + west - 360)


def _regular(x: Floats, y: Floats, in_use: Mask) -> Placement:
    mesh = np.ix_(np.argsort(y), np.argsort(x))
    cells, used = np.arange(in_use.size).reshape(in_use.shape)[mesh], in_use[mesh]
    rows, columns = box_around(used)
    x, y = edges(np.sort(x), columns), edges(np.sort(y), rows).clip(-90, 90)
    return Placement(x, y, cells[rows, columns], (x[0], x[-1], y[0], y[-1]))


def _nearest(x: Floats, y: Floats, known: Mask, in_use: Mask) -> Placement:
    """Each pixel shows the nearest cell on the sphere, so seams and poles need no care."""
    from scipy.spatial import KDTree

    points = _on_sphere(np.where(known, x, np.nan), np.where(known, y, np.nan))
    tree = KDTree(points[known], balanced_tree=False)
    # How far a cell reaches. A pixel beyond that lies outside the grid.
    if x.ndim == 2 and min(x.shape) > 1:
        steps = np.nansum(np.square(np.gradient(points, axis=(0, 1))), axis=(0, -1))
        reach = 0.55 * np.sqrt(steps[known])
    else:
        reach = tree.query(points[known], [6])[0][:, 0]
    margin = np.rad2deg(np.median(reach[in_use[known]])) / 1.5 or 1
    west, east, south, north = extent = _around(x[in_use], y[in_use], margin)
    step = np.sqrt((east - west) * (north - south) / _PIXELS)
    x = np.linspace(west, east, 2 + int((east - west) / step))
    y = np.linspace(south, north, 2 + int((north - south) / step))
    pixels = _on_sphere(*np.meshgrid((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2))
    distance, nearest = tree.query(pixels, distance_upper_bound=reach.max())
    inside = distance <= np.append(reach, 0)[nearest]
    cells = np.where(inside, np.append(np.flatnonzero(known), -1)[nearest], -1)
    return Placement(x, y, cells, extent)


def _around(x: Floats, y: Floats, margin: float) -> Extent:
    sideways = min(margin, (360 - float(np.ptp(x))) / 2)
    south, north = np.clip([y.min() - margin, y.max() + margin], -90, 90)
    return float(x.min() - sideways), float(x.max() + sideways), south, north


def _on_sphere(longitude: Floats, latitude: Floats) -> Floats:
    x, y = np.deg2rad(longitude), np.deg2rad(latitude)
    return np.stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)], axis=-1)
