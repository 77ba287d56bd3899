"""Real servers and tools, as processes on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[1]


def tool(name):
    """CI installs every tool, so there a missing one is a failure."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("TILELOOM_REQUIRE_TOOLS") else pytest.skip)(f"{name} is not installed")
    return path


def run(*words, **options):
    ran = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, timeout=120, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return None, ""


@contextmanager
def started(*words, **options):
    with subprocess.Popen(list(map(str, words)), **options) as child:
        try:
            yield child
        finally:
            child.terminate()


@dataclass
class Served:
    process: subprocess.Popen
    log: Path
    address: str
    plain: str

    def metric(self, name, **labels):
        families = text_string_to_metric_families(get(f"http://{self.plain}/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == f"tileloom_{name}" and labels.items() <= s.labels.items())


def logged(log):
    return [json.loads(line) for line in log.read_text().splitlines(keepends=True) if line.endswith("}\n")]


@contextmanager
def served(models, log, *options, program=("-m", "tileloom.client.cli")):
    words = [sys.executable, *program, "serve", *filter(None, [models]), "--listen", "127.0.0.1:0"]
    with log.open("w") as output, started(*words, "--metrics-listen", "127.0.0.1:0", *options, stderr=output) as child:

        def listening():
            assert child.poll() is None, log.read_text()
            return next((line for line in logged(log) if "address" in line), None)

        line = eventually(listening)
        yield Served(child, log, line["address"], line["metrics"])
