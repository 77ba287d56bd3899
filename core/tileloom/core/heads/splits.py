"""Choosing which examples to hold out."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn import model_selection

from tileloom.core.limits import Limits
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, listing
from tileloom.wire.settings import CrossValidation


def _check_classes(truth: Array, labels: Sequence[str], groups: Array | None, settings: CrossValidation) -> None:
    if groups is None:
        sizes, unit = truth.sum(axis=0), "pictures"
        needed = settings.folds if settings.scheme == "kfold" else 2
    else:
        sizes, unit, needed = np.array([len(set(groups[column])) for column in truth.T]), "groups", 2
    few = [f"{label!r} has {size}" for label, size in zip(labels, sizes, strict=True) if size < needed]
    if few:
        cure = "use fewer --folds, add pictures" if needed > 2 else "add pictures"
        raise InvalidInput(f"each class needs at least {needed} {unit}, but {listing(few)}; {cure}, or --ignore it")


def _stratified_sample(strata: Array, share: float, rng: np.random.Generator) -> Array:
    """That share of each stratum, but always leaving it a picture on each side if it has two."""
    members = [rng.permutation(np.flatnonzero(strata == stratum)) for stratum in np.unique(strata)]
    return np.sort(np.concatenate([m[: min(max(round(share * len(m)), 1), len(m) - 1)] for m in members]))


def held_out(
    truth: Array, labels: Sequence[str], groups: Array | None, settings: CrossValidation, seed: int, limits: Limits
) -> list[Array]:
    """The indices to test on in each fold. Truth is bool (N, classes); groups are numbered from 0."""
    _check_classes(truth, labels, groups, settings)
    units = np.arange(len(truth)) if groups is None else groups
    count = int(units.max()) + 1
    limits.check("folds", count if settings.scheme == "leave-one-out" else settings.folds, "the cross-validation")
    strata = np.unique(truth[:, ::-1], axis=0, return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    if settings.scheme == "leave-one-out":
        return [np.flatnonzero(units == unit) for unit in range(count)]
    if settings.scheme == "random" and groups is None:
        if np.bincount(strata).max() < 2:
            strata = np.zeros_like(strata)
        return [_stratified_sample(strata, settings.test_share, rng) for _ in range(settings.folds)]
    if settings.scheme == "random":
        size = min(math.ceil(settings.test_share * count), count - 1)
        return [np.flatnonzero(np.isin(units, rng.choice(count, size, replace=False))) for _ in range(settings.folds)]
    if count < settings.folds:
        raise InvalidInput(f"{settings.folds} folds need as many groups, and there are {count}; use fewer --folds")
    stratify = np.bincount(strata).max() >= settings.folds
    name = f"{'Stratified' if stratify else ''}{'' if groups is None else 'Group'}KFold"
    splitter = getattr(model_selection, name)(
        settings.folds, shuffle=settings.shuffle, random_state=seed if settings.shuffle else None
    )
    strata = _without_rare(strata, settings.folds)
    return [test for _, test in splitter.split(strata, strata, groups) if len(test)]


def _without_rare(strata: Array, folds: int) -> Array:
    """Sets of labels that are too rare for every fold form one stratum, or else join the largest."""
    sizes = np.bincount(strata)
    rare = sizes[strata] < folds
    return np.where(rare, len(sizes) if rare.sum() >= folds else sizes.argmax(), strata)
