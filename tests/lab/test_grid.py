import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import psutil
import pytest
from typer.testing import CliRunner

from tests.support.federation import wait_until
from tests.support.models import LABELS, write_rows
from trustfed.app import make_app
from trustfed_common.errors import TrustFedError
from trustfed_common.export import read_adapter
from trustfed_common.hardware import Hardware
from trustfed_lab.grid import run_grid
from trustfed_lab.result import read_grid
from trustfed_lab.workers import run_locally

PLUGINS = """
from trustfed_lab.attacks.base import CraftedAttack
from trustfed_server.rules.base import Outcome, Rule
from trustfed_server.verdict import Verdict

class Last(Rule):
    def combine(self, base, updates, state):
        return Outcome(updates[-1].change(), {each.agent: Verdict(float(each is updates[-1])) for each in updates})

class Broken(Rule):
    def combine(self, base, updates, state):
        return 1 / 0

class Still(CraftedAttack):
    def craft(self, honest):
        return 0 * honest[0]
"""


@pytest.fixture
def command(tiny_model, corpus, tmp_path):
    data, held_out = (
        write_rows(tmp_path / "a.jsonl", corpus.training),
        write_rows(tmp_path / "b.jsonl", corpus.held_out),
    )
    small = "--agents 3 --attackers 1 --rounds 2 --local-steps 1 --batch-size 4 --eval-rows 8 --max-length 24"
    files = ["--model", tiny_model, "--data", data, "--eval", held_out, "--labels", ",".join(LABELS)]
    return lambda options, out: [
        "simulate",
        *map(str, [*files, "--out", tmp_path / out]),
        *f"{small} {options}".split(),
    ]


def invoke(arguments):
    return CliRunner().invoke(make_app(), arguments, catch_exceptions=False).output


def rounds_by_run(folder):
    return {(each.config["rule"], each.config["seed"]): each.rounds for each in read_grid(folder)}


def computed(experiments, corpus, folder):
    """Run a grid, and return the (rule, attack) of each run that had to be computed."""
    asked = []

    def runner(waiting):
        asked.extend((each.rule, each.attack) for each in waiting)
        return run_locally(waiting, corpus, Hardware(), workers=1)

    run_grid(experiments, corpus, folder, runner, print)
    return asked


def test_a_single_run_writes_its_result_and_adapter(command, tmp_path):
    printed = invoke(command("--attack label-flip", "out"))
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (result["attackers"], sum(result["rows"].values())) == (["agent-2"], 300)
    assert {"round", "accuracy", "cse", "weights"} <= result["rounds"][1].keys()
    assert read_adapter(tmp_path / "out/adapter")
    assert "Round 2/2: accuracy" in printed


def test_a_run_may_be_repeated_but_never_overwrites_another(command):
    assert invoke(command("--rule mean", "out")) == invoke(command("--rule mean", "out"))
    with pytest.raises(TrustFedError, match="holds the results of another run"):
        invoke(command("--rule median", "out"))


def test_a_grid_grows_and_computes_oracle_once_for_all_untargeted_attacks(experiment, corpus, tmp_path):
    def grid(rules, attacks):
        return [experiment(rule=rule, attack=attack, rounds=1) for rule in rules for attack in attacks]

    assert computed(grid(["oracle"], ["none", "ipm", "alie"]), corpus, tmp_path) == [
        ("oracle", "none"),
        ("oracle", "ipm"),
    ]
    wider = grid(["oracle"], ["ipm", "noise", "backdoor"]) + grid(["mean"], ["ipm"])
    assert computed(wider, corpus, tmp_path) == [("oracle", "backdoor"), ("mean", "ipm")]
    assert computed(wider, corpus, tmp_path) == []
    attacks = sorted(each.config["attack"] for each in read_grid(tmp_path))
    assert attacks == ["alie", "backdoor", "ipm", "ipm", "noise", "none"]
    with pytest.raises(TrustFedError, match="holds runs on other rows"):
        computed(wider, replace(corpus, training=corpus.training[1:]), tmp_path)


def test_users_own_rule_and_attack_run_and_a_faulty_one_costs_only_its_runs(command, tmp_path, monkeypatch):
    (tmp_path / "own_lab_plugins.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(tmp_path)
    options = "--rule own_lab_plugins:Broken,own_lab_plugins:Last --attack own_lab_plugins:Still --workers 1"
    outcome = CliRunner().invoke(make_app(), command(options, "out"))
    assert "ZeroDivisionError" in outcome.output
    assert "1 of 2 runs failed" in str(outcome.exception)
    [result] = read_grid(tmp_path / "out")
    assert result.rounds[0].weights["agent-2"] == 1
    assert result.rounds[0].loss == result.rounds[1].loss


def test_a_killed_grid_leaves_no_worker_and_resumes_to_the_same_results(command, tmp_path):
    options = "--rule mean,median --seed 1,2,3,4"
    arguments = [sys.executable, "-m", "trustfed", *command(f"{options} --workers 2", "killed")]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("[2/8"))
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGKILL)
    assert len(workers) >= 2
    wait_until(
        lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers), 10
    )
    kept = len(read_grid(tmp_path / "killed"))
    assert 2 <= kept < 8
    assert f"{kept} are done" in invoke(command(f"{options} --workers 1", "killed"))
    invoke(command(f"{options} --workers 1", "whole"))
    assert rounds_by_run(tmp_path / "killed") == rounds_by_run(tmp_path / "whole")


@pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")
def test_a_local_ray_cluster_gives_the_same_results_and_keeps_to_loopback(command, tmp_path):
    arguments = [
        sys.executable,
        "-m",
        "trustfed",
        *command("--rule mean,median --ray local --workers 1", "ray"),
    ]
    environment = os.environ | {"HOME": str(tmp_path)}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
        next(line for line in process.stdout if line.startswith("[1/2"))
        programs, addresses = [], set()
        for each in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                programs += each.cmdline()
                addresses |= {connection.laddr.ip for connection in each.net_connections()}
        process.communicate()
    assert process.returncode == 0
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not any(program.endswith("dashboard.py") for program in programs)
    invoke(command("--rule mean,median --workers 1", "here"))
    assert rounds_by_run(tmp_path / "ray") == rounds_by_run(tmp_path / "here") != {}
