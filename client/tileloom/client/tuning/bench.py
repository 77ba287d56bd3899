"""Scoring and timing settings on copies of a model."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tileloom.client.cli import extras
from tileloom.client.cli.terminal import progress
from tileloom.client.clients import Client
from tileloom.client.comparison.result import compare
from tileloom.client.example import Example
from tileloom.client.inputs import load
from tileloom.client.report.result import Report
from tileloom.client.tuning.candidates import Setting
from tileloom.client.tuning.choice import Confirmation, Trial
from tileloom.core.outputs import replacing
from tileloom.wire.errors import InvalidInput

_STEADY_SECONDS, _MOST_RUNS = 2, 5
"""A shorter run is repeated, since a first call's set-up or a moment's other work would be much of its time."""


class Bench:
    def __init__(
        self,
        model: Path,
        scratch: Path,
        examples: tuple[Sequence[Example], Sequence[Example]],
        device: str,
        metric: str,
        options: dict[str, Any],
    ) -> None:
        """`examples` are those to choose on, and those to confirm on. `options` go to `Client.evaluate`."""
        self._float = Path(shutil.copytree(model, scratch / "float" / "model", copy_function=shutil.copyfile))
        self._model, self._int8 = model, scratch / "int8" / "model"
        self._choosing, self._confirming = examples
        self._device, self._metric, self._options = device, metric, options
        self._confirmed: dict[str, Report] = {}

    def quantize(self) -> None:
        """Make the int8 copy. It is calibrated on the images to choose on, so the others confirm it fairly."""
        images = [load(example.image) for example in self._choosing]
        extras.converter().quantize(self._model, images, self._int8, checked=False)

    def save_int8(self, folder: Path) -> None:
        with ExitStack() as files:
            for path in self._int8.iterdir():
                shutil.copyfile(path, files.enter_context(replacing(folder / path.name)))

    def _evaluate(self, setting: Setting, examples: Sequence[Example], timed: bool = False) -> Report:
        folder = self._int8 if setting.int8 else self._float
        extras.server().update_manifest(folder, setting.tables())
        with Client.local(folder, device=self._device) as client, progress(setting.name, len(examples)) as advance:
            if timed and client.models()[0].device != "cpu":  # A GPU's first call searches for kernels.
                client.evaluate("model", examples[:1], **self._options)
            runs = [client.evaluate("model", examples, on_item=lambda _: advance(), **self._options)]
            while timed and len(runs) < _MOST_RUNS and sum(run.data["seconds"] for run in runs) < _STEADY_SECONDS:
                runs.append(client.evaluate("model", examples, **self._options))
        report = min(runs, key=lambda run: run.data["seconds"])
        if report.failed:
            raise InvalidInput(f"{report.failed[0]['item']}: {report.failed[0]['error']}")
        return report

    def run(self, setting: Setting) -> Trial:
        report = self._evaluate(setting, self._choosing, timed=True)
        quality = report.metrics.get(self._metric)
        if quality is None:
            raise InvalidInput(f"{self._metric} is undefined on these images; choose another --metric")
        return Trial(setting, report.data["seconds"] / len(self._choosing), quality)

    def confirm(self, setting: Setting, best: Setting) -> Confirmation:
        for each in (best, setting):
            if each.name not in self._confirmed:
                self._confirmed[each.name] = self._evaluate(each, self._confirming)
        found = compare(self._confirmed[best.name], self._confirmed[setting.name]).metrics.get(self._metric)
        if not found or found["difference"] is None:
            raise InvalidInput(f"{self._metric} is undefined on the images to confirm on; choose another --metric")
        return Confirmation(setting.name, best.name, found["difference"], found["interval"])
