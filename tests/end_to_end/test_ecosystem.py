"""Against the real things: Prometheus, grpcurl, tritonclient, Node.js and kustomize."""

import base64
import json
import sys
from urllib.parse import urlencode

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import yaml
from PIL import Image
from tritonclient.utils import InferenceServerException

from harness import free_port
from processes import ROOT, eventually, get, logged, run, served, started, tool
from tileloom.client import Client, Example, NotFound
from tileloom.v1 import vision_pb2, vision_pb2_grpc
from toys import encode, flat_colour, noise, save

MONITORING = ROOT / "deploy/monitoring"


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    with served(models, tmp_path_factory.mktemp("served") / "log") as running:
        yield running


def test_metrics_count_live_calls_and_take_no_label_from_a_caller(server):
    with Client(server.address) as client:
        client.classify_many("bright", [flat_colour(255, 255, 255)] * 3)
        client.evaluate("bright", [Example(flat_colour(0, 0, 0), label="dark")])
        client.segment("shrinking", np.full((40, 40), 255, np.uint8))
        with pytest.raises(NotFound):
            client.classify("made-up-name", b"")
    assert server.metric("predictions_total", model="bright") == server.metric("confidence_count", model="bright") == 3
    assert server.metric("predictions_total", model="shrinking", label="1") == 1600
    assert server.metric("tiles_total", model="shrinking") == server.metric("batch_size_sum", model="shrinking") == 9
    assert all(
        server.metric("stage_seconds_count", model="shrinking", stage=s) for s in ("queue", "decode", "model", "stitch")
    )
    assert server.metric("requests_total", rpc="Classify", model="", status="NOT_FOUND") == 1
    assert "made-up-name" not in get(f"http://{server.plain}/metrics")[1]


def test_utilization_rises_with_one_caller_of_small_images(server):
    with Client(server.address) as client:
        eventually(
            lambda: [client.classify("colour", noise(8, 8)) for _ in range(50)] and server.metric("utilization") > 0.02
        )


def test_the_plain_port_serves_nothing_else(server):
    paths = ("livez", "readyz", "metrics", "", "models", "../model.toml")
    assert [get(f"http://{server.plain}/{path}")[0] for path in paths] == [200, 200, 200, 404, 404, 404]


def test_a_failure_is_logged_with_its_request_id(server):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as failure:
        vision_pb2_grpc.VisionServiceStub(channel).Segment(
            vision_pb2.SegmentRequest(), metadata=[("x-request-id", "r-1")]
        )
    assert dict(failure.value.trailing_metadata())["x-request-id"] == "r-1"
    assert [line["status"] for line in logged(server.log) if line.get("request_id") == "r-1"] == ["NOT_FOUND"]


def test_images_that_fail_within_a_call_are_counted_and_logged(server):
    with Client(server.address) as client:
        client.classify_many("colour", [b"xx", noise(8, 8, 3), b"yy"])
        client.features_many("colour", [b"xx"])
    assert server.metric("images_total", model="colour", status="INVALID_ARGUMENT") == 3
    assert "2 of 3 images failed" in server.log.read_text()


def test_the_alerts_and_the_metrics_pass_promtool(server):
    run(tool("promtool"), "test", "rules", MONITORING / "alerts.test.yaml")
    run(tool("promtool"), "check", "metrics", input=get(f"http://{server.plain}/metrics")[1])
    _, rule = yaml.safe_load_all((MONITORING / "operator.yaml").read_text())
    assert rule["spec"] == yaml.safe_load((MONITORING / "alerts.yaml").read_text())


def test_every_dashboard_query_has_data_in_a_real_prometheus(server, tmp_path):
    config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yaml").read_text())
    config |= {"global": {"scrape_interval": "200ms"}, "rule_files": [str(MONITORING / "alerts.yaml")]}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.plain]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = (
        f"--config.file={tmp_path}/config.yaml",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address={address}",
    )

    def has_data(query):
        client.segment("identity", noise(20, 20))
        status, body = get(f"http://{address}/api/v1/query?" + urlencode({"query": query}))
        assert status != 400, query
        return status == 200 and ("gpu_memory" in query or json.loads(body)["data"]["result"])

    with started(tool("prometheus"), *options, "--log.level=error"), Client(server.address) as client:
        for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
            query = panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
            assert eventually(lambda query=query: has_data(query))


