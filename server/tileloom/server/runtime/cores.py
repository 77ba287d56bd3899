"""Chooses, for each batch, how it uses the CPU's cores."""

import math
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tileloom.core.types import Array

Run = Callable[[Array], Array]

_LIGHT_SECONDS = 0.005
_EVEN_SHARE = 0.85
"""Slices that keep less of the cores busy than this lose to onnxruntime's own threads."""


def share_cores(threaded: Run, solo: Run, example: Array, cores: int) -> Run:
    """One graph's runs with a thread for each core and with one thread, made into the faster for each batch.

    A light batch takes one core, since waking more costs more than it gives. A heavy one is cut into a slice for
    each core, since some operators use only one of a session's threads. One with too few rows for that is threaded.
    """

    def seconds(run: Run) -> float:
        return min(timeit.repeat(lambda: run(example), number=1, repeat=3))

    light_values = example.size * _LIGHT_SECONDS / seconds(solo) if seconds(threaded) < _LIGHT_SECONDS / 4 else 0
    pool = ThreadPoolExecutor(cores, "core")  # Its threads end when the result is dropped.

    def run(batch: Array) -> Array:
        if batch.size <= light_values:
            return solo(batch)
        rows = math.ceil(len(batch) / cores)
        if len(batch) < _EVEN_SHARE * rows * cores:
            return threaded(batch)
        slices = np.split(batch, range(rows, len(batch), rows))
        return np.concatenate(list(pool.map(solo, slices)))

    return run
