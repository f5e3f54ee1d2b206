"""Prometheus's own judgement of the alerts, the dashboard's queries and KEDA's."""

import json
from pathlib import Path

import pytest
import yaml

from tests.infra.tools import CHART, EXAMPLE, attempt, one, render, run

pytestmark = pytest.mark.process

ALERTS = CHART / "monitoring/alerts.yaml"
CASES = Path(__file__).with_name("alert-cases.yaml")


def test_the_chart_ships_the_rules_that_promtool_accepts():
    run("promtool", "check", "rules", ALERTS)
    assert one(render(*EXAMPLE), "PrometheusRule", "draftline")["spec"] == yaml.safe_load(ALERTS.read_text())


def test_alerts_fire_when_they_should_and_not_otherwise():
    run("promtool", "test", "rules", CASES)


def test_every_alert_is_seen_to_fire():
    [group] = yaml.safe_load(ALERTS.read_text())["groups"]
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["promql_expr_test"]]
    expected = " ".join(sample["labels"] for check in checks for sample in check["exp_samples"])
    assert [rule["alert"] for rule in group["rules"] if f'"{rule["alert"]}"' not in expected] == []


def test_every_query_of_the_dashboard_is_promql(tmp_path):
    def is_accepted(queries):
        rules = [{"record": f"query{n}", "expr": it.replace("$__rate_interval", "5m")} for n, it in enumerate(queries)]
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
        return attempt("promtool", "check", "rules", tmp_path / "rules.yaml").returncode == 0

    dashboard = json.loads(one(render(*EXAMPLE), "ConfigMap", "draftline-dashboard")["data"]["draftline.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert [query for query in queries if not is_accepted([query])] == []
    assert not is_accepted([queries[0] + ")"])


def test_keda_reads_one_figure_for_its_pool_and_nothing_once_the_gateways_are_gone(tmp_path):
    [trigger] = one(render(*EXAMPLE), "ScaledObject", "draftline-pool-small")["spec"]["triggers"]
    series = {
        'namespace="llm", pool="small", pod="a"': "0 0 2 0x20",
        'namespace="llm", pool="small", pod="b"': "0 0 2 0x20",
        'namespace="llm", pool="qwen", pod="a"': "8x60",
        'namespace="staging", pool="small", pod="c"': "9x60",
    }
    case = {
        "interval": "10s",
        "input_series": [
            {"series": f"draftline_pool_wanted_workers{{{labels}}}", "values": values}
            for labels, values in series.items()
        ],
        "promql_expr_test": [
            {"expr": trigger["metadata"]["query"], "eval_time": at, "exp_samples": [{"value": n} for n in wanted]}
            for at, wanted in (("1m", [2]), ("3m", [0]), ("6m", []))
        ],
    }
    (tmp_path / "case.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    run("promtool", "test", "rules", tmp_path / "case.yaml")
