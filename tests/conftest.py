import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from tileloom.client import Client
from tileloom.client.cli import app
from tileloom.server import ServerSettings, in_background
from toys import write_models

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_models(root)
    return root


@pytest.fixture(scope="session")
def address(models):
    with in_background(ServerSettings(models, "127.0.0.1:0", drain_seconds=0)) as bound:
        yield bound


@pytest.fixture(scope="session")
def client(address):
    with Client(address) as connected:
        yield connected


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("TILELOOM_DATA"):
        pytest.skip("TILELOOM_DATA does not name the real data")
    return Path(os.environ["TILELOOM_DATA"]).resolve()


@dataclass
class Ran:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return Ran(result.stdout, result.stderr)

    return run
