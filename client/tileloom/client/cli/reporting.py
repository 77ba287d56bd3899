"""What the commands that make a report share: running it, printing it, saving it, and its gates."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from tileloom.client.cli.batches import say_failure
from tileloom.client.cli.command import FAILED, GATE_MISSED
from tileloom.client.cli.options import Force, Json, Threshold
from tileloom.client.cli.terminal import print_json, print_table, progress, say, say_notes
from tileloom.client.report import names
from tileloom.client.report.gates import Gate, Offer, check_syntax, parse_gate
from tileloom.client.report.summary import Block, summarize
from tileloom.wire.errors import InvalidInput, NotFound
from tileloom.wire.settings import EvaluateSettings, parse_metrics

if TYPE_CHECKING:
    from tileloom.client import Client, Report
    from tileloom.client.datasets.examples import DataSet

Ignore = Annotated[list[str] | None, Option(metavar="LABEL", help="A label or mask value to leave out. Repeatable.")]
Gates = Annotated[list[str] | None, Option(metavar="GATE", help="Exit with 3 unless it holds: 'f1>=0.8'. Repeatable.")]
Seed = Annotated[int, Option(help="Seeds the intervals and any shuffling.")]
LabelMapOption = Annotated[
    str | None, Option(metavar="MAP", help="What the true masks' values mean: VALUE=LABEL,... or a file of such lines.")
]
_Metrics = Annotated[list[str] | None, Option(metavar="NAMES", help="Add any of hd95,assd,surface_dice,cldice.")]
_Tolerance = Annotated[float | None, Option(help="For surface_dice, in the files' unit or else pixels. Default: 1.")]
_By = Annotated[list[str] | None, Option(metavar="COLUMN", help="Report on each value of this column too. Repeatable.")]
_Targets = Annotated[
    list[str] | None, Option("--target", metavar="RATE=X", help="Find the threshold for precision=0.95, say.")
]


def read_label_map(text: str | None) -> str:
    """The map itself, from the option that holds it or names its file."""
    if not text or ("=" in text and not Path(text[:255]).is_file()):
        return text or ""
    try:
        return Path(text).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise NotFound(f"--label-map is VALUE=LABEL,... or a file, and there is no file {text}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{text} is not UTF-8 text") from None


@dataclass(frozen=True)
class ReportOptions:
    out: Annotated[Path | None, Option(metavar="DIR", help="Save the report's files and page here.")] = None
    threshold: Threshold = None
    ignore: Ignore = None
    require: Gates = None
    label_map: LabelMapOption = None
    metrics: _Metrics = None
    tolerance: _Tolerance = None
    by: _By = None
    targets: _Targets = None
    top_k: Annotated[int, Option(help="The k of top-k accuracy.")] = 5
    pictures: Annotated[int | None, Option(help="How many of the worst items the page shows.")] = None
    seed: Seed = 0
    streams: Annotated[int | None, Option(help="Spread over replicas. Default: one for each address.")] = None
    force: Force = False
    as_json: Json = False

    def __post_init__(self) -> None:
        for gate in self.require or ():
            check_syntax(gate)
        EvaluateSettings(metrics=self._extras, tolerance=self.tolerance, targets=tuple(self.targets or ()))

    @property
    def _extras(self) -> tuple[str, ...]:
        return parse_metrics(self.metrics or ())

    def gates(self, task: str, labels: Iterable[str], slices: dict[str, set[str]], crossval: bool) -> list[Gate]:
        """Refuses those that name what such a report does not hold."""
        overall, per_class = names.metric_keys(task, self._extras, crossval), names.class_keys(task, self._extras)
        bounded = set() if task == "embed" else {*overall} - {*names.WITHOUT_INTERVALS, *names.VERIFICATION}
        offer = Offer(overall, per_class, bounded, list(labels), slices)
        return [parse_gate(text, offer) for text in self.require or ()]

    def _check(self, client: "Client", model: str | None, data: "DataSet", settings: dict[str, Any]) -> None:
        """Fail now, and not after an hour's work."""
        from tileloom.client.datasets.cases import paths_of
        from tileloom.client.report.folder import REPORT_FILES
        from tileloom.core.outputs import check_not_inputs, check_replaceable

        examples = [example for example in data.examples if not example.error] if self.by else []
        slices = {column: {example.value(column) for example in examples} for column in self.by or ()}
        if self.require:
            labels = settings.get("labels") or next((m.labels for m in client.models() if m.name == model), ())
            self.gates(settings["task"], labels, slices, "cross_validation" in settings)
        if self.out:
            outputs = [self.out / name for name in REPORT_FILES]
            sources = (source for e in data.examples for source in (e.image, e.prediction, e.truth, e.region))
            check_not_inputs((path for source in sources for path in paths_of(source)), outputs)
            check_replaceable(outputs, self.force)
            self.out.mkdir(parents=True, exist_ok=True)

    def run(self, client: "Client", model: str | None, data: "DataSet", **settings: Any) -> "Report":
        """The settings are `Client.evaluate`'s."""
        also = settings.pop("on_item", lambda row: None)
        self._check(client, model, data, settings)
        usual = 0 if not self.out else 8 if names.segments(settings["task"]) else 24
        settings |= {name: getattr(self, name) for name in ("threshold", "ignore", "tolerance", "top_k", "seed")}
        settings |= {"label_map": read_label_map(self.label_map), "metrics": self._extras}
        settings |= {"by": self.by or (), "targets": self.targets or (), "streams": self.streams}
        settings["pictures"] = usual if self.pictures is None else self.pictures
        with progress("Scoring", len(data.examples)) as advance:

            def on_item(row: dict[str, Any]) -> None:
                advance()
                also(row)
                if "error" in row:
                    say_failure(row)

            report = client.evaluate(model, data.examples, on_item=on_item, **settings)
        report.data["notes"][:0] = data.notes
        return report

    def conclude(self, report: "Report") -> None:
        data = report.data
        complete = data["count"] and not data["failed"]
        slices = {column: {entry["value"] for entry in entries} for column, entries in data["slices"].items()}
        gates = self.gates(data["task"], data["labels"], slices, bool(data["folds"])) if complete else []
        data["gates"] = [{"gate": gate.text, "misses": gate.misses(data)} for gate in gates]
        page = report.save(self.out, self.force) if self.out else None
        say_notes(data["notes"])
        if self.as_json:
            print_json(data)
        else:
            print_blocks(summarize(data))
        if page:
            say(f"Report: {page}")
        if not complete:
            raise typer.Exit(FAILED)
        enforce(gates, data)


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        print_table([[block]] if isinstance(block, str) else block)


def enforce(gates: Iterable[Gate], data: dict[str, Any], verb: str = "is") -> None:
    misses = [miss for gate in gates for miss in gate.misses(data, verb)]
    for miss in misses:
        say(f"missed: {miss}")
    if misses:
        raise typer.Exit(GATE_MISSED)
