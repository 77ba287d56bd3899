"""The CPU image under podman, read-only and within limits. It has no network: calls go through a Unix socket."""

import json
import os
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import load
from harness import Run
from processes import eventually, run
from tileloom.client import Client

PODMAN = shlex.split(os.environ.get("PODMAN", "podman"))
IMAGE = "localhost/tileloom:cpu"
CONFINED = ["--network=none", "--read-only", "--cap-drop=all", "--cpus=1", "--memory=1g", "--memory-swap=1g"]
CONFINED += ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096", "--pull=never"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = load.write_models(Run(None, "cpu", tmp_path_factory.mktemp("models")))
    run("chmod", "-R", "a+rX", root)
    return root


@contextmanager
def container(models, *options):
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o777)
        volumes = (f"--volume={models}:/models:ro", f"--volume={shared}:/shared")
        name = run(*PODMAN, "run", "-d", *CONFINED, *volumes, *options, IMAGE, "--listen=unix:/shared/socket").strip()
        try:
            eventually(
                lambda: not subprocess.run([*PODMAN, "healthcheck", "run", name], capture_output=True).returncode
            )
            yield SimpleNamespace(
                name=name,
                address=f"unix:{shared}/socket",
                python=lambda code: run(*PODMAN, "exec", name, "python", "-c", code).strip(),
                state=lambda: json.loads(run(*PODMAN, "inspect", name))[0]["State"],
            )
        finally:
            run(*PODMAN, "rm", "--force", name)


def test_it_does_not_start_unprotected(models):
    ran = subprocess.run([*PODMAN, "run", "--rm", *CONFINED, IMAGE], capture_output=True, text=True)
    assert ran.returncode == 2 and "--insecure" in ran.stderr


def test_it_serves_within_its_quota_past_a_proxy_and_stops_cleanly(models):
    with container(models, "--env=http_proxy=http://127.0.0.1:1") as server, Client(server.address) as client:
        assert client.segment("wide", load.png(100)).mask.shape == (100, 100)
        facts = "os.getuid(), os.environ['ORT_DISABLE_TELEMETRY'], count_cores(), Limits().memory"
        assert server.python(f"import os; from tileloom.core.limits import *; print({facts})") == f"10001 1 1 {2**29}"
        run(*PODMAN, "stop", server.name)
        assert server.state()["ExitCode"] == 0
        logs = subprocess.run([*PODMAN, "logs", server.name], capture_output=True, text=True)
        assert not logs.stdout and {json.loads(line)["level"] for line in logs.stderr.splitlines()} == {"info"}


def test_every_load_at_once_does_not_get_it_killed(models):
    with container(models) as server, ThreadPoolExecutor(len(load.LOADS)) as pool, Client(server.address) as client:
        outcomes = [outcome for some in pool.map(lambda each: each(server.address), load.LOADS) for outcome in some]
        assert server.state()["Running"] and not {"unavailable", "internal"} & set(outcomes)
        assert client.segment("wide", load.png(100)).mask.shape == (100, 100)
        peak = load.megabytes(SimpleNamespace(pid=server.state()["Pid"]), "VmHWM")
        print(f"\n{load.describe(outcomes)}; the server peaked at {peak:.0f} MB")
