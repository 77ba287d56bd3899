"""What the benchmarks share: servers as processes, peers in environments of their own, and printing."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil

from tileloom.convert import convert
from tileloom.core.model.builder import Builder

HERE = Path(__file__).parent
TILELOOM = [sys.executable, "-m", "tileloom.client.cli"]
PEERS = {
    "torch": ["torch==2.13.0", "monai", "torchmetrics", "scikit-learn", "h5py", "nibabel"],
    "keras": ["tensorflow==2.20.*"],
    "triton": ["nvidia-pytriton", "onnxruntime", "opencv-python-headless"],
    "mlserver": ["mlserver", "onnxruntime"],
    "opencv": ["opencv-contrib-python-headless", "scikit-learn"],
    "nnunet": ["nnunetv2==2.8.1"],
    "slides": ["tiatoolbox==2.1.3", "monai", "onnx"],
}


@dataclass
class Run:
    data: Path
    device: str
    scratch: Path
    minutes: float = 10

    @property
    def precisions(self):
        return ("fp32",) if self.device == "cpu" else ("fp32", "fp16")

    @cached_property
    def vessels(self):
        source, folder = self.data / "models/retina-unet", self.scratch / "vessels"
        options = {"task": "segment", "preprocess": "gray,minmax,clahe,gamma=1.2,rescale"}
        convert(source / "test_architecture.json", folder, weights=source / "test_best_weights.h5", **options)
        return folder

    @cached_property
    def cnn(self):
        """A classifier of 50x50 pictures: three convolutions, of 16, 32 and 64 channels."""
        return self.network("cnn", "classify", 50, (16, 32, 64), 2, ["cats", "dogs"])

    def network(self, name, task, side, widths, classes, labels=(), seed=0):
        rng, builder, maps, channels = np.random.default_rng(seed), Builder(), "image", 3
        for width in widths:
            kernel = rng.normal(0, (4.5 * channels) ** -0.5, (width, channels, 3, 3))
            maps, channels = builder.add("Relu", builder.add("Conv", maps, kernel, pads=[1] * 4)), width
            if task == "classify":
                maps = builder.add("MaxPool", maps, kernel_shape=[2, 2], strides=[2, 2])
        output = builder.add("Conv", maps, rng.normal(size=(classes, channels, 1, 1)))
        if task == "classify":
            output = builder.add("Flatten", builder.add("GlobalAveragePool", output))
        source = self.scratch / f"{name}.onnx"
        source.write_bytes(builder.model("image", ("N", 3, side, side), output, 17).SerializeToString())
        return convert(source, self.scratch / name, task=task, preprocess="rescale", labels=labels, force=True).folder


def show(label, value, unit="", **ratios):
    """A figure, and its ratios to others by name."""
    rest = "".join(f"   {ratio:.2f}x {name.replace('_', ' ')}" for name, ratio in ratios.items())
    print(
        f"  {label:<62}{value:>10.{0 if value >= 100 else 3 if value >= 0.1 else 4}f} {unit:<8}{rest}".rstrip(),
        flush=True,
    )


def timed(function, *arguments, repeats=1, **options):
    """The shortest time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - started)
    return min(times), result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def process(command, port, log):
    """A server, from when its port answers until the end of the block."""
    with log.open("w") as output:
        child = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, cwd=log.parent)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            if child.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[1]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield child
    finally:
        family = [child, *child.children(recursive=True)] if child.poll() is None else []
        for member in family[:1]:
            member.terminate()
        for member in psutil.wait_procs(family, timeout=10)[1]:
            member.kill()


@contextmanager
def serving(run, models, *options):
    """A tileloom server with metrics on. Gives its address and its process."""
    port = free_port()
    listen = ["--listen", f"127.0.0.1:{port}", "--metrics-listen", "127.0.0.1:0", "--device", run.device]
    log = run.scratch / f"serve-{port}.log"
    with process([*TILELOOM, "serve", *filter(None, [models]), *listen, *options], port, log) as child:
        while "listening on" not in log.read_text() and child.poll() is None:  # The port opens with the first worker.
            time.sleep(0.05)
        yield f"127.0.0.1:{port}", child


@contextmanager
def watching(child):
    """Gives a list that fills with the process's memory in MB, twenty times a second."""
    samples, over = [], threading.Event()

    def watch():
        while not over.wait(0.05) and child.is_running():
            try:
                samples.append(child.memory_info().rss / 1e6)
            except psutil.NoSuchProcess:
                return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        over.set()
        thread.join()


def command(*words):
    """A tileloom command's seconds, and its peak memory in MB."""
    started = time.perf_counter()
    child = psutil.Popen([*TILELOOM, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with watching(child) as memory:
        if child.wait():
            raise RuntimeError(f"tileloom {words[0]} failed")
        return time.perf_counter() - started, max(memory, default=0)


def peer_python(name):
    """The peer's own Python, installed on first use. TILELOOM_PEER_<NAME> names one that is ready."""
    if ready := os.environ.get(f"TILELOOM_PEER_{name.upper()}"):
        return ready
    home = HERE.parent.resolve() / "build/peers" / name
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PEERS[name]], check=True)
        (home / "ready").touch()
    return home / "bin/python"


def peer(name, script, *arguments):
    """What a peer's script prints last, as JSON. With no name it runs in this Python."""
    words = [peer_python(name) if name else sys.executable, HERE.resolve() / "peers" / script, *arguments]
    ran = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if ran.returncode:
        raise RuntimeError(f"{script} failed:\n{ran.stderr[-2000:]}")
    return json.loads(ran.stdout.splitlines()[-1])
