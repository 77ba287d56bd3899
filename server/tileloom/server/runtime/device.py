"""A processor that runs graphs, and the arrays that stay on it between runs."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tileloom.core.limits import count_cores
from tileloom.core.model import kernels
from tileloom.core.model.kernels import Kernel
from tileloom.core.types import Array
from tileloom.wire.errors import ModelFailure, Unavailable
from tileloom.wire.settings import Precision

log = logging.getLogger(__name__)

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"

FATAL_ONLY = 4
_GROW_BY_DOUBLING, _GROW_BY_REQUEST = 0, 1
_MOST_JOINED = 16
_OUT_OF_MEMORY = re.compile(
    "failed to allocate|out of memory|alloc_failed|bad_alloc|available memory of", re.IGNORECASE
)
_PRIVATE = re.compile(r"\S*/\S+\.(cc|h|cu):\d+| ; GPU=.*", re.DOTALL)
"""onnxruntime's source paths, and the host's name, which follows the number of the GPU."""

# Failures are raised, and reported once by whoever catches them. onnxruntime's own lines would break the JSON log.
onnxruntime.set_default_logger_severity(FATAL_ONLY)


class OutOfMemory(ModelFailure):
    """A smaller batch may still fit."""


@dataclass(frozen=True)
class Device:
    gpu: int | None = None
    batch_bytes: int = 2**24
    """The activations of a full batch. On a CPU they should stay in the cache."""
    pads_batches: bool = False
    """Run only a few batch sizes, because each new shape costs a search for the best kernels."""
    precision: Precision | None = None
    """None leaves it to each model's manifest."""
    on_lost: Callable[[], None] = field(default=lambda: None, compare=False)
    """Called, from any thread, once this process can never use the device again."""

    @classmethod
    def cuda(cls, index: int) -> "Device":
        return cls(index, batch_bytes=2**30, pads_batches=True)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def batch_sizes(self, row_bytes: int, largest: int | None = None) -> tuple[int, ...]:
        """The batch sizes to run for inputs whose activations take so many bytes each, smallest first."""
        fitting = min(max(self.batch_bytes // row_bytes, 1), 1024)
        if self.pads_batches:
            largest = largest or 1 << (fitting.bit_length() - 1)
            return tuple(sorted({1, max(largest // 16, 1), max(largest // 4, 1), largest}))
        # Batch at least four where memory allows, so that loading the weights is amortised.
        fitting = max(fitting, 4) if row_bytes <= self.batch_bytes else 1
        return tuple(range(1, (largest or fitting) + 1))

    def providers(self, half: bool, channels_last: bool) -> list[Any]:
        if self.gpu is None:
            return [CPU]
        # TF32 changes float32 results in the fourth digit. But turning it off takes the tensor cores from float16 too.
        return [(CUDA, {"device_id": self.gpu, "use_tf32": int(half), "prefer_nhwc": int(channels_last)}), CPU]

    def open_session(
        self,
        graph: bytes,
        folder: Path | None = None,
        threads: int | None = None,
        half: bool = False,
        channels_last: bool = False,
        blocked: bool = True,
    ) -> Any:
        """`folder` holds the graph's external data. On a GPU the threads serve the nodes that are left on the CPU.

        `blocked` lets a CPU keep channels in blocks, which speeds up all but the narrowest convolutions.
        """
        _share_arena(self.gpu)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = threads or count_cores()
        if not blocked and self.gpu is None:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        # A planned block for each shape would be kept beside the shared arena's own.
        options.enable_mem_pattern = False
        options.enable_mem_reuse = self.gpu is not None  # It holds a dead tensor's memory for a later one of its shape.
        entries: dict[str, str | bytes] = {
            "force_spinning_stop": "1",  # Between runs the cores belong to decoding.
            "intra_op.allow_spinning": "1" if self.gpu is None else "0",
            "x64quantprecision": "1",  # Or 8-bit weights saturate on CPUs without VNNI.
            "use_env_allocators": "1",
            "use_device_allocator_for_initializers": "1",  # So that weights are freed with their session.
            "record_ep_graph_assignment_info": "0" if self.gpu is None else "1",
        } | ({"model_external_initializers_file_folder_path": os.fsencode(folder)} if folder else {})
        for key, value in entries.items():
            options.add_session_config_entry(f"session.{key}", value)
        session = onnxruntime.InferenceSession(graph, options, self.providers(half, channels_last), enable_fallback=0)
        if self.gpu is not None and CUDA not in session.get_providers():
            raise Unavailable("onnxruntime could not start its CUDA provider, which needs CUDA 13 and cuDNN 9")
        return session

    def run(self, session: Any, feed: Mapping[str, "Tensor"], outputs: Sequence[str], to_host: bool) -> list[Any]:
        """NumPy arrays with `to_host`, and else arrays that stay on this device."""
        try:
            if to_host and not any(isinstance(value, DeviceArray) for value in feed.values()):
                return list(session.run(outputs, feed))
            return self._run_bound(session, feed, outputs, to_host)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise self._explain(error) from None

    def _run_bound(
        self, session: Any, feed: Mapping[str, "Tensor"], outputs: Sequence[str], to_host: bool
    ) -> list[Any]:
        binding = session.io_binding()
        for name, value in feed.items():
            if isinstance(value, DeviceArray):
                binding.bind_ortvalue_input(name, value.value)
            else:
                binding.bind_cpu_input(name, value)
        for name in outputs:
            binding.bind_output(name, *(("cpu", 0) if to_host or self.gpu is None else ("cuda", self.gpu)))
        session.run_with_iobinding(binding)
        binding.clear_binding_inputs()  # The outputs keep their binding alive, and it would keep the inputs.
        return [value.numpy() if to_host else DeviceArray(self, value) for value in binding.get_outputs()]

    def run_kernel(self, kernel: Kernel, /, *inputs: "Tensor") -> list[Any]:
        feed = dict(zip(kernel.inputs, inputs, strict=True))
        return self.run(_kernel_session(self.gpu, kernel), feed, kernel.outputs, kernel.to_host)

    def _explain(self, error: Exception) -> Exception:
        """The error as a caller may see it. Only the log gets onnxruntime's own text."""
        if _OUT_OF_MEMORY.search(str(error)):
            self.release_memory()
            return OutOfMemory(f"{self} ran out of memory")
        log.error("a run on %s failed: %s", self, error)
        # Errors such as an illegal address kill the CUDA context for good. Whatever their text, the probe then fails.
        if self.gpu is not None and self.probe():
            self.on_lost()
            return Unavailable("the server's GPU has failed, and the server is stopping; send the call again")
        return ModelFailure(_PRIVATE.sub("", str(error).strip().rsplit(") ", 1)[-1]).strip())

    def probe(self) -> str | None:
        """Why the device cannot compute, or None if it can."""
        kernel, ones = kernels.probe(), np.ones((1, 1, 2, 2), np.float32)
        try:
            session = _kernel_session(self.gpu, kernel)
            (result,) = session.run(None, dict.fromkeys(kernel.inputs, ones))
        except Exception as error:
            return str(error)
        if left := self.nodes_on_cpu(session):
            return f"onnxruntime left {', '.join(left)} on the CPU"
        return None if result.item() == 16 else f"it computed {result.item()} in place of 16"

    def nodes_on_cpu(self, session: Any) -> dict[str, int]:
        """How many nodes of each operator a GPU's session runs on the CPU."""
        parts = [] if self.gpu is None else session.get_provider_graph_assignment_info()
        return dict(Counter(node.op_type for part in parts if part.ep_name != CUDA for node in part.get_nodes()))

    def release_memory(self) -> None:
        """Hand the arena's unused memory back to the system. onnxruntime does that only at the end of a run."""
        options, feed = onnxruntime.RunOptions(), {"values": np.zeros(1, np.float32), "rows": np.zeros(1, np.int64)}
        arenas = "cpu:0" if self.gpu is None else f"cpu:0;gpu:{self.gpu}"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
        try:
            _kernel_session(self.gpu, kernels.take("float32")).run(None, feed, options)
        except Exception as error:  # If the device has failed, the next real run reports it.
            log.warning("cannot release the memory of %s: %s", self, error)


@cache
def _share_arena(gpu: int | None) -> None:
    """One arena for all sessions on a device, so that memory follows the work in hand and not the number of models."""
    name, provider, options = ("Cpu", CPU, {}) if gpu is None else ("Cuda", CUDA, {"device_id": str(gpu)})
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo(name, kind, gpu or 0, onnxruntime.OrtMemType.DEFAULT)
    # On the host, pages cost nothing until they are used, and large regions leave fewer gaps.
    growth = _GROW_BY_DOUBLING if gpu is None else _GROW_BY_REQUEST
    sizes = {"max_dead_bytes_per_chunk": 2**16, "initial_growth_chunk_size_bytes": 2**26}
    arena = onnxruntime.OrtArenaCfg({"arena_extend_strategy": growth} | sizes)
    try:
        onnxruntime.create_and_register_allocator_v2(provider, memory, options, arena)
    except Exception as error:  # If the provider itself cannot start, opening a session says so.
        log.warning("each session will have an arena of its own: %s", error)


@lru_cache(1024)
def _kernel_session(gpu: int | None, kernel: Kernel) -> Any:
    """With one thread, since several blocks are in work at once."""
    device = Device(gpu)
    session = device.open_session(kernel.graph, threads=1)
    if left := device.nodes_on_cpu(session):
        log.warning("these nodes of tileloom's own graphs run on the CPU, which is slower: %s", left)
    return session


@cache
def _dtype_name(element_type: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


class DeviceArray:
    """An array that stays on its device. Picking, joining and reshaping rows run there too."""

    def __init__(self, device: Device, value: Any) -> None:
        self.device, self.value = device, value
        self.shape = tuple(value.shape())

    @property
    def dtype(self) -> str:
        return _dtype_name(self.value.element_type())

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice | Array) -> "DeviceArray":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return self._apply(kernels.take(self.dtype), np.arange(len(self))[rows])

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return self._apply(kernels.reshape(self.dtype), np.array(shape))

    def _apply(self, kernel: Kernel, *others: "Tensor") -> "DeviceArray":
        result: DeviceArray = self.device.run_kernel(kernel, self, *others)[0]
        return result


Tensor = Array | DeviceArray


def concatenate(parts: Sequence[Any]) -> Any:
    """Along the first axis, for arrays that are all on the host or all on one device."""
    if len(parts) == 1:
        return parts[0]
    if not isinstance(parts[0], DeviceArray):
        return np.concatenate(parts)
    if len(parts) > _MOST_JOINED:  # Each number of parts needs a session of its own.
        return concatenate([concatenate(parts[at : at + _MOST_JOINED]) for at in range(0, len(parts), _MOST_JOINED)])
    return parts[0].device.run_kernel(kernels.concatenate(parts[0].dtype, len(parts)), *parts)[0]
