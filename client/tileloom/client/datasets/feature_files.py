"""The .npz file of `tileloom features`."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tileloom.core.outputs import writing
from tileloom.wire.errors import InvalidInput


def write_features(path: Path, items: Iterable[tuple[str, str, NDArray[np.float32]]]) -> tuple[int, int]:
    """Save each item's path, label and vector. Returns the shape of `features`, which is never all in memory."""
    paths, labels, length = [], [], 0
    with writing(path.parent) as stage, tempfile.TemporaryFile(dir=path.parent) as vectors:
        for name, label, vector in items:
            paths.append(name)
            labels.append(label)
            length = len(vector)
            vectors.write(vector.astype("<f4", copy=False).tobytes())
        if not paths:
            raise InvalidInput(f"no image could be read, so {path} was not written")
        vectors.seek(0)
        partial = stage(path)
        with partial.open("wb") as file:
            np.savez(file, paths=np.array(paths), labels=np.array(labels))
        with (
            zipfile.ZipFile(partial, "a") as archive,
            archive.open("features.npy", "w", force_zip64=True) as member,
        ):
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), length)}
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(vectors, member)
    return len(paths), length
