"""Which processors run the models. Nothing falls back to the CPU in silence."""

import ctypes
import io
import logging
import os
import re
from contextlib import redirect_stdout

import onnxruntime

from tileloom.server.runtime.device import CUDA, Device
from tileloom.wire.errors import InvalidSettings, Unavailable

log = logging.getLogger(__name__)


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


def has_gpu() -> bool:
    """Whether the driver finds one, be it usable or not."""
    try:
        return _count_gpus() > 0
    except Unavailable:
        return False


def _load_cuda_libraries() -> None:
    """From NVIDIA's wheels. onnxruntime prints its failures to standard output, which is for results."""
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    for line in filter(None, printed.getvalue().splitlines()):
        log.info("onnxruntime: %s", line)


def _open_gpus(count: int, index: int | None) -> list[Device]:
    if CUDA not in onnxruntime.get_available_providers():
        raise Unavailable("this onnxruntime is the CPU build; install tileloom's gpu extra instead of cpu")
    if index is not None and index >= count:
        raise Unavailable(f"the last GPU is cuda:{count - 1}")
    _load_cuda_libraries()
    devices = [Device.cuda(gpu) for gpu in (range(count) if index is None else [index])]
    for device in devices:  # onnxruntime lists CUDA as available even where it cannot work.
        if cause := device.probe():
            raise Unavailable(f"{device} does not work: {cause}")
    return devices


def choose_devices(request: str) -> list[Device]:
    """The devices for "auto", "cpu", "cuda" (every GPU) or "cuda:N". TILELOOM_DEVICE takes the place of "auto"."""
    if request == "auto":
        request = os.environ.get("TILELOOM_DEVICE") or request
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
