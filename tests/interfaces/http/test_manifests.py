"""The Kubernetes manifests agree with the product. tests/ops validates them against Kubernetes."""

import re

from athena_analytics.pipeline import guards
from athena_analytics.settings.job import JobSettings
from tests.ops.programs import K8S, load_manifest
from tests.support.cli import run_cli
from tests.support.service import TEST_API_KEY, ServerProcess

SERVER_POD = load_manifest("base/deployment.yaml")["spec"]["template"]
CRONJOB_SPEC = load_manifest("base/cronjob.yaml")["spec"]
JOB_SPEC = CRONJOB_SPEC["jobTemplate"]["spec"]
CLIENT_POD = JOB_SPEC["template"]


def test_cronjob_command_completes_run_on_deployment_command(arango_services, monkeypatch):
    (server_container,) = SERVER_POD["spec"]["containers"]
    (client_container,) = CLIENT_POD["spec"]["containers"]
    service_manifest = load_manifest("base/service.yaml")
    (port,) = service_manifest["spec"]["ports"]
    assert server_container["ports"] == [{"name": port["targetPort"], "containerPort": 8080}]
    secret = dict.fromkeys(load_manifest("base/secret.example.yaml")["stringData"], TEST_API_KEY)
    secret_env = {
        variable["name"]: secret[variable["valueFrom"]["secretKeyRef"]["key"]]
        for variable in client_container["env"]
    }

    # Only the addresses differ from those in the cluster.
    replacements = {"0.0.0.0": "127.0.0.1", "8080": "0"}
    server_arguments = [replacements.get(word, word) for word in server_container["args"]]
    with ServerProcess(*server_arguments, env=secret_env, api_key=None) as server:
        cluster_url = f"http://{service_manifest['metadata']['name']}:{port['port']}"
        client_arguments = list(client_container["args"])
        client_arguments[client_arguments.index(cluster_url)] = server.url
        for name, value in secret_env.items():
            monkeypatch.setenv(name, value)
        result = run_cli(*client_arguments)

    assert result.returncode == 0, result.stderr
    assert "8 vertices, 13 edges" in result.stdout


def test_cronjob_runs_once_daily_with_timeout_above_run_deadline():
    assert (CRONJOB_SPEC["schedule"], CRONJOB_SPEC["timeZone"]) == ("0 3 * * *", "Etc/UTC")
    assert CRONJOB_SPEC["concurrencyPolicy"] == "Forbid"
    assert JOB_SPEC["backoffLimit"] == 0
    (generator,) = load_manifest("base/kustomization.yaml")["configMapGenerator"]
    variables = dict(literal.split("=", 1) for literal in generator["literals"])
    deadline_seconds = float(variables["ATHENA_ANALYTICS_DEADLINE"])
    assert JobSettings().deadline == deadline_seconds < JOB_SPEC["activeDeadlineSeconds"]


def test_service_selector_and_network_policy_match_pod_labels():
    server_labels = SERVER_POD["metadata"]["labels"].items()
    client_labels = CLIENT_POD["metadata"]["labels"].items()
    selector = load_manifest("base/service.yaml")["spec"]["selector"].items()
    policy = load_manifest("base/networkpolicy.yaml")["spec"]
    assert selector <= server_labels
    assert not selector <= client_labels
    assert policy["podSelector"]["matchLabels"].items() <= server_labels
    assert policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"].items() <= client_labels


def test_alerts_are_documented_and_use_job_thresholds():
    (group,) = load_manifest("overlays/monitoring/alerts.yaml")["spec"]["groups"]
    expression_by_alert = {rule["alert"]: rule["expr"] for rule in group["rules"]}
    operations_guide = (K8S.parent / "docs/operations.md").read_text()
    assert set(re.findall(r"AthenaAnalytics\w+", operations_guide)) == set(expression_by_alert)
    thresholds = re.findall(r">=? ([\d.]+)", expression_by_alert["AthenaAnalyticsCollapsed"])
    assert list(map(float, thresholds)) == [
        guards.MAX_COMMUNITY_FRACTION,
        guards.MIN_COLLAPSE_VERTEX_COUNT,
    ]
