import shutil
import subprocess
import sys

import psutil
import pytest

from processes import eventually, get, served
from tileloom.client import Client, LimitExceeded
from toys import flat_colour


def workers(server):
    return [child for child in psutil.Process(server.process.pid).children() if "spawn_main" in str(child.cmdline())]


def start(*options):
    words = [sys.executable, "-m", "tileloom.client.cli", "serve", "--workers=2", "--metrics-listen=off", *options]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


def test_workers_share_a_port_metrics_and_limits_and_are_replaced(models, tmp_path):
    red, options = flat_colour(255, 0, 0), ("--workers", 2, "--max-memory", "60M")
    with (
        served(models / "colour", tmp_path / "log", *options) as server,
        Client(server.address, connections=32) as client,
    ):

        def call_each_connection(total):
            assert {client.classify("colour", red).label for _ in range(32)} == {"red"}
            eventually(lambda: server.metric("requests_total", status="OK") == total)

        call_each_connection(32)
        first = workers(server)
        assert len(first) == 2 and all(any(c.raddr for c in worker.net_connections()) for worker in first)
        assert server.metric("model_info") == 1
        with pytest.raises(LimitExceeded, match="30,000,000"):
            client.classify("colour", bytes(11_000_000))
        assert "in use" in start("--listen", server.address).stderr

        first[0].kill()
        call_each_connection(64)
        eventually(lambda: server.metric("model_loads_total") == 3)
        assert server.metric("worker_restarts_total") == 1 and get(f"http://{server.plain}/readyz")[0] == 200
        last = workers(server)
        server.process.terminate()
        assert server.process.wait(60) == 0 and not any(worker.is_running() for worker in last)


@pytest.mark.slow
def test_a_replacement_takes_no_calls_until_it_has_the_models_that_the_others_serve(models, tmp_path):
    for name in ("colour", "identity"):
        shutil.copytree(models / name, tmp_path / "models" / name)
    sound = (manifest := tmp_path / "models/colour/model.toml").read_text()
    with served(tmp_path / "models", tmp_path / "log", "--workers", 2) as server:
        manifest.write_text(f"typo = 1\n{sound}")
        workers(server)[0].kill()
        eventually(lambda: server.metric("worker_restarts_total") >= 2)
        with Client(server.address, connections=32) as client:
            assert {client.classify("colour", flat_colour(255, 0, 0)).label for _ in range(32)} == {"red"}
        assert "typo" in server.log.read_text()
        manifest.write_text(sound)
        eventually(lambda: sum(any(c.status == "LISTEN" for c in p.net_connections()) for p in workers(server)) == 2)


@pytest.mark.slow
def test_a_failed_start_gives_its_cause_once(tmp_path):
    ran = start(str(tmp_path), "--listen=127.0.0.1:0")
    assert ran.returncode == 2 and ran.stderr.count("holds no model.toml") == 1


@pytest.mark.slow
def test_workers_stop_when_their_supervisor_is_killed(tmp_path):
    with served(None, tmp_path / "log", "--workers", 2) as server:
        orphans = workers(server)
        server.process.kill()

        def ended(worker):
            try:
                return worker.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        assert len(orphans) == 2 and eventually(lambda: all(map(ended, orphans)))
