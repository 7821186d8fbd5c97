"""The alert rules and the dashboard, under promtool and under a real Prometheus."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import yaml

from tests.ops.programs import (
    K8S,
    check_output,
    find_free_ports,
    load_manifest,
    require_programs,
    run_daemon,
)
from tests.support.cli import run_cli_subprocess
from tests.support.common import wait_until
from tests.support.service import INSUFFICIENT_MEMORY_ENV, ServiceProcess, write_two_cliques

pytestmark = require_programs("prometheus", "promtool")


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text(yaml.safe_dump(load_manifest("overlays/monitoring/alerts.yaml")["spec"]))
    return path


def list_dashboard_queries():
    panels = json.loads((K8S / "overlays/monitoring/dashboard.json").read_text())["panels"]
    return [t["expr"].replace("$namespace", ".*") for panel in panels for t in panel["targets"]]


def test_alert_rules_pass_promtool_unit_tests(rules, tmp_path):
    cases = shutil.copy(Path(__file__).with_name("alerts.test.yaml"), tmp_path)
    assert "SUCCESS" in check_output("promtool", "test", "rules", cases)


def test_promtool_accepts_dashboard_queries(tmp_path):
    rules = [{"record": f"q{i}", "expr": query} for i, query in enumerate(list_dashboard_queries())]
    path = tmp_path / "queries.yaml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in check_output("promtool", "check", "rules", path)


def test_prometheus_scrape_fills_dashboard_and_alerts_on_failed_run(rules, tmp_path):
    flags = ("--graph", write_two_cliques(tmp_path / "graph"), "--state", tmp_path / "state.db")
    address = f"127.0.0.1:{find_free_ports(1)[0]}"

    def run_query(expression):
        with suppress(requests.RequestException):
            response = requests.get(f"http://{address}/api/v1/query", {"query": expression})
            return response.json()["data"]["result"]
        return []

    assert run_cli_subprocess("run", *flags).returncode == 0
    with ServiceProcess(*flags, env=INSUFFICIENT_MEMORY_ENV) as service:
        target = {"targets": [f"127.0.0.1:{service.port}"]}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "athena-analytics", "static_configs": [target]}],
        }
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        with run_daemon(
            tmp_path,
            "prometheus",
            f"--config.file={tmp_path / 'prometheus.yaml'}",
            f"--storage.tsdb.path={tmp_path / 'series'}",
            f"--web.listen-address={address}",
        ) as assert_running:
            (bridges,) = wait_until(
                lambda: assert_running() or run_query("memos_analytics_bridges_found_total")
            )
            assert bridges["value"][1] == "2"
            for expression in list_dashboard_queries():
                wait_until(lambda expression=expression: run_query(expression), 60)

            service.run_job()

            firing = wait_until(lambda: run_query('ALERTS{alertstate="firing"}'))
            assert [alert["metric"]["alertname"] for alert in firing] == [
                "AthenaAnalyticsRunFailed"
            ]
