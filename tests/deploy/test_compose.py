"""docker-compose.yml, run on podman. The tests of one project follow on from each other."""

import json
import re

import pytest
import yaml

from tests.deploy.dashboard import DASHBOARD, FILE, PANELS, filled
from tests.deploy.engine import Engine, Project
from tests.deploy.hosts import ROOT, TOOLS, until
from trustfed_lab.compose import ROUNDS

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(1800)]
AGENTS = [f"agent-{number}" for number in range(7)]
DRILLS = AGENTS[5:]
GPU, SERVER = "docker-compose.gpu.yml", "docker-compose.server.yml"
REACH = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 3)"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with Engine(tmp_path_factory.mktemp("engine")) as engine:
        engine.serve()
        yield engine


class TestFiles:
    def test_ports_are_on_loopback_and_one_setting_opens_only_the_servers(self, engine):
        def published(*overrides, **environment):
            services = engine.config(*overrides, **environment)["services"].values()
            return {port["target"]: port["host_ip"] for each in services for port in each.get("ports", ())}

        closed = dict.fromkeys((3000, 9090, 50051), "127.0.0.1")
        assert published() == published(GPU) == published(SERVER) == closed
        assert published(TRUSTFED_BIND="0.0.0.0") == closed | {50051: "0.0.0.0"}

    def test_only_the_override_asks_for_gpus(self, engine):
        assert not any("deploy" in each for each in engine.config()["services"].values())
        services = engine.config(GPU)["services"]
        assert {name for name, each in services.items() if "deploy" in each} == {"server", *AGENTS}
        assert {services[name]["image"] for name in ("setup", "server", *AGENTS)} == {"trustfed:cuda"}
        assert services["server"]["build"]["args"] == {"DEVICE": "cuda"}

    def test_the_memory_limits_fit_in_8_gb(self, engine):
        services = engine.config()["services"]
        assert sum(int(each["mem_limit"]) for name, each in services.items() if name != "setup") < 8 * 2**30

    def test_grafanas_own_model_keeps_every_key_of_the_dashboard(self, engine):
        def lost(ours, kept):
            if isinstance(ours, dict) and isinstance(kept, dict):
                return [each for key in ours for each in lost(ours[key], kept.get(key))]
            if isinstance(ours, list) and isinstance(kept, list):
                return [each for pair in zip(ours, kept, strict=True) for each in lost(*pair)]
            return [] if ours == kept else [ours]

        kept = engine.run(TOOLS / "python/bin/python", ROOT / "tests/deploy/grafana_schema.py", FILE)
        assert lost(DASHBOARD, json.loads(kept)) == []


