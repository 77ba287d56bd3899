"""The client's side of an Evaluate stream."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from tileloom.client.calls import TilingOptions
from tileloom.client.inputs import Source, to_message
from tileloom.client.report.result import Report
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.v1 import evaluate_pb2
from tileloom.wire.errors import InvalidInput, TileloomError, attempt
from tileloom.wire.messages import evaluate_to_message
from tileloom.wire.settings import CrossValidation, EvaluateSettings, FeatureSettings, Task, Tiling, check_count

Row = dict[str, Any]

_MESSAGE_ITEMS = 64
_MESSAGE_BYTES = 2**21


@dataclass(frozen=True)
class Example:
    """An image with its truth, or a ready prediction with its truth."""

    image: Source | None = None
    truth: Source | None = None
    """Segmentation: the true mask."""
    region: Source | None = None
    label: str | Sequence[str] | None = None
    """Other tasks: the true label, or for multi-label every label that applies."""
    prediction: Source | None = None
    group: str | None = None
    """Cross-validation: examples of one group are never on both sides."""
    name: str | None = None
    """What the report calls it. Default: its path, or its position."""
    error: str | None = None
    """Why it cannot be scored, if that is known already. It is then listed as failed."""

    def describe(self, position: int) -> str:
        paths = (source for source in (self.image, self.prediction) if isinstance(source, str | os.PathLike))
        return self.name or str(next(paths, position))


def _to_message(example: Example) -> evaluate_pb2.Example:
    if example.error:
        raise InvalidInput(example.error)
    sources = {"image": example.image, "prediction": example.prediction}
    sources |= {"truth_mask": example.truth, "region": example.region}
    images: dict[str, Any] = {name: to_message(source) for name, source in sources.items() if source is not None}
    labels = [example.label] if isinstance(example.label, str) else example.label
    return evaluate_pb2.Example(truth_labels=labels, group=example.group, **images)


def pack(examples: Iterable[evaluate_pb2.Example]) -> Iterator[evaluate_pb2.EvaluateRequest]:
    request, size = evaluate_pb2.EvaluateRequest(), 0
    for example in examples:
        request.examples.examples.append(example)
        size += example.ByteSize()
        # The server scores a message's segmentations one after another, so each goes alone.
        if example.HasField("truth_mask") or size >= _MESSAGE_BYTES or len(request.examples.examples) >= _MESSAGE_ITEMS:
            yield request
            request, size = evaluate_pb2.EvaluateRequest(), 0
    if request.HasField("examples"):
        yield request


class Exchange:
    """Turns examples into requests, and responses into a report."""

    def __init__(
        self,
        settings: EvaluateSettings,
        examples: Iterable[Example],
        on_item: Callable[[Row], None] | None,
        streams: int | None,
    ) -> None:
        self.settings, self.streams = settings, streams
        self._examples, self._on_item = examples, on_item
        self._names: list[str] = []
        self._sent: list[int] = []
        """The position among the examples of each one that went to the server."""
        self._rows: dict[int, Row] = {}
        self._report: evaluate_pb2.Report | None = None
        self.failure: Exception | None = None
        """What the examples' iterator raised, which gRPC would only log."""

    def requests(self) -> Iterator[evaluate_pb2.EvaluateRequest]:
        yield evaluate_pb2.EvaluateRequest(settings=evaluate_to_message(self.settings))
        yield from pack(self.examples())

    def examples(self) -> Iterator[evaluate_pb2.Example]:
        """Each has its position as its id. Those that cannot be read fail here."""
        try:
            for position, example in enumerate(self._examples):
                self._names.append(example.describe(position))
                message = attempt(_to_message, example)
                if isinstance(message, TileloomError):
                    self._record(position, {"error": str(message)}, announce=True)
                else:
                    message.id = str(position)
                    self._sent.append(position)
                    yield message
        except Exception as error:
            self.failure = error

    def receive(self, response: evaluate_pb2.EvaluateResponse, announce: bool = True) -> None:
        if response.HasField("report"):
            self._report = response.report
        for result in response.results.results:
            row = json.loads(result.json) if result.json else {"ignored": True}
            self._record(int(result.id), {"error": result.error.message} if result.HasField("error") else row, announce)

    def _record(self, position: int, row: Row, announce: bool) -> None:
        self._rows[position] = {"item": self._names[position], **row}
        if announce:
            self.announce(position, row)

    def announce(self, position: int, row: Row) -> None:
        if self._on_item:
            self._on_item({"item": self._names[position], **row})

    def finish(self) -> Report:
        if self.failure:
            raise self.failure
        if self._report is None or len(self._rows) != len(self._names):
            raise TileloomError("the server ended the evaluation before it had answered everything")
        rows = [self._rows[position] for position in range(len(self._names))]
        data = json.loads(self._report.json)
        data["failed"] = [row for row in rows if "error" in row]
        data["ignored"] = sum("ignored" in row for row in rows)
        data["per_item"] = [row for row in rows if "error" not in row and "ignored" not in row]
        pictures = [Thumbnail(rows[self._sent[p.index]], dict(p.panels), p.label) for p in self._report.pictures]
        return Report(data, pictures)


def evaluate(
    model: str | None,
    examples: Iterable[Example],
    *,
    task: Task | None = None,
    labels: Sequence[str] = (),
    threshold: float | None = None,
    ignore: str | int | None = None,
    pictures: int = 0,
    seed: int = 0,
    top_k: int = EvaluateSettings.top_k,
    features: FeatureSettings | None = None,
    cross_validation: CrossValidation | None = None,
    streams: int | None = None,
    on_item: Callable[[Row], None] | None = None,
    **tiling: Unpack[TilingOptions],
) -> Exchange:
    """Score a model on examples. With no model, score ready predictions, for a given task and labels.

    With `cross_validation`, fit and score a head on the model's features instead.
    `on_item` gets each item's row as it finishes. With more than one stream (the default is one for each address)
    the work is spread over replicas and survives the loss of some; those rows then hold only the item and any error.
    """
    check_count("streams", streams, most=64)
    ignored = None if ignore is None else str(ignore)
    settings = EvaluateSettings(
        model,
        task,
        tuple(labels),
        Tiling(**tiling),
        threshold,
        ignored,
        pictures,
        seed,
        top_k,
        features or FeatureSettings(),
        cross_validation,
    )
    return Exchange(settings, examples, on_item, streams)
