import json
import os
import re
import socket
import stat
import sys
from pathlib import Path

import grpc
import pytest

from processes import ROOT, run, served, tool
from tileloom.client import Client, InvalidSettings, Unauthenticated, Unavailable
from tileloom.client.channel import Security
from tileloom.server import Access, ServerSettings, embedded, in_background
from tileloom.server.runtime.discovery import choose_devices, has_gpu


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates, each its own authority."""
    root = tmp_path_factory.mktemp("keys")
    for name in ("server", "caller", "stranger"):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", root / f"{name}.key")
        subject = ("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1")
        run(tool("openssl"), "req", "-x509", *key, *subject, "-out", root / f"{name}.crt")
    return root


def serving(models, access):
    return in_background(ServerSettings(models / "colour", "127.0.0.1:0", access=access, drain_seconds=0))


def test_another_address_needs_protection():
    tls = {"cert": Path("c"), "key": Path("k")}
    for access in (Access(), Access("token"), Access(**tls)):
        with pytest.raises(InvalidSettings, match="--insecure"):
            ServerSettings(listen="0.0.0.0:50051", access=access)
    for access in (Access("token", **tls), Access(client_ca=Path("a"), **tls), Access(insecure=True)):
        assert ServerSettings(listen="0.0.0.0:50051", access=access).access == access


def test_a_token_with_tls_guards_every_rpc(cli, models, keys, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    with serving(models, Access("sesame", keys / "server.crt", keys / "server.key")) as address:
        assert (
            "colour"
            in cli("models", "--server", address, "--token-file", tmp_path / "token", "--ca", keys / "server.crt").out
        )
        for token in (None, "sesam"):
            with Client(address, token=token, ca=keys / "server.crt") as client, pytest.raises(Unauthenticated):
                client.evaluate("colour", [])
        with grpc.secure_channel(address, grpc.ssl_channel_credentials((keys / "server.crt").read_bytes())) as channel:
            for method in (
                "tileloom.v1.VisionService/Segment",
                "inference.GRPCInferenceService/ServerLive",
                "grpc.health.v1.Health/Check",
                "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
            ):
                with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                    channel.unary_unary(f"/{method}")(b"")


def test_mutual_tls(models, keys):
    with serving(models, Access(None, keys / "server.crt", keys / "server.key", keys / "caller.crt")) as address:

        def call(name):
            own = {"cert": keys / f"{name}.crt", "key": keys / f"{name}.key"} if name else {}
            with Client(address, ca=keys / "server.crt", **own) as client:
                return client.models()

        assert call("caller")[0].name == "colour"
        for name in ("stranger", None):
            with pytest.raises(Unavailable):
                call(name)


DAMAGE = {
    "empty": lambda text: b"",
    "blank": lambda text: b"\n",
    "cut short": lambda text: text[:100],
    "UTF-16": lambda text: text.decode().encode("utf-16"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("option", ["ca", "cert", "key"])
def test_every_credential_file_is_parsed_on_both_ends(models, keys, tmp_path, option, damage):
    files = {"cert": keys / "server.crt", "key": keys / "server.key", "ca": keys / "caller.crt"}
    (tmp_path / "bad").write_bytes(DAMAGE[damage](files[option].read_bytes()))
    files[option] = tmp_path / "bad"
    with pytest.raises(InvalidSettings, match=f"--{option} .*bad"), serving(models, Access(None, *files.values())):
        pass
    with pytest.raises(InvalidSettings, match=f"--{option} .*bad"):
        Client("127.0.0.1:1", **files)


def test_credentials_that_cannot_work_are_refused_by_name(models, keys, tmp_path):
    cert = keys / "server.crt"
    run(tool("openssl"), "pkey", "-in", keys / "server.key", "-aes128", "-passout", "pass:abcd", "-out", tmp_path / "k")
    for given, cause in (
        ({"cert": cert, "key": keys / "caller.key"}, "not the private key"),
        ({"cert": cert, "key": tmp_path / "k"}, "passphrase"),
        ({"ca": keys / "server.key"}, "PEM"),
        ({"ca": ""}, "not a file"),
        ({"token": ""}, "the token"),
    ):
        with pytest.raises(InvalidSettings, match=cause):
            Client("127.0.0.1:1", **given)
    with pytest.raises(InvalidSettings, match="the token"):
        serving(models, Access(""))


def test_credentials_saved_on_windows_work(models, keys, tmp_path):
    for name in ("server.crt", "server.key"):
        (tmp_path / name).write_text((keys / name).read_text(), encoding="utf-8-sig", newline="\r\n")
    cert, key = tmp_path / "server.crt", tmp_path / "server.key"
    with serving(models, Access(None, cert, key, cert)) as address, Client(address, ca=cert, cert=cert, key=key) as c:
        assert c.models()[0].name == "colour"


def test_local_calls_replica_lists_and_the_health_check_go_past_a_proxy(models, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy, served(models / "colour", tmp_path / "log") as server:
        url, port = f"http://127.0.0.1:{proxy.getsockname()[1]}", server.address.split(":")[1]
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment |= dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), url)
        code = "import sys; from tileloom.client import Client\n"
        code += "for a in sys.argv[1:]: Client(a, token='secret', timeout=10).models()"
        addresses = (server.address, f"localhost:{port}", f"{server.address},localhost:{port}")
        run(sys.executable, "-c", code, *addresses, env=environment)
        check = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", (ROOT / "Dockerfile").read_text())[1])
        run(sys.executable, "-c", check[-1].replace("9464", server.plain.split(":")[1]), env=environment)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


SPY = """
import os, sys
def spy(event, arguments):  # Leaves before onnxruntime is loaded, whatever the setting.
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(spy)
"""


@pytest.mark.parametrize(
    "entry",
    [
        "import tileloom.server",
        "import tileloom.convert",
        "from tileloom.client.cli import app; app(['models', 'none'], standalone_mode=False)",
    ],
)
def test_telemetry_is_off_before_onnxruntime_loads(entry):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert run(sys.executable, "-c", f"{SPY}{entry}\nimport onnxruntime", env=environment) == "1\n"


def test_telemetry_is_turned_off_where_the_user_loaded_onnxruntime_first():
    code = "import onnxruntime as o; o.disable_telemetry_events = lambda: print('off'); import tileloom.server"
    assert run(sys.executable, "-c", code, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"}) == "off\n"


def test_a_token_does_not_leave_the_machine_in_plain_text():
    assert Security("secret").credentials(["localhost:1"]) is None
    assert Security("secret").credentials(["localhost:1", "elsewhere.invalid:1"]) is not None


def test_the_embedded_server_is_closed_to_other_users():
    with embedded() as address:
        folder = Path(address.removeprefix("unix:")).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not folder.exists()


def test_a_port_in_use_is_an_error(address):
    for settings in (ServerSettings(listen=address), ServerSettings(listen="127.0.0.1:0", metrics_listen=address)):
        with pytest.raises(Unavailable, match="in use"), in_background(settings):
            pass


def test_cuda_works_or_says_why_not(cli, models):
    if not has_gpu():
        failed = cli("classify", models / "colour", __file__, "--device", "cuda", status=1)
        assert "cannot use --device cuda: " in failed.err
    else:
        with embedded(models / "conv", "cuda:0") as address, Client(address) as client:
            assert client.models()[0].device == "cuda:0"


def test_a_cuda_provider_that_falls_back_to_the_cpu_is_an_error(monkeypatch, caplog):
    """As onnxruntime-gpu does where CUDA's libraries are missing."""
    monkeypatch.delenv("TILELOOM_DEVICE", raising=False)
    if has_gpu():
        pytest.skip("there is a GPU")
    monkeypatch.setattr("tileloom.server.runtime.discovery._count_gpus", lambda: 1)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(Unavailable, match="could not start its CUDA provider"):
        choose_devices("cuda")
    assert list(map(str, choose_devices("auto"))) == ["cpu"]
    assert "running on the CPU, because cuda:0 does not work" in caplog.text
