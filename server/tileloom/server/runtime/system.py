"""What a bug report needs to know of the machine. It holds no host name and no path."""

import platform
from contextlib import suppress
from importlib import metadata

import onnxruntime

from tileloom.core.limits import count_cores

_PACKAGES = ("tileloom", "onnxruntime", "onnxruntime-gpu", "onnx", "grpcio", "numpy", "pillow")
_CUDA_PACKAGES = ("nvidia-cuda-runtime", "nvidia-cudnn-cu13")


def _gpus() -> dict[str, str]:
    try:
        import pynvml

        pynvml.nvmlInit()
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        found = {"NVIDIA driver": f"{pynvml.nvmlSystemGetDriverVersion()}, for CUDA {cuda // 1000}.{cuda % 1000 // 10}"}
        for index in range(pynvml.nvmlDeviceGetCount()):
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(gpu)
            gibibytes = pynvml.nvmlDeviceGetMemoryInfo(gpu).total / 2**30
            found[f"GPU {index}"] = f"{pynvml.nvmlDeviceGetName(gpu)}, sm_{major}{minor}, {gibibytes:.0f} GiB"
    except ImportError:
        return {"NVIDIA driver": "not asked, since the gpu extra is not installed"}
    except Exception as error:  # NVML's errors are made as its module loads.
        return {"NVIDIA driver": f"no answer ({error})"}
    return found


def describe_system() -> dict[str, str]:
    facts = {"Python": platform.python_version(), "System": platform.platform(), "Cores": str(count_cores())}
    for name in (*_PACKAGES, *_CUDA_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            facts[name] = metadata.version(name)
    return facts | {"Providers": ", ".join(onnxruntime.get_available_providers())} | _gpus()
