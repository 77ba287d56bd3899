"""The only place where the client loads the server and the converter, which its base install lacks."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tileloom.wire.errors import InvalidSettings

_WHEELS = ("onnxruntime", "onnxruntime-gpu")


def _broken_runtime(symptom: str) -> InvalidSettings:
    return InvalidSettings(
        f"the onnxruntime install is broken ({symptom}). Its CPU and GPU wheels share their files, so removing one "
        f"breaks the other. Run `pip uninstall -y {' '.join(_WHEELS)}`, and then install tileloom's `cpu` or `gpu` "
        'extra again: pip install ".[cpu]"'
    )


def _check_runtime() -> None:
    """Without importing it: an emptied package imports with no error, and fails at its first use."""
    spec = importlib.util.find_spec("onnxruntime")
    if spec and not (spec.origin and any(Path(spec.origin).parent.glob("capi/onnxruntime_pybind11_state*"))):
        raise _broken_runtime("its folder is there, but its library is not")
    if not spec:
        from importlib.metadata import distributions

        if any(any(distributions(name=wheel)) for wheel in _WHEELS):
            raise _broken_runtime("pip lists it, but its files are gone")


@contextmanager
def _needing_extra() -> Iterator[None]:
    _check_runtime()
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("onnxruntime.") or "onnxruntime" in Path(error.path or "").parts:
            raise _broken_runtime(str(error)) from None
        if not isinstance(error, ModuleNotFoundError):
            raise
        raise InvalidSettings(
            f'this needs {error.name}, which comes with tileloom\'s `cpu` or `gpu` extra: pip install ".[cpu]"'
        ) from None


def server() -> Any:
    with _needing_extra():
        import tileloom.server

    return tileloom.server


def converter() -> Any:
    with _needing_extra():
        import tileloom.convert

    return tileloom.convert