def test_grpcurl_finds_health_and_the_service_by_reflection(server):
    call = (tool("grpcurl"), "-plaintext")
    assert json.loads(run(*call, server.address, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    request = {"model": "colour", "images": [{"file": base64.b64encode(encode(flat_colour(0, 0, 255))).decode()}]}
    reply = run(*call, "-d", json.dumps(request), server.address, "tileloom.v1.VisionService/Classify")
    assert json.loads(reply)["results"][0]["chosen"] == [2]


def test_the_node_example(server, tmp_path):
    node, example = tool("node"), ROOT / "examples/node"
    if not (example / "node_modules").exists():
        run(tool("npm"), "install", "--no-package-lock", cwd=example)
    run(
        node,
        example / "segment.js",
        server.address,
        "identity",
        save(tmp_path / "a.png", noise(20, 30)),
        tmp_path / "m.png",
    )
    np.testing.assert_array_equal(Image.open(tmp_path / "m.png"), noise(20, 30) >= 128)


def infer(client, model, name, datatype, array, *outputs):
    tensor = triton.InferInput(name, array.shape, datatype)
    tensor.set_data_from_numpy(array)
    return client.infer(model, [tensor], outputs=list(map(triton.InferRequestedOutput, outputs)), request_id="7")


def test_an_unmodified_tritonclient(server):
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("colour") and not client.is_model_ready("absent")
        assert client.get_server_metadata().name == "tileloom"
        described = client.get_model_metadata("colour")
        tensors = [(t.name, t.datatype, list(t.shape)) for t in (*described.inputs, *described.outputs)]
        assert tensors == [
            ("x", "FP32", [-1, 3, 8, 8]),
            ("image_bytes", "BYTES", [-1]),
            ("y", "FP32", [-1, 3]),
            ("probabilities", "FP32", [-1, 3]),
        ]
        assert list(client.get_model_metadata("identity").outputs[0].shape) == [-1, 1, -1, -1]

        batch = (noise(100, 3, 8, 8) / 255).astype(np.float32)
        result = infer(client, "colour", "x", "FP32", batch)
        np.testing.assert_allclose(result.as_numpy("y"), 8 * batch.mean(axis=(2, 3)), atol=1e-5)
        assert result.get_response().id == "7"

        files = np.array([encode(flat_colour(0, 255, 0)), encode(flat_colour(255, 0, 0), "JPEG")], object)
        assert infer(client, "colour", "image_bytes", "BYTES", files).as_numpy("probabilities").argmax(1).tolist() == [
            1,
            0,
        ]
        assert infer(client, "pixels", "image_bytes", "BYTES", files).as_numpy("features").shape == (2, 64)
        result = infer(client, "brightest", "image_bytes", "BYTES", files[:1], "mask", "probabilities")
        assert (result.as_numpy("mask") == 1).all() and result.as_numpy("probabilities").shape == (1, 8, 8, 3)
        with pytest.raises(InferenceServerException, match=r"takes x as FP32 \[-1, 3, 8, 8\]"):
            infer(client, "colour", "x", "FP32", batch[:, :2])


@pytest.mark.parametrize("step", [1, -1])
def test_the_client_imports_beside_tritonclient_in_either_order(step):
    imports = ["import tritonclient.grpc", "from tileloom.client import Client; import tileloom.server"][::step]
    assert run(sys.executable, "-c", "; ".join([*imports, "print('both')"])) == "both\n"


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_the_kubernetes_manifests_are_valid(tmp_path, overlay):
    documents = list(yaml.safe_load_all(run(tool("kustomize"), "build", ROOT / "deploy/overlays" / overlay)))
    (deployment,) = (document for document in documents if document["kind"] == "Deployment")
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == f"tileloom:{overlay}"
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(d for d in documents if "coreos" not in d["apiVersion"]))
    run(tool("kubernetes-validate"), "--strict", tmp_path / "all.yaml")