class TestDemo:
    @pytest.fixture(scope="class")
    @classmethod
    def demo(cls, engine):
        with Project(engine) as project:
            project.compose("up", "-d")
            project.wait_for_finish(ROUNDS)
            yield project

    def test_prometheus_has_seven_weights_and_the_drills_are_near_zero(self, demo):
        weights = {
            each["metric"]["agent"]: float(each["value"][1]) for each in demo.ask("trustfed_trust_weight")
        }
        print(weights, demo.ask("trustfed_accuracy"), demo.engine.run("podman", "stats", "--no-stream"))
        assert sorted(weights) == AGENTS
        assert sum(weights[name] for name in DRILLS) < 0.01

    def test_no_honest_agent_is_distrusted(self, demo):
        assert {each["metric"]["agent"] for each in demo.ask("trustfed_trust_score < 0.5")} == set(DRILLS)

    def test_the_dashboard_shows_the_drills(self, demo):
        query = filled(PANELS["Distrusted now, and why"]["targets"][0]["expr"], "trustfed-metrics:9464")
        assert {row["metric"]["agent"] for row in demo.ask(query)} >= set(DRILLS)

    def test_grafanas_user_finds_the_dashboard_and_the_data_source(self, demo):
        def read(path):
            return demo.inside("grafana", "cat", path)

        [provider] = yaml.safe_load(read("/etc/grafana/provisioning/dashboards/trustfed.yml"))["providers"]
        home = demo.inside("grafana", "printenv", "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH").strip()
        assert home.startswith(provider["options"]["path"]) and json.loads(read(home)) == DASHBOARD
        [source] = yaml.safe_load(read("/etc/grafana/provisioning/datasources/prometheus.yml"))["datasources"]
        assert demo.succeeds(
            "grafana", "python3", "-c", REACH, *source["url"].removeprefix("http://").split(":")
        )

    def test_the_server_is_healthy_and_nothing_runs_as_root_or_has_restarted(self, demo):
        demo.engine.run("podman", "healthcheck", "run", demo.inspect("server")["Id"])
        for name in ("server", *AGENTS):
            container = demo.inspect(name)
            assert (container["Config"]["User"], container["RestartCount"]) == ("10001:10001", 0)

    def test_an_agent_has_only_its_own_volume_and_a_read_only_model_cache(self, demo):
        for name in AGENTS:
            mounts = {each["Name"].partition("_")[2]: each["RW"] for each in demo.inspect(name)["Mounts"]}
            assert mounts == {name: True, "models": False}

    def test_an_agent_reaches_the_server_but_not_the_monitoring(self, demo):
        def reaches(host, port):
            return demo.succeeds("agent-5", "python", "-c", REACH, host, port)

        assert reaches("server", 50051)
        assert not reaches("server", 9464)
        for name, port in (("server", 9464), ("prometheus", 9090)):
            networks = demo.inspect(name)["NetworkSettings"]["Networks"]
            assert not reaches(networks[f"{demo.name}_default"]["IPAddress"], port)

    def test_the_adapter_can_be_taken_out(self, demo):
        demo.inside("server", "trustfed", "export", "/state/export")
        demo.compose("cp", "server:/state/export", demo.engine.folder / "adapter")
        assert (demo.engine.folder / "adapter/adapter_model.safetensors").stat().st_size

    def test_state_survives_down_and_up(self, demo):
        before = demo.inside("server", "trustfed", "audit", "--json")
        demo.compose("stop")
        assert {demo.inspect(name)["State"]["ExitCode"] for name in ("server", *AGENTS)} == {0}
        demo.compose("down")
        demo.compose("up", "-d", TRUSTFED_ROUNDS=str(ROUNDS + 1))
        demo.wait_for_finish(ROUNDS + 1)
        after = demo.inside("server", "trustfed", "audit", "--json")
        assert after.startswith(before)
        assert [json.loads(line)["action"] for line in after[len(before) :].splitlines()] == [
            "config",
            "round",
        ]
        assert {each["metric"]["agent"] for each in demo.ask("trustfed_trust_weight < 0.005")} >= set(DRILLS)
        assert demo.ask(f"min_over_time(trustfed_round[1h]) < {ROUNDS}")


def test_the_server_override_starts_alone_and_admits_an_outside_agent(engine):
    page = (ROOT / "docs/two-machines.md").read_text()
    folder = engine.clone / "federation"
    folder.mkdir()
    (folder / "federation.toml").write_text(re.search(r"<<'END'\n(.*?)END", page, re.DOTALL)[1])
    sample = ROOT / "lab/trustfed_lab/sample"
    (folder / "held-out.jsonl").write_bytes((sample / "topics_eval.jsonl").read_bytes())
    with Project(engine, SERVER) as project:
        project.compose("up", "-d")
        assert sorted(project.compose("ps", "--all", "--services").split()) == [
            "grafana",
            "prometheus",
            "server",
        ]
        until(lambda: project.succeeds("server", "trustfed", "status", "--check"), 300, pause=5)
        token = project.inside("server", "trustfed", "invite", "clinic").strip()
        engine.run(
            *("podman", "run", "--rm", "--pull=never", "--network=host", "--no-healthcheck"),
            *(
                "-v",
                f"{project.name}_models:/models:ro",
                "-v",
                f"{sample}:/data:ro",
                "-e",
                "HF_HUB_OFFLINE=1",
            ),
            *("trustfed:cpu", "agent", "--server", "127.0.0.1:50051", "--token", token, "--threads", "1"),
            *("--data", "/data/topics_train.jsonl", "--exit-when-done"),
        )
        project.wait_for_finish(1)
        assert [each["metric"]["agent"] for each in project.ask("trustfed_trust_weight == 1")] == ["clinic"]
