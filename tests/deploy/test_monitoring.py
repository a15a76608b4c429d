"""A real Prometheus, with the shipped config and alerts, scrapes a real federation."""

import json
import re
import runpy
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack

import pytest
import yaml
from prometheus_client import start_http_server

from tests.deploy.dashboard import DASHBOARD, PANELS, VARIABLES, filled
from tests.deploy.hosts import ROOT, stop, until
from tests.support.federation import Federation
from tests.support.models import LABELS, toy_rows, write_rows
from trustfed_server.config import load_config
from trustfed_server.metrics import REFUSAL_REASONS, Metrics
from trustfed_server.rules.hmp_gae.reasons import SHORTFALL_REASONS
from trustfed_server.status import PHASES, AgentStatus, Live, Stored
from trustfed_server.verdict import DISTRUSTED_BELOW

CONFIG = ROOT / "deploy/prometheus"
RULES = yaml.safe_load((CONFIG / "alerts.yml").read_text())["groups"][0]["rules"]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}
ATTACKERS = {"agent-5", "agent-6"}
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


class Prometheus(ExitStack):
    """The shipped config, with other targets and a quicker pace."""

    def __init__(self, folder, targets):
        super().__init__()
        config = yaml.safe_load((CONFIG / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
        shutil.copytree(CONFIG, folder)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]
        log = folder / "log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["prometheus", *flags], cwd=folder, stderr=output, start_new_session=True
            )
        self.callback(stop, process)
        until(lambda: "ready to receive" in log.read_text(), 60, 0.1)
        self.address = until(lambda: re.search(r"127\.0\.0\.1:[1-9]\d*", log.read_text()), 10, 0.1)[0]

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url) as reply:
            return json.load(reply)["data"]

    def now(self, query):
        return self.get("query", query=query)["result"]

    def panel(self, title, server, **chosen):
        """The series of each of a panel's queries."""
        span = {"start": time.time() - 120, "end": time.time(), "step": 0.5}
        queries = [
            (filled(each["expr"], server, **chosen), each["range"]) for each in PANELS[title]["targets"]
        ]
        return [
            self.get("query_range", query=query, **span)["result"] if ranged else self.now(query)
            for query, ranged in queries
        ]


@pytest.fixture(scope="module")
def crowd():
    """The address of an exporter with 200 made-up agents, whose trust rises with their number."""
    signals = dict.fromkeys((*SHORTFALL_REASONS, "suspicion", "screen", "copies"), 0.0)
    agents = {f"site-{at}": AgentStatus("active", 1 / 200, at / 200, (), signals) for at in range(200)}
    metrics = Metrics()
    metrics.stored, metrics.live = Stored(1, agents=agents), Live("waiting")
    server, _ = start_http_server(0, "127.0.0.1", metrics.registry)
    yield f"127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def watched(tmp_path_factory, tiny_model, crowd):
    """Prometheus and its federation, in which two of seven agents flip labels and a token is refused."""
    folder = tmp_path_factory.mktemp("watched")
    held_out = write_rows(folder / "held-out.jsonl", toy_rows(160, seed=99))
    settings = {"training": {"rounds": 4}, "rounds": {"min_agents": 7}}
    federation = Federation(folder, tiny_model, trust={"eval_data": str(held_out), "secret": 1}, **settings)
    with ExitStack() as stack:
        stack.callback(federation.close)
        server = federation.start().live().metrics
        prometheus = stack.enter_context(Prometheus(folder / "prometheus", [server, crowd]))
        for number in range(7):
            labels = LABELS[::-1] if f"agent-{number}" in ATTACKERS else LABELS
            rows = [{"text": row.text, "label": labels[row.label]} for row in toy_rows(100, seed=number)]
            federation.add_agent(f"agent-{number}", rows)
        replaced = federation.invite("latecomer")
        federation.invite("latecomer", reissue=True)
        assert federation.add_agent("latecomer", rows, token=replaced).outcome.exception(60)
        federation.finish()
        until(lambda: prometheus.now(f'agent:trustfed_round:last_trusted{{instance="{server}"}}'), 60)
        federation.configure(training={"rounds": 7})
        federation.finish()
        until(lambda: prometheus.now('ALERTS{alertstate="firing"} and on (instance) trustfed_round == 7'), 30)
        yield prometheus, federation, server


