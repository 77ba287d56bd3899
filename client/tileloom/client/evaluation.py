"""The client's side of an Evaluate stream."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from tileloom.client.calls import TilingOptions
from tileloom.client.example import Example as Example
from tileloom.client.report.result import Report
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.v1 import evaluate_pb2
from tileloom.wire.errors import InvalidInput, InvalidSettings, LimitExceeded, TileloomError
from tileloom.wire.messages import evaluate_to_message
from tileloom.wire.settings import (
    CrossValidation,
    EvaluateSettings,
    FeatureSettings,
    Task,
    Tiling,
    check_count,
    parse_metrics,
)

Row = dict[str, Any]

_IGNORED = '{"ignored": true}'
_MESSAGE_ITEMS = 64
_MESSAGE_BYTES = 2**21


Write = Callable[[evaluate_pb2.Example], int | None]
"""Writes an example into its place in a message, and returns about its size. None if it is not to be sent."""


def pack(examples: Iterable[Write]) -> Iterator[evaluate_pb2.EvaluateRequest]:
    request, size = evaluate_pb2.EvaluateRequest(), 0
    for write in examples:
        packed = request.examples.examples
        if (own := write(example := packed.add())) is None:
            del packed[-1]
            continue
        size += own
        # The server scores a message's segmentations one after another, so each goes alone.
        is_mask = example.HasField("truth_mask") and len(example.truth_mask.array.shape) != 1
        if is_mask or size >= _MESSAGE_BYTES or len(packed) >= _MESSAGE_ITEMS:
            yield request
            request, size = evaluate_pb2.EvaluateRequest(), 0
    if request.examples.examples:
        yield request


class Exchange:
    """Turns examples into requests, and responses into a report."""

    def __init__(
        self,
        settings: EvaluateSettings,
        examples: Iterable[Example],
        by: Sequence[str],
        on_item: Callable[[Row], None] | None,
        streams: int | None,
    ) -> None:
        self.settings, self.streams = settings, streams
        self._examples, self._by, self._on_item = examples, by, on_item
        self._announced: set[int] = set()
        self._described: dict[int, Row] = {}
        """By position: the item's name, its group, and its values in the columns to report by."""
        self._parts: dict[int, str] = {}
        self._unsent: dict[int, str] = {}
        """Why a part could not be read. An empty one goes in its place, which fails the whole."""
        self._sent: list[int] = []
        """The position among the examples of each one that went to the server."""
        self._rows: dict[int, Row] = {}
        self._wholes: dict[int, Row] = {}
        self._report: evaluate_pb2.Report | None = None
        self.failure: Exception | None = None
        """What the examples' iterator raised, which gRPC would only log."""

    def again(self) -> "Exchange | None":
        """A fresh start that tells of no item twice; None if the examples cannot be gone through again."""
        if iter(self._examples) is self._examples:
            return None
        fresh = Exchange(self.settings, self._examples, self._by, self._on_item, self.streams)
        fresh._announced = self._announced
        return fresh

    def requests(self) -> Iterator[evaluate_pb2.EvaluateRequest]:
        yield evaluate_pb2.EvaluateRequest(settings=evaluate_to_message(self.settings))
        yield from self.messages()

    def messages(self) -> Iterator[evaluate_pb2.EvaluateRequest]:
        """Each example has its position as its id. Those that cannot be read fail here."""
        try:
            yield from pack(partial(self._write, position, example) for position, example in enumerate(self._examples))
        except Exception as error:
            self.failure = error

    def _write(self, position: int, example: Example, message: evaluate_pb2.Example) -> int | None:
        if not isinstance(example, Example):
            raise InvalidSettings(f"evaluate takes Examples, as in Example(image, label=...); got {example!r:.80}")
        described = self._described[position] = {"item": example.describe(position)}
        if example.part_of:
            self._parts[position] = example.part_of
        try:
            size = example.write(message, self._by)
        except (InvalidInput, LimitExceeded) as error:
            if not example.part_of:
                self._rows[position] = {"error": str(error)}
                self.announce(position, self._rows[position])
                return None
            self._unsent[position], size = str(error), 0
            message.CopyFrom(evaluate_pb2.Example(part_of=example.part_of))
        else:
            described |= {"group": message.group} if message.group else {}
            described |= {"slices": {column: message.slices[column] for column in self._by}} if self._by else {}
        message.id = str(position)
        self._sent.append(position)
        return size

    def forget_answers(self) -> None:
        self._wholes.clear()
        for position in self._sent:
            self._rows.pop(position, None)

    def receive(self, response: evaluate_pb2.EvaluateResponse) -> None:
        if response.HasField("report"):
            self._report = response.report
        results = response.results.results
        # Parsed as one list, the rows share the strings of their keys.
        rows = json.loads(f"[{','.join(result.json or _IGNORED for result in results)}]")
        for result, row in zip(results, rows, strict=True):
            position = int(result.id)
            row = {"error": result.error.message} if result.HasField("error") else row
            if position in self._parts and position in self._rows:
                self._wholes[position] = row
            else:
                self._rows[position] = {"error": self._unsent[position]} if position in self._unsent else row
                self.announce(position, self._rows[position], result)

    def announce(self, position: int, row: Row, result: evaluate_pb2.ItemResult | None = None) -> None:
        if self._on_item and position not in self._announced:
            self._announced.add(position)
            if position in self._parts:
                row = row | {"part_of": self._parts[position], "panels": dict(result.panels) if result else {}}
                row |= {"error": self._unsent[position]} if position in self._unsent else {}
            self._on_item(self._described[position] | row)

    def finish(self) -> Report:
        if self.failure:
            raise self.failure
        if self._report is None or len(self._rows) != len(self._described):
            raise TileloomError("the server ended the evaluation before it had answered everything")
        rows = [self._described[position] for position in range(len(self._described))]
        wholes = {position: rows[position].copy() for position in self._wholes}
        for position, row in enumerate(rows):
            row |= self._rows.pop(position)
        pictures = [Thumbnail(rows[self._sent[p.index]], dict(p.panels), p.label) for p in self._report.pictures]
        items = [
            self._whole(position, wholes[position], rows) if position in self._wholes else row
            for position, row in enumerate(rows)
            if position in self._wholes or position not in self._parts
        ]
        return Report.of(json.loads(self._report.json), items, self._report.states, pictures)

    def _whole(self, first: int, described: Row, rows: list[Row]) -> Row:
        """The row of an item that came in parts. If it failed, that names the first part that did."""
        name = self._parts[first]
        row = described | {"item": name} | self._wholes[first]
        causes = (rows[at] for at, whole in self._parts.items() if whole == name and "error" in rows[at])
        if "error" in row and (cause := next(causes, None)):
            row["error"] += f", first {cause['item']}: {cause['error']}"
        return row


