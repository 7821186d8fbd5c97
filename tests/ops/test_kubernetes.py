"""A real API server validates the manifests. No kubelet runs, so no pod starts."""

import json
import secrets

import pytest
import yaml

from tests.ops.programs import (
    K8S,
    check_output,
    find_free_ports,
    require_programs,
    run_daemon,
    run_program,
)
from tests.support.common import wait_until

pytestmark = require_programs("kustomize", "kubectl", "kube-apiserver", "etcd", "openssl")

STRICT_APPLY = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")
OVERLAYS = sorted(f"overlays/{directory.name}" for directory in (K8S / "overlays").iterdir())


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """The command line for a namespace that enforces the restricted Pod Security Standard."""
    directory = tmp_path_factory.mktemp("cluster")
    client_port, peer_port, api_port = find_free_ports(3)
    etcd_url = f"http://127.0.0.1:{client_port}"
    key = directory / "key.pem"
    token = secrets.token_hex()
    check_output("openssl", "genrsa", "-out", key, 2048)
    (directory / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (directory / "config").touch()
    etcd_options = {
        "data-dir": directory / "etcd",
        "listen-client-urls": etcd_url,
        "advertise-client-urls": etcd_url,
        "listen-peer-urls": f"http://127.0.0.1:{peer_port}",
    }
    server_options = {
        "etcd-servers": etcd_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": api_port,
        "cert-dir": directory,
        "token-auth-file": directory / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": "https://127.0.0.1",
        "service-cluster-ip-range": "10.0.0.0/24",
        "endpoint-reconciler-type": "none",
    }
    client_options = {
        "kubeconfig": directory / "config",
        "cache-dir": directory / "cache",
        "server": f"https://127.0.0.1:{api_port}",
        "certificate-authority": directory / "apiserver.crt",
        "token": token,
        "namespace": "athena",
    }
    command = ("kubectl", *format_flags(client_options))
    with (
        run_daemon(directory, "etcd", *format_flags(etcd_options)),
        run_daemon(directory, "kube-apiserver", *format_flags(server_options)) as assert_running,
    ):
        wait_until(
            lambda: (
                assert_running() or run_program(*command, "get", "--raw=/readyz").returncode == 0
            )
        )
        check_output(*command, "create", "namespace", "athena")
        levels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        check_output(*command, "label", "namespace", "athena", *levels)
        yield command


def format_flags(values):
    return [f"--{name}={value}" for name, value in values.items()]


def build_manifests(directory):
    return list(yaml.safe_load_all(check_output("kustomize", "build", K8S / directory)))


def find_by_kind(documents, kind):
    (match,) = (document for document in documents if document["kind"] == kind)
    return match


@pytest.mark.parametrize("directory", [".", "base", *OVERLAYS])
def test_api_server_accepts_manifests_without_warnings(kubectl, directory):
    # The kinds of the Prometheus Operator and of the Gateway API are unknown to a bare server.
    documents = [
        d
        for d in build_manifests(directory)
        if not d["apiVersion"].startswith(("monitoring.", "gateway."))
    ]
    stdout = check_output(*kubectl, *STRICT_APPLY, stdin=yaml.safe_dump_all(documents))
    assert stdout.count("(server dry run)") == len(documents)


def test_api_server_accepts_example_secret(kubectl):
    secret = (K8S / "base/secret.example.yaml").read_text()
    assert "secret/athena-analytics" in check_output(*kubectl, *STRICT_APPLY, stdin=secret)


@pytest.mark.parametrize(
    ("original", "replacement", "expected_error"),
    [
        ('"runAsNonRoot": true', '"runAsNonRoot": false', "PodSecurity"),
        ('"timeZone"', '"timezone"', "unknown field"),
    ],
)
def test_api_server_rejects_invalid_manifest(kubectl, original, replacement, expected_error):
    invalid_manifest = json.dumps(find_by_kind(build_manifests("base"), "CronJob")).replace(
        original, replacement
    )
    process = run_program(*kubectl, *STRICT_APPLY, stdin=invalid_manifest)
    assert process.returncode != 0
    assert expected_error in process.stderr


def test_direct_overlay_contains_only_cron_job_and_config_map():
    documents = build_manifests("overlays/direct")
    assert sorted(document["kind"] for document in documents) == ["ConfigMap", "CronJob"]
    pod = find_by_kind(documents, "CronJob")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    config_map_name = find_by_kind(documents, "ConfigMap")["metadata"]["name"]
    assert container["args"][0] == "run"
    assert {"configMapRef": {"name": config_map_name}} in container["envFrom"]
