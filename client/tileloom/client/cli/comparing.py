"""`compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tileloom.client.cli.command import FAILED
from tileloom.client.cli.options import Force, Json
from tileloom.client.cli.reporting import enforce, print_blocks
from tileloom.client.cli.terminal import print_json, say, say_notes
from tileloom.client.report.gates import parse_gate

_GATE_HELP = "Exit with 3 unless it holds for B less A: 'f1>=-0.01' is no worse by more than 0.01. Repeatable."


def compare(
    report_a: Annotated[Path, Argument(help="The folder of the old model's report.")],
    report_b: Annotated[Path, Argument(help="The folder of the new model's report, on the same items.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Save the comparison and its page here.")] = None,
    require: Annotated[list[str] | None, Option(metavar="GATE", help=_GATE_HELP)] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the intervals.")] = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Show whether a model is better than another, and where it is worse."""
    from tileloom.client.comparison import result, summary

    comparison = result.compare(report_a, report_b, seed=seed)
    data = comparison.data
    gates = [parse_gate(text, summary.offer(data)) for text in require or ()]
    page = comparison.save(out, force) if out else None
    say_notes(data["notes"])
    if as_json:
        print_json(data)
    else:
        print_blocks(summary.summarize(data))
    if page:
        say(f"Comparison: {page}")
    if failed := max(len(data[side]["failed"]) for side in "ab"):
        say(f"error: {failed:,} items failed when they were scored, and are in none of these figures")
        raise typer.Exit(FAILED)
    enforce(gates, summary.as_figures(data), "changes by")
