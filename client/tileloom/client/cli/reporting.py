"""What the commands that make a report share: running it, printing it, saving it, and its gates."""

import operator
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from tileloom.client.cli.batches import say_failure
from tileloom.client.cli.command import FAILED, GATE_MISSED
from tileloom.client.cli.options import Json, Threshold
from tileloom.client.cli.terminal import print_json, print_table, progress, say, say_notes
from tileloom.client.report import names
from tileloom.wire.errors import InvalidSettings, Overloaded, Unavailable, listing

if TYPE_CHECKING:
    from tileloom.client import Client, Report
    from tileloom.client.datasets.examples import DataSet

Ignore = Annotated[str | None, Option(metavar="LABEL", help="A label or mask value to leave out.")]
Gates = Annotated[list[str] | None, Option(metavar="GATE", help="Exit with 3 unless it holds: 'f1>=0.8'. Repeatable.")]
Seed = Annotated[int, Option(help="Seeds the intervals and any shuffling.")]

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_GATE = re.compile(r"\s*([\w.]+)\s*(>=|<=|>|<)\s*(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*")


def _parse_gate(text: str) -> tuple[str, str, float]:
    match = _GATE.fullmatch(text)
    if not match:
        raise InvalidSettings(f"a gate is a metric, a comparison and a number, in quotes: 'f1>=0.8'; got {text!r}")
    return match[1], match[2], float(match[3])


@dataclass(frozen=True)
class ReportOptions:
    out: Annotated[Path | None, Option(metavar="DIR", help="Save the report's files and page here.")] = None
    threshold: Threshold = None
    ignore: Ignore = None
    require: Gates = None
    top_k: Annotated[int, Option(help="The k of top-k accuracy.")] = 5
    pictures: Annotated[int | None, Option(help="How many of the worst items the page shows.")] = None
    seed: Seed = 0
    streams: Annotated[int | None, Option(help="Spread over replicas. Default: one for each address.")] = None
    as_json: Json = False

    def __post_init__(self) -> None:
        for gate in self.require or ():
            _parse_gate(gate)

    def run(self, client: "Client", model: str | None, data: "DataSet", **settings: Any) -> "Report":
        from tileloom.client.datasets.outputs import protect
        from tileloom.client.report.folder import REPORT_FILES

        if self.out:
            self.out.mkdir(parents=True, exist_ok=True)  # Fail now, and not after an hour's work.
            inputs = (source for example in data.examples for source in vars(example).values())
            protect(inputs, [self.out / name for name in REPORT_FILES])
        usual = 0 if not self.out else 8 if settings.get("task") == "segment" else 24
        settings |= {"threshold": self.threshold, "ignore": self.ignore, "seed": self.seed, "top_k": self.top_k}
        settings["pictures"] = usual if self.pictures is None else self.pictures

        def attempt(streams: int | None) -> "Report":
            with progress("Scoring", len(data.examples)) as advance:

                def on_item(row: dict[str, Any]) -> None:
                    advance()
                    if "error" in row:
                        say_failure(row)

                return client.evaluate(model, data.examples, streams=streams, on_item=on_item, **settings)

        try:
            report = attempt(self.streams)
        except (Unavailable, Overloaded):
            if self.streams or "," in client.address:
                raise
            client.models()  # One address may stand for several replicas. If none is left, this says so.
            say("note: the stream was lost, so the run starts again, in a way that survives that")
            report = attempt(2)
        report.data["notes"][:0] = data.notes
        return report

    def conclude(self, report: "Report") -> None:
        data = report.data
        page = report.save(self.out) if self.out else None
        say_notes(data["notes"])
        if self.as_json:
            print_json(data)
        else:
            print_summary(data)
        if page:
            say(f"Report: {page}")
        met = [_holds(gate, report.metrics) for gate in self.require or ()]
        if data["failed"] or not data["count"]:
            raise typer.Exit(FAILED)
        if not all(met):
            raise typer.Exit(GATE_MISSED)


def print_summary(data: dict[str, Any]) -> None:
    print(f"{data['count']:,} scored, {len(data['failed']):,} failed, in {data['seconds']:.1f} s")
    rows = [
        (names.name_of(key, data), names.figure(data["metrics"][key]), names.interval(data, key))
        for key in names.shown_metrics(data)
    ]
    print_table([("", "Value", "95% interval"), *rows])
    if len(data.get("folds", ())) > 1:
        mean, std = (names.figure(row["accuracy"]) for row in data["fold_spread"][:2])
        print(f"Accuracy over {len(data['folds'])} folds: mean {mean}, standard deviation {std}")


def _holds(gate: str, metrics: dict[str, float | None]) -> bool:
    name, comparison, bound = _parse_gate(gate)
    if name not in metrics:
        raise InvalidSettings(f"the report has no metric {name!r}; it has {listing(metrics, 40)}")
    value = metrics[name]
    if value is None or not _COMPARISONS[comparison](value, bound):
        say(f"missed: {gate}, as {name} is {'undefined' if value is None else f'{value:.6g}'}")
        return False
    return True
