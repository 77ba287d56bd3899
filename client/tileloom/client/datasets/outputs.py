"""Naming output files, and keeping a folder of masks to one model and its settings."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tileloom.client.datasets.files import File, fold, split_name
from tileloom.client.datasets.inputs import OVERLAY
from tileloom.core.outputs import check_not_inputs, check_replaceable, recorded_runs, writing
from tileloom.core.outputs.ownership import tidy_ledger
from tileloom.core.outputs.signatures import is_mask
from tileloom.wire.errors import InvalidSettings

_SUFFIXES = (".png", ".npy", ".nii.gz", ".tif", ".geojson", OVERLAY)
"""Of every file that `segment` may write for an image."""


def output_stems(files: Sequence[File]) -> list[str]:
    """Each file's stem. Where stems repeat the sub-folders are kept, and where those do too, the extension."""
    stems = [file.stem for file in files]
    if len(set(map(fold, stems))) < len(stems):
        stems = ["/".join((*file.folders, file.stem)) for file in files]
        counts = Counter(map(fold, stems))
        stems = [stem + file.path.suffix * (counts[fold(stem)] > 1) for stem, file in zip(stems, files, strict=True)]
    repeated = [stem for stem, count in Counter(map(fold, stems)).items() if count > 1]
    if repeated:
        raise InvalidSettings(f"two inputs would both be saved as {repeated[0]}; rename one")
    return stems


def _stem_of(name: str) -> str:
    return name.removesuffix(OVERLAY) if name.endswith(OVERLAY) else split_name(name)[0]


class MaskFolder:
    """Where `segment` writes. Masks of two models, or of two settings, never lie in it together."""

    def __init__(
        self, folder: Path, stems: Collection[str], inputs: Collection[Path], settings: object, force: bool
    ) -> None:
        self._folder, self._inputs, self._force = folder, inputs, force
        self._run = hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]
        self._places = {(folder / stem).parent for stem in stems}
        present = (path for place in self._places for path in place.glob("*") if path.name.endswith(_SUFFIXES))
        # A report's plots are tileloom's too, but belong to no run.
        self._earlier = {
            path: run for path, run in recorded_runs(present).items() if run or path.suffix == ".npy" or is_mask(path)
        }
        self._outdated = [path for path, run in self._earlier.items() if run != self._run]
        self._checked: set[Path] = set()
        self._started, self._lock = False, threading.Lock()
        self._stems = {folder / stem for stem in stems}
        self._modes: dict[Path, int] = {}
        """Of the files that were removed, for their successors."""
        left = sorted(path for path in self._outdated if not self._replaces(path))
        if left and not force:
            raise InvalidSettings(
                f"{folder} holds {len(left):,} outputs of another model or other settings, such as {left[0].name}, "
                "which would be scored with the new ones; choose another --out, or remove them with --force"
            )

    def _replaces(self, path: Path) -> bool:
        return path.with_name(_stem_of(path.name)) in self._stems

    def path(self, stem: str, suffix: str) -> Path:
        return self._folder / f"{stem}{suffix}"

    def paths(self, stem: str) -> list[Path]:
        return [self.path(stem, suffix) for suffix in _SUFFIXES]

    def check(self, outputs: Collection[Path]) -> None:
        """Refuse, before any work, to write over an input or over a file of the user's."""
        check_not_inputs(self._inputs, [*outputs, *(() if self._checked else self._outdated)])
        self._checked.update(outputs)
        check_replaceable([path for path in outputs if path not in self._earlier], self._force)

    @contextmanager
    def writing(self, stem: str) -> Iterator[Callable[[str], Path]]:
        """Write one image's files together. The block gets a function from a suffix to the file to write."""
        staged: dict[str, Path] = {}

        def stage_suffix(suffix: str) -> Path:
            if self.path(stem, suffix) not in self._checked:
                self.check([self.path(stem, suffix)])
            return staged.setdefault(suffix, stage(self.path(stem, suffix)))

        with writing(self._folder, run=self._run) as stage:
            yield stage_suffix
            self._remove_outdated()
            self.discard(stem, keep=staged)
            for suffix, partial in staged.items():
                if mode := self._modes.get(self.path(stem, suffix)):
                    partial.chmod(mode)

    def _remove_outdated(self) -> None:
        """All at once, so that an interrupted run leaves no mixture, and only when there is something new to keep."""
        with self._lock:
            for path in () if self._started else self._outdated:
                if path.is_symlink() and self._replaces(path):
                    continue
                self._modes[path] = path.stat().st_mode
                path.unlink()
            self._started = True

    def discard(self, stem: str, keep: Collection[str] = ()) -> None:
        """Remove an image's earlier outputs, unless this run has written nothing at all."""
        for suffix in _SUFFIXES if self._started else ():
            if suffix not in keep and self.path(stem, suffix) in self._earlier:
                self.path(stem, suffix).unlink(missing_ok=True)

    def finish(self) -> None:
        for place in filter(Path.is_dir, self._places):
            tidy_ledger(place)