def labelled(series, label="agent"):
    return {each["metric"][label] for each in series}


def promtool(*arguments, stdin=None):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_prometheus
@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_returns_data(watched, title):
    prometheus, _, server = watched
    assert all(prometheus.panel(title, server))


@needs_prometheus
def test_the_variables_list_the_servers_and_the_agents(watched, crowd):
    prometheus, _, server = watched
    for name, expected in (("server", {server, crowd}), ("agent", {f"agent-{at}" for at in range(7)})):
        query = filled(VARIABLES[name]["query"], server)
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        assert set(prometheus.get(f"label/{label}/values", **{"match[]": selector})) == expected


@needs_prometheus
def test_the_top_table_and_the_alert_name_the_attackers(watched):
    prometheus, federation, server = watched
    [rows] = prometheus.panel("Distrusted now, and why", server)
    distrusted = {
        name: each
        for name, each in federation.stored().agents.items()
        if each.trust is not None and each.trust < DISTRUSTED_BELOW
    }
    assert {(row["metric"]["agent"], row["metric"]["reason"], float(row["value"][1])) for row in rows} == {
        (name, reason, each.trust) for name, each in distrusted.items() for reason in each.reasons
    }
    firing = prometheus.now(f'ALERTS{{alertname="TrustFedAgentDistrusted", instance="{server}"}}')
    assert ATTACKERS <= labelled(firing) <= distrusted.keys()
    assert {rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]} == {"ok"}


@needs_prometheus
def test_of_200_agents_a_graph_draws_the_ten_least_trusted_and_the_median(watched, crowd):
    prometheus, _, _ = watched
    graphs = [title for title, panel in PANELS.items() if panel["targets"][0]["legendFormat"] == "{{agent}}"]
    assert len(graphs) == len(SHORTFALL_REASONS) + 5
    for title in graphs:
        lines, median = prometheus.panel(title, crowd)
        assert (labelled(lines), len(median)) == ({f"site-{at}" for at in range(10)}, 1)
    assert labelled(prometheus.panel("Trust", crowd, agent="site-199")[0]) == {"site-199"}
    # These agents have no reasons, as under a rule that gives none, and are still listed.
    assert len(prometheus.panel("Distrusted now, and why", crowd)[0]) == 100


@needs_prometheus
def test_promtool_passes_the_metrics_the_config_and_a_firing_test_of_each_alert(watched):
    promtool("check", "metrics", stdin=watched[1].metrics())
    promtool("check", "config", CONFIG / "prometheus.yml")
    cases = ROOT / "tests/deploy/alerts_test.yml"
    promtool("test", "rules", cases)
    checks = [
        check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == ALERTS
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == ALERTS


@needs_prometheus
def test_the_docs_list_every_metric_label_value_and_alert(watched):
    page, text = (ROOT / "docs/monitoring.md").read_text(), watched[1].metrics()
    exported = set(re.findall(r"^trustfed_\w+", text, re.MULTILINE))
    assert set(re.findall(r"`(trustfed_\w+)", page)) == {name for name in exported if "_created" not in name}
    assert set(re.findall(r"`(TrustFed\w+)`", page)) == ALERTS
    values = {*re.findall(r'(?:signal|phase|direction)="(\w+)"', text), *REFUSAL_REASONS, *PHASES}
    assert values <= set(re.findall(r"`(\w+)`", page))


def test_alerts_draw_the_line_where_the_server_does():
    limits = re.findall(r"trust_score:active [<>=]+ ([\d.]+)", "".join(rule["expr"] for rule in RULES))
    assert set(map(float, limits)) == {DISTRUSTED_BELOW}


def test_the_dashboard_file_is_what_its_script_builds():
    assert runpy.run_path(str(ROOT / "deploy/grafana/build_dashboard.py"))["dashboard"]() == DASHBOARD


def test_the_kubernetes_config_loads():
    assert load_config(ROOT / "deploy/kubernetes/server/federation.toml").rounds.min_agents == 3
