"""Which processors run the models. Nothing falls back to the CPU in silence."""

import ctypes
import logging
import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from tileloom.wire.errors import InvalidSettings, Unavailable
from tileloom.wire.settings import Precision

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Device:
    gpu: int | None = None
    batch_pixels: int = 2**16
    """How many input pixels make a full batch."""
    pads_batches: bool = False
    """Run only a few batch sizes, because each new shape costs a search for the best kernels."""

    precision: Precision | None = None
    """None leaves it to each model's manifest."""

    @classmethod
    def cuda(cls, index: int) -> "Device":
        return cls(index, batch_pixels=2**21, pads_batches=True)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def batch_sizes(self, pixels: int, largest: int | None = None) -> tuple[int, ...]:
        """The batch sizes to run for inputs of so many pixels, smallest first."""
        fitting = min(max(self.batch_pixels // pixels, 1), 1024 if self.pads_batches else 64)
        if not self.pads_batches:
            fitting = max(fitting, min(4 * self.batch_pixels // pixels, 4))  # Four share each read of the weights.
            return tuple(range(1, (largest or fitting) + 1))
        largest = largest or 1 << (fitting.bit_length() - 1)
        return tuple(sorted({1, max(largest // 16, 1), max(largest // 4, 1), largest}))

    def open_session(self, graph: bytes, channels_last: bool = False, threads: int | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Failures are raised, and reported once by whoever catches them.
        options.intra_op_num_threads = threads or (count_cores() if self.gpu is None else 1)
        # Between runs the cores belong to decoding and stitching.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # On the CPU a planned block for each shape gains no speed, and nearly doubles a large tile's memory.
        options.enable_mem_pattern = self.gpu is not None
        providers: list[Any] = ["CPUExecutionProvider"]
        if self.gpu is not None:
            # TF32, which is on by default, would change results in the fourth digit.
            providers.insert(0, (_CUDA, {"device_id": self.gpu, "use_tf32": 0, "prefer_nhwc": int(channels_last)}))
        session = onnxruntime.InferenceSession(graph, options, providers=providers, enable_fallback=0)
        if self.gpu is not None and _CUDA not in session.get_providers():
            raise Unavailable("onnxruntime could not start its CUDA provider, which needs CUDA 13 and cuDNN 9")
        return session


def _count_gpus() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise Unavailable("no NVIDIA driver is installed") from None
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        raise Unavailable(f"the NVIDIA driver finds no GPU (CUDA status {status})")
    return count.value


def _prove(device: Device) -> None:
    """Run a convolution, since onnxruntime lists CUDA as available even where it cannot work."""
    import onnx.parser

    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "probe (float[1,1,3,3] x, float[1,1,2,2] w) => (float[1,1,2,2] y) { y = Conv(x, w) }"
    )
    feed = {"x": np.ones((1, 1, 3, 3), np.float32), "w": np.ones((1, 1, 2, 2), np.float32)}
    try:
        device.open_session(graph.SerializeToString()).run(None, feed)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise Unavailable(f"{device} does not work: {error}") from None


def _open_gpus(count: int, index: int | None) -> list[Device]:
    if _CUDA not in onnxruntime.get_available_providers():
        raise Unavailable("this onnxruntime is the CPU build; install tileloom's gpu extra instead of cpu")
    if index is not None and index >= count:
        raise Unavailable(f"the last GPU is cuda:{count - 1}")
    onnxruntime.preload_dlls()
    devices = [Device.cuda(gpu) for gpu in (range(count) if index is None else [index])]
    for device in devices:
        _prove(device)
    return devices


def choose_devices(request: str) -> list[Device]:
    """The devices for "auto", "cpu", "cuda" (every GPU) or "cuda:N"."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", request)
    if not match:
        raise InvalidSettings(f"the device is auto, cpu, cuda or cuda:N; got {request!r}")
    if request == "cpu":
        return [Device()]
    count = 0
    try:
        count = _count_gpus()
        return _open_gpus(count, int(match[1]) if match[1] else None)
    except Unavailable as cause:
        if request != "auto":
            raise Unavailable(f"cannot use --device {request}: {cause}") from None
        log.log(logging.WARNING if count else logging.INFO, "running on the CPU, because %s", cause)
        return [Device()]
