"""Prometheus metrics. Label values come from the server and its manifests, never from a caller."""

from collections.abc import Callable
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_SIZES = tuple(2**power for power in range(11))
_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)


class Metrics:
    """One server's. A family with labels is a function from their values to its child, which it remembers."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        add = self._add
        self.requests = add(Counter, "requests", "Finished calls.", "rpc", "model", "status")
        self.images = add(Counter, "images", "Images in Classify and ExtractFeatures calls.", "model", "status")
        self.request_seconds = add(Histogram, "request_seconds", "A call's time.", "rpc", "model", buckets=_SECONDS)
        self.stage_seconds = add(Histogram, "stage_seconds", "Time by stage.", "model", "stage", buckets=_SECONDS)
        self.batch_size = add(Histogram, "batch_size", "Real inputs in a batch.", "model", buckets=_SIZES)
        self.padding = add(Counter, "batch_padding", "Blank inputs that filled batches up.", "model")
        self.tiles = add(Counter, "tiles", "Tiles that were run.", "model")
        self.refusals = add(Counter, "refusals", "Calls turned away.", "reason")
        self.predictions = add(Counter, "predictions", "Images, or pixels, by class in live calls.", "model", "label")
        self.confidence = add(Histogram, "confidence", "The best score in live calls.", "model", buckets=_CONFIDENCES)
        self.model_info = add(Gauge, "model_info", "1 for the version being served.", "model", "version")
        self.model_broken = add(Gauge, "model_broken", "1 while a model's folder cannot be loaded.", "model")
        self.loads = add(Counter, "model_loads", "Attempts to load a model.", "model", "outcome")
        self.device_info = add(Gauge, "device_info", "1 for each device in use.", "device")
        self.gpu_memory = add(Gauge, "gpu_memory_bytes", "A GPU's memory, used and total.", "gpu", "state")
        self.utilization = Gauge(
            "utilization", "The share in use of the scarcest resource.", namespace="tileloom", registry=self.registry
        )
        for reason in ("overloaded", "limit_exceeded", "unauthenticated"):
            self.refusals(reason)

    def _add(self, kind: Any, name: str, text: str, *labels: str, **options: Any) -> Callable[..., Any]:
        return cache(kind(name, text, labels, namespace="tileloom", registry=self.registry, **options).labels)

    def device_seconds(self) -> float:
        """The time that the devices have spent running models."""
        name = "tileloom_stage_seconds_sum"
        samples = (
            sample for family in self.registry.restricted_registry([name]).collect() for sample in family.samples
        )
        return sum(sample.value for sample in samples if sample.labels["stage"] == "model")

    def watch(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(name, text, namespace="tileloom", registry=self.registry).set_function(read)

    def watch_gpus(self) -> None:
        """By the driver's numbering, which CUDA_VISIBLE_DEVICES does not change."""
        import pynvml

        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            pynvml.nvmlDeviceGetMemoryInfo(handle)  # Fail now, and not in every scrape.
            for state in ("used", "total"):
                self.gpu_memory(str(index), state).set_function(
                    lambda handle=handle, state=state: getattr(pynvml.nvmlDeviceGetMemoryInfo(handle), state)
                )
