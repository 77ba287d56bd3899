import stat
from pathlib import Path

import grpc
import pytest

from processes import run, tool
from tileloom.client import Client, InvalidSettings, Unauthenticated, Unavailable
from tileloom.client.channel import Security
from tileloom.server import Access, ServerSettings, embedded, in_background
from tileloom.server.runtime.device import choose_devices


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
    if choose_devices("auto")[0].gpu is None:
        failed = cli("classify", models / "colour", __file__, "--device", "cuda", status=1)
        assert "cannot use --device cuda: " in failed.err
    else:
        with embedded(models / "conv", "cuda:0") as address, Client(address) as client:
            assert client.models()[0].device == "cuda:0"


def test_a_cuda_provider_that_falls_back_to_the_cpu_is_an_error(monkeypatch, caplog):
    """As onnxruntime-gpu does where CUDA's libraries are missing."""
    if choose_devices("auto")[0].gpu is not None:
        pytest.skip("CUDA works here")
    monkeypatch.setattr("tileloom.server.runtime.device._count_gpus", lambda: 1)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(Unavailable, match="could not start its CUDA provider"):
        choose_devices("cuda")
    assert list(map(str, choose_devices("auto"))) == ["cpu"]
    assert "running on the CPU, because cuda:0 does not work" in caplog.text
