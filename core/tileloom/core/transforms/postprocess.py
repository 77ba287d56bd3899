"""Cleaning up masks, on any number of axes."""

import numpy as np

from tileloom.core.types import Array


def clean_mask(ids: Array, min_size: int = 0, largest: bool = False) -> Array:
    """Class ids in which each class has lost its components of under `min_size` pixels, or all but its largest.

    What is removed becomes class 0, which is itself left as it is. Pixels that touch at a corner are connected.
    """
    if min_size <= 1 and not largest:
        return ids
    from scipy import ndimage

    cleaned = ids.copy()
    neighbours = np.ones((3,) * ids.ndim, bool)
    # Each class is labelled within its own bounding box, so that many small classes cost little.
    for class_id, box in enumerate(ndimage.find_objects(ids), 1):
        if box is None:
            continue
        inside = ids[box] == class_id
        components = ndimage.label(inside, neighbours)[0][inside]
        sizes = np.bincount(components)
        kept = sizes >= min_size
        if largest:
            kept &= np.arange(len(sizes)) == sizes.argmax()
        cleaned[box][inside] = np.where(kept, class_id, 0).astype(ids.dtype)[components]
    return cleaned
