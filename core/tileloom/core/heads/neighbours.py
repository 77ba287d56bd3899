"""Heads that answer with the nearest training picture: nearest, eigenfaces and fisherfaces.

Their settings were chosen on faces, traffic signs and digits together; docs/heads.md has the comparison.
"""

import numpy as np
from sklearn.covariance import shrunk_covariance
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import softmax

from tileloom.core.heads.base import OnEpoch
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_EIGEN_VARIANCE = 0.95
_FISHER_VARIANCE = 0.99
_FISHER_SHRINKAGE = 0.3
_MOST_COMPONENTS = 500
_LARGEST_EXACT = 3000
_BLOCK = 1024
SHARPNESS = 20.0
"""Probabilities are the softmax of so many times the scaled squared distances, negated."""


def principal_axes(centred: Array, share: float) -> Array:
    """(D, components): the fewest axes that hold this share of the variance."""
    count, length = centred.shape
    if min(count, length) > _LARGEST_EXACT:
        pca = PCA(_MOST_COMPONENTS, svd_solver="randomized", random_state=0).fit(centred)
        axes: Array = pca.components_[: np.searchsorted(pca.explained_variance_ratio_.cumsum(), share) + 1].T
        return axes
    # Of the two products the smaller has the same eigenvalues, and is far quicker than an SVD.
    product = centred @ centred.T if count < length else centred.T @ centred
    values, vectors = (np.flip(part, -1) for part in np.linalg.eigh(product.astype(np.float64)))
    if values[0] <= 0:
        raise InvalidInput("all of the pictures have the same features")
    kept = min(int(np.searchsorted(values.cumsum() / values.sum(), share)) + 1, _MOST_COMPONENTS)
    axes = vectors[:, :kept]
    return np.asarray(
        centred.T @ (axes / np.sqrt(values[:kept])).astype(np.float32) if count < length else axes, np.float32
    )


def _fisher_axes(centred: Array, ids: Array) -> Array:
    """Shrinkage keeps the scatter within classes from being singular, as it is with few pictures of each."""
    if len(ids) == ids.max() + 1:
        raise InvalidInput("fisherfaces needs at least two training pictures of some class")
    axes = principal_axes(centred, _FISHER_VARIANCE)
    reduced = (centred @ axes).astype(float)
    residuals = reduced - np.array([reduced[ids == own].mean(axis=0) for own in range(ids.max() + 1)])[ids]
    within, total = (shrunk_covariance(rows.T @ rows / len(rows), _FISHER_SHRINKAGE) for rows in (residuals, reduced))
    # This is scikit-learn's LDA in NumPy alone. That one also uses SciPy's BLAS, whose threads spin against NumPy's.
    try:
        whitening = np.linalg.inv(np.linalg.cholesky(within)).T
    except np.linalg.LinAlgError:
        raise InvalidInput("fisherfaces needs pictures that differ within a class") from None
    directions = whitening @ np.linalg.eigh(whitening.T @ (total - within) @ whitening)[1][:, ::-1]
    projection: Array = axes @ directions[:, : ids.max()].astype(np.float32)
    return projection


class NeighbourHead:
    """With several labels an item, each set of labels that occurs is a class of its own."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def fit(self, features: Array, truth: Array, on_epoch: OnEpoch) -> None:
        sets, ids = np.unique(truth[:, ::-1], axis=0, return_inverse=True)
        self.label_sets: Array = sets[:, ::-1].astype(np.float32)
        self.mean: Array = features.mean(axis=0)
        self.axes: Array | None = None
        if self._kind == "eigenfaces":
            self.axes = principal_axes(features - self.mean, _EIGEN_VARIANCE)
        elif self._kind == "fisherfaces":
            self.axes = _fisher_axes(features - self.mean, ids)
        # On a line, as for Fisher's two classes, an angle says only which side a point is on.
        self.by_angle = self._kind != "eigenfaces" and (features if self.axes is None else self.axes).shape[1] > 1
        order = np.argsort(ids, kind="stable")
        self.gallery = self.project(features)[order]
        self.starts = np.searchsorted(ids[order], np.arange(len(sets)))
        self.spread = float(self.gallery.var(axis=0).sum()) or 1.0

    def project(self, features: Array) -> Array:
        projected = features if self.axes is None else (features - self.mean) @ self.axes
        return np.asarray(normalize(projected) if self.by_angle else projected)

    def _distances(self, features: Array) -> Array:
        """The squared distance to each class's nearest picture, as a share of the pictures' variance."""
        blocks = np.split(self.project(features), range(_BLOCK, len(features), _BLOCK))
        squared = (euclidean_distances(block, self.gallery, squared=True) for block in blocks)
        return np.concatenate([np.minimum.reduceat(block, self.starts, axis=1) / self.spread for block in squared])

    def probabilities(self, features: Array) -> Array:
        return np.asarray(np.minimum(softmax(-SHARPNESS * self._distances(features)) @ self.label_sets, 1))

    def matches(self, features: Array) -> Array:
        return np.asarray(1 / (1 + self._distances(features)))
