"""Chooses, for each batch, how it uses the CPU's cores."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tileloom.server.runtime.device import Tensor, concatenate

Run = Callable[[Tensor, bool], Tensor]
"""Runs a batch. The flag brings its result to the host."""

_LIGHT_MULTIPLICATIONS = 2e8
"""A few milliseconds of one core."""
_EVEN_SHARE = 0.85
"""Slices that keep less of the cores busy than this lose to onnxruntime's own threads."""


def share_cores(threaded: Run, solo: Run, multiplications: float, cores: int) -> Run:
    """Joins two sessions of one graph: with a thread for each core, and with one thread.

    A light batch takes one core, since waking more costs more than it gives. A heavy one is cut into a slice for
    each core, since some operators use only one of a session's threads. One with too few rows for that is threaded.
    `multiplications` is the graph's work for each value of its input.
    """
    pool = ThreadPoolExecutor(cores, "core")  # Its threads end when the result is dropped.

    def run(batch: Tensor, to_host: bool) -> Tensor:
        if math.prod(batch.shape) * multiplications <= _LIGHT_MULTIPLICATIONS:
            return solo(batch, to_host)
        rows = math.ceil(len(batch) / cores)
        if len(batch) < _EVEN_SHARE * rows * cores:
            return threaded(batch, to_host)
        results = pool.map(lambda start: solo(batch[start : start + rows], to_host), range(0, len(batch), rows))
        joined: Tensor = concatenate(list(results))
        return joined

    return run
