"""Several workers' metrics as one server's."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

_ADDED_GAUGES = ("_in_flight", "_waiting", "_depth", "reserved_bytes", "_memory_bytes", "_open_fds")


def _combiner(family: Metric, sample: str) -> Callable[[list[float]], float]:
    if sample.endswith(("_created", "_start_time_seconds")):
        return min
    if family.type != "gauge" or (sample.endswith(_ADDED_GAUGES) and "gpu" not in sample):
        return sum
    return statistics.fmean if sample.endswith("utilization") else max


def merge(workers: Iterable[Sequence[Metric]]) -> list[Metric]:
    """Counts and amounts are added up. A state, such as a broken model, holds if it does in any worker."""
    families: dict[str, Metric] = {}
    values: dict[tuple[str, str, tuple[tuple[str, str], ...]], list[float]] = defaultdict(list)
    for collected in workers:
        for family in collected:
            families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                values[family.name, sample.name, tuple(sample.labels.items())].append(sample.value)
    for (name, sample_name, labels), found in values.items():
        families[name].samples.append(Sample(sample_name, dict(labels), _combiner(families[name], sample_name)(found)))
    return list(families.values())


def totals(collected: Sequence[Metric]) -> list[Metric]:
    """What outlives a worker, so that no counter goes back when one is replaced."""
    return [family for family in collected if family.type != "gauge"]
