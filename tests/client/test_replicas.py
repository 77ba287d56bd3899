import shutil
import socket
from contextlib import ExitStack

import pytest

from harness import free_port
from processes import ROOT, eventually, served, started, tool
from tileloom.client import Client, CrossValidation, Example, HeadSettings, InvalidInput
from tileloom.client.replicas import _Spread
from toys import convolution, make_model, noise, save

SEGMENTED = [Example(noise(60, 60, seed=n), noise(60, 60, seed=n) > 99) for n in range(60)]
SEGMENTED[7] = Example(b"broken", noise(60, 60) > 99)
LABELLED = [Example(noise(8, 8, 3, seed=n), label=("red", "green", "blue", "skip")[n % 4]) for n in range(400)]
LABELLED[5] = Example(b"broken", label="red")
CROSSVAL = {
    "task": "classify",
    "labels": ["red", "green", "blue"],
    "cross_validation": CrossValidation(HeadSettings("nearest")),
}


def comparable(report):
    return report.data | {"seconds": 0}, [(picture.row, picture.label, picture.panels) for picture in report.pictures]


@pytest.mark.parametrize(
    ("model", "examples", "options"),
    [
        ("conv", SEGMENTED, {}),
        ("colour", LABELLED, {"ignore": "skip"}),
        ("pixels", LABELLED, {}),
        ("pixels", LABELLED, {"ignore": "skip", **CROSSVAL}),
    ],
)
def test_merged_counts_give_the_same_report(client, model, examples, options):
    one, three = (client.evaluate(model, examples, pictures=3, streams=streams, **options) for streams in (1, 3))
    assert comparable(one) == comparable(three)
    assert len(one.failed) == 1


@pytest.fixture
def replicas(models, tmp_path):
    with ExitStack() as stack:
        yield [stack.enter_context(served(models / "conv", tmp_path / f"{n}.log")) for n in range(2)]


def through_nginx(replicas, folder):
    port, text = free_port(), (ROOT / "deploy/nginx.conf").read_text()
    for number, address in enumerate((f"127.0.0.1:{port}", *(replica.address for replica in replicas))):
        text = text.replace(f"127.0.0.1:{50051 + number}", address)
    (folder / "nginx.conf").write_text(text)
    options = ("-e", folder / "nginx.log", "-g", f"daemon off; master_process off; pid {folder}/nginx.pid;")
    return port, started(tool("nginx"), "-c", folder / "nginx.conf", *options)


def answers(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@pytest.mark.parametrize("proxied", [False, True], ids=["direct", "nginx"])
def test_a_replica_is_killed_in_the_middle(client, replicas, tmp_path, proxied):
    seen = []

    def on_item(row):
        seen.append(row["item"])
        if len(seen) == 15:
            next(replica for replica in replicas if replica.metric("calls_in_flight")).process.kill()

    with ExitStack() as stack:
        address = ",".join(replica.address for replica in replicas)
        if proxied:
            port, nginx = through_nginx(replicas, tmp_path)
            stack.enter_context(nginx)
            eventually(lambda: answers(port))
            address = f"127.0.0.1:{port}"
        both = stack.enter_context(Client(address))
        eventually(lambda: both.models() and all(replica.metric("requests_total") for replica in replicas))
        report = both.evaluate("conv", SEGMENTED, streams=2, on_item=on_item)
        large = noise(600, 600)  # Past gRPC's usual limit for retrying.
        assert {both.segment("conv", large, stride=16).png for _ in range(3)} == {
            client.segment("conv", large, stride=16).png
        }
    assert sorted(map(int, seen)) == list(range(60))
    assert comparable(report) == comparable(client.evaluate("conv", SEGMENTED))


def test_the_command_survives_a_lost_stream_behind_one_address(cli, replicas, tmp_path, monkeypatch):
    for index in range(40):
        save(tmp_path / f"images/{index}.png", noise(99, 99, seed=index))
        save(tmp_path / f"truth/{index}.png", noise(99, 99, seed=index) > 99)
    (tmp_path / "images/0.png").write_bytes(b"broken")
    port, nginx = through_nginx(replicas, tmp_path)
    victims = (next(replica for replica in replicas if replica.metric("calls_in_flight")) for _ in range(1))
    monkeypatch.setattr("tileloom.client.cli.reporting.say_failure", lambda row: [v.process.kill() for v in victims])
    with nginx:
        eventually(lambda: answers(port))
        data = (tmp_path / "images", "--truth", tmp_path / "truth", "--stride", 2)
        ran = cli("evaluate", "conv", *data, "--server", f"127.0.0.1:{port}", "--json", status=1)
    assert ran.json["count"] == 39


def test_counts_of_another_model_are_not_merged(models, tmp_path, monkeypatch):
    live, merge = shutil.copytree(models / "conv", tmp_path / "conv"), _Spread.merge
    with served(live, tmp_path / "log", "--reload", 0.05) as server, Client(server.address) as client:
        before = client.models()[0].version

        def swap_then_merge(work):
            make_model(live, convolution(), "segment", "gamma=2,rescale", force=True)
            eventually(lambda: client.models()[0].version != before)
            merge(work)

        monkeypatch.setattr(_Spread, "merge", swap_then_merge)
        with pytest.raises(InvalidInput, match="another model"):
            client.evaluate("conv", SEGMENTED[:4], streams=2)