def as_names(values: str | int | Iterable[str | int] | None) -> tuple[str, ...]:
    """From one value, or several."""
    if values is None:
        return ()
    return tuple(map(str, values)) if isinstance(values, Iterable) and not isinstance(values, str) else (str(values),)


def as_label_map(label_map: str | Mapping[str | int, str]) -> str:
    return label_map if isinstance(label_map, str) else "\n".join(f"{key}={label}" for key, label in label_map.items())


def evaluate(
    model: str | None,
    examples: Iterable[Example],
    *,
    task: Task | None = None,
    labels: Sequence[str] = (),
    threshold: float | None = None,
    ignore: str | int | Iterable[str | int] | None = None,
    label_map: str | Mapping[str | int, str] = "",
    metrics: str | Iterable[str] = (),
    tolerance: float | None = None,
    by: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    pairs: Iterable[tuple[int, int, bool]] = (),
    min_size: int = 0,
    largest: bool = False,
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

    `metrics` adds any of hd95, assd, surface_dice and cldice. `by` repeats the figures for each value of the
    examples' columns. `targets`, such as "precision=0.95", find thresholds. For an embed model, `pairs` are the
    positions of two examples, and whether they show the same identity.
    With `cross_validation`, fit and score a head on the model's features instead.
    `on_item` gets each item's row as it finishes. With more than one stream (the default is one for each address)
    the work is spread over replicas and survives the loss of some; those rows then hold only the item and any error.
    """
    check_count("streams", streams, most=64)
    if isinstance(labels, str) or isinstance(examples, Example):
        raise InvalidSettings("evaluate takes a list of Examples, and its labels as a list of names")
    for name in tiling.keys() - TilingOptions.__annotations__.keys():
        raise InvalidSettings(f"evaluate has no option {name!r}; see help(Client.evaluate)")
    settings = EvaluateSettings(
        model,
        task,
        as_names(labels),
        Tiling(**tiling),
        threshold,
        as_names(ignore),
        pictures,
        seed,
        top_k,
        features or FeatureSettings(),
        cross_validation,
        label_map=as_label_map(label_map),
        metrics=parse_metrics(as_names(metrics)),
        tolerance=tolerance,
        targets=as_names(targets),
        pairs=tuple((str(first), str(second), bool(same)) for first, second, same in pairs),
        states=True,
        min_size=min_size,
        largest=largest,
    )
    return Exchange(settings, examples, as_names(by), on_item, streams)
