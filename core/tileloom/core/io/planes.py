"""Three orthogonal planes of a volume, as one picture."""

import numpy as np

from tileloom.core.types import Array, Geometry, Shape

_GAP = 4


def largest_component_centre(marked: Array) -> Shape:
    """The marked voxel that is nearest the centre of the largest component; the volume's centre if none is marked."""
    from scipy import ndimage

    components, count = ndimage.label(marked, np.ones((3,) * marked.ndim, bool))
    if not count:
        return tuple(side // 2 for side in marked.shape)
    voxels = np.argwhere(components == np.bincount(components[marked]).argmax())
    return tuple(voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()].tolist())


def three_planes(volume: Array, point: Shape, geometry: Geometry, side: int) -> Array:
    """The planes through a point of (x, y, z, ...) values, side by side, with square pixels and at most `side` high.

    They are axial, coronal and sagittal if the orientation is known, with the patient's right on the left, as
    radiologists see them. Otherwise they are xy, xz and yz. Values are picked, so class ids stay class ids.
    """
    order, flipped = [0, 1, 2], [False] * 3
    if geometry.affine:
        from nibabel.orientations import io_orientation

        world_axes, directions = io_orientation(geometry.matrix).T
        order, flipped = np.argsort(world_axes).tolist(), (directions > 0).tolist()
    extents = np.multiply(volume.shape[:3], geometry.spacing)
    picks = []
    for axis, length in enumerate(np.maximum(1, np.rint(extents * side / extents.max())).astype(int)):
        indices = ((np.arange(length) + 0.5) * volume.shape[axis] / length).astype(int)
        picks.append(indices[::-1] if flipped[axis] else indices)
    planes = []
    for across, down, through in (
        (order[0], order[1], order[2]),
        (order[0], order[2], order[1]),
        (*order[1:], order[0]),
    ):
        plane = np.moveaxis(volume, (through, down, across), (0, 1, 2))[point[through]]
        planes.append(plane[np.ix_(picks[down], picks[across])])
    height, width = max(map(len, planes)), sum(plane.shape[1] + _GAP for plane in planes) - _GAP
    picture, left = np.zeros((height, width, *volume.shape[3:]), volume.dtype), 0
    for plane in planes:
        top = (height - len(plane)) // 2
        picture[top : top + len(plane), left : left + plane.shape[1]] = plane
        left += plane.shape[1] + _GAP
    return picture
