"""Run benchmarks, each beside its peers, and print the ratios. docs/performance.md has the method."""

import argparse
import os
import tempfile
from pathlib import Path

import calls
import decoding
import device
import load
import photographs
import quantizing
import scale
import scoring
import slide_peers
import slides
import soak
import tiles
import volumes
from harness import Run

USUAL = [
    *(device.host, tiles.overhead, tiles.peers, scoring.scoring, scoring.faces),
    *(scoring.surfaces, scoring.classes, scoring.masks),
    *(calls.calls, calls.startup, scale.folder, scale.memory, scale.sweep),
    *(volumes.volumes, volumes.nnunet, volumes.volume_memory),
    slides.slide_rate,
    *(decoding.decoding, slide_peers.slide_peers),
    *(load.bounded, load.event_loop, load.fairness),
    *(quantizing.int8_tiles, quantizing.int8_folder),
]
ON_REQUEST = [calls.lock, soak.soak, slides.slide_memory, photographs.gpu_folder]
ALL = {benchmark.__name__: benchmark for benchmark in (*USUAL, *ON_REQUEST)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"of {', '.join(ALL)}; default: all but the last {len(ON_REQUEST)}"
)
parser.add_argument("--data", type=Path, default=os.environ.get("TILELOOM_DATA"), help="default: TILELOOM_DATA")
parser.add_argument("--device", default="cpu", choices=["cpu", "cuda:0"])
parser.add_argument("--minutes", type=float, default=10, help="of the soak")
args = parser.parse_args()
if not args.data or not set(args.names) <= set(ALL):
    parser.error(f"give the data folder (see docs/development.md), and names from {', '.join(ALL)}")

with tempfile.TemporaryDirectory(prefix="tileloom-") as scratch:
    run = Run(args.data.resolve(), args.device, Path(scratch), args.minutes)
    for benchmark in [ALL[name] for name in args.names] or USUAL:
        print(f"\n{benchmark.__name__}: {benchmark.__doc__}", flush=True)
        benchmark(run)
