"""The manifests against a real kube-apiserver on loopback. It has no nodes, so pods are admitted but do not run."""

import json
import subprocess

import pytest
import yaml

from harness import free_port
from processes import ROOT, eventually, run, started, tool


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    run(tool("openssl"), "genrsa", "-out", key := home / "accounts.key", 2048)
    (home / "tokens.csv").write_text("check,admin,1,system:masters\n")
    etcd = {
        "data-dir": home / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    api = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": home,
        "token-auth-file": home / "tokens.csv",
        "service-cluster-ip-range": "10.0.0.0/24",
        "service-account-issuer": "check",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
    }
    words = [tool("kubectl"), f"--server=https://127.0.0.1:{port}", "--token=check", "--kubeconfig=/dev/null"]
    words += [f"--certificate-authority={home}/apiserver.crt", f"--cache-dir={home}/cache", "--warnings-as-errors"]
    with (
        (home / "log").open("w") as log,
        started(tool("etcd"), *(f"--{name}={value}" for name, value in etcd.items()), stderr=log),
        started(tool("kube-apiserver"), *(f"--{name}={value}" for name, value in api.items()), stderr=log),
    ):
        eventually(lambda: not subprocess.run([*words, "get", "--raw=/readyz"], capture_output=True).returncode)
        yield lambda *arguments, **options: run(*words, *arguments, **options)


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_an_overlay_is_accepted_and_its_pod_passes_the_restricted_policy(kubectl, overlay):
    kubectl("create", "namespace", overlay)
    kubectl("label", "namespace", overlay, *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")))
    kubectl("-n", overlay, "create", "serviceaccount", "default")
    documents = yaml.safe_load_all(kubectl("kustomize", ROOT / "deploy/overlays" / overlay))
    # The Prometheus Operator's two kinds are not built in.
    built_in = yaml.safe_dump_all(document for document in documents if "coreos" not in document["apiVersion"])
    created = kubectl("-n", overlay, "apply", "--validate=strict", "-f-", "-o=name", input=built_in).split()
    assert len(created) >= 4
    template = json.loads(kubectl("-n", overlay, "get", "deployment/tileloom", "-o=json"))["spec"]["template"]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {"name": "p"},
        "spec": template["spec"],
    }
    kubectl("-n", overlay, "create", "-f-", input=json.dumps(pod))
    selector = json.loads(kubectl("-n", overlay, "get", "service/tileloom", "-o=json"))["spec"]["selector"]
    labels = ",".join(f"{name}={value}" for name, value in selector.items())
    assert kubectl("-n", overlay, "get", "pods", "-l", labels, "-o=name").split() == ["pod/p"]
