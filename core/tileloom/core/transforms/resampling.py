"""Resampling, one axis at a time. The weights for an axis are a sparse matrix of (new length, old length)."""

import math
from typing import Any

import numpy as np

from tileloom.core.types import Array

Weights = Any
"""SciPy's `csr_array`. SciPy is slow to import, and most models do not resample."""

_BLOCK = 32
"""How many rows of weights are made dense and multiplied at once."""
_SPLINE_REACH = 14
"""Past this many samples a cubic spline's weights are below float32's precision."""


def _weights(taps: Array, values: Array, length: int) -> Weights:
    """From each row's source indices and their weights. An index past an edge stands for the edge."""
    from scipy.sparse import csr_array

    rows = np.repeat(np.arange(len(taps)), taps.shape[1])
    columns = np.clip(taps, 0, length - 1).astype(np.intp).ravel()
    matrix = csr_array((values.ravel().astype(np.float32), (rows, columns)), shape=(len(taps), length))
    matrix.eliminate_zeros()
    return matrix


def centres(old: int, new: int) -> Array:
    """Where new samples lie among old ones, if both span the same extent."""
    return (np.arange(new) + 0.5) * (old / new) - 0.5


def nearest(positions: Array, length: int) -> Weights:
    return _weights(np.floor(positions + 0.5)[:, None], np.ones(len(positions)), length)


def linear(positions: Array, length: int) -> Weights:
    taps = np.floor(positions)[:, None] + [0, 1]
    return _weights(taps, 1 - np.abs(taps - positions[:, None]), length)


def cubic_spline(positions: Array, length: int) -> Weights:
    """SciPy's interpolation of order 3, with the edge repeated: its response to one sample, at each distance."""
    from scipy.ndimage import map_coordinates

    taps = np.floor(positions)[:, None] + np.arange(-_SPLINE_REACH, _SPLINE_REACH + 1)
    impulse = np.zeros(4 * _SPLINE_REACH + 1)
    impulse[2 * _SPLINE_REACH] = 1
    distances = positions[:, None] - taps + 2 * _SPLINE_REACH
    return _weights(taps, map_coordinates(impulse, distances[None], order=3), length)


def antialiased(old: int, new: int) -> Weights:
    """Pillow's bilinear resize, whose triangle widens as it shrinks."""
    positions, radius = centres(old, new), max(1, old / new)
    taps = np.floor(positions)[:, None] + np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    values = np.maximum(1 - np.abs(taps - positions[:, None]) / radius, 0) * ((taps >= 0) & (taps < old))
    return _weights(taps, values / values.sum(axis=1, keepdims=True), old)


def selection(indices: Array, length: int) -> Weights:
    """Picks these samples. One that lies outside gives 0."""
    return _weights(indices[:, None], (indices >= 0) & (indices < length), length)


def resample(values: Array, weights: Weights, axis: int) -> Array:
    """float32 values, with these weights applied along an axis."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    source = np.ascontiguousarray(values, np.float32).reshape(math.prod(before), values.shape[axis], math.prod(after))
    result = np.zeros((len(source), weights.shape[0], source.shape[2]), np.float32)
    # The weights lie in a narrow band, so blocks of it go to BLAS with few zeros.
    for start in range(0, weights.shape[0], _BLOCK):
        block = weights[start : start + _BLOCK]
        if not block.nnz:
            continue
        used = slice(block.indices.min(), block.indices.max() + 1)
        dense, target = block[:, used].toarray(), result[:, start : start + _BLOCK]
        if source.shape[2] == 1:
            np.matmul(source[:, used, 0], dense.T, out=target[..., 0])
        else:
            np.matmul(dense, source[:, used], out=target)
    return result.reshape(*before, -1, *after)
