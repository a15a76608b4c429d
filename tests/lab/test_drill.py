"""Drills in a real federation on loopback, and the simulator against it."""

from functools import partial

import pytest
import torch
from typer.testing import CliRunner

from tests.support.federation import Running
from tests.support.models import LABELS, TRAINING, write_rows
from trustfed.app import make_app
from trustfed_common.hardware import Hardware
from trustfed_lab.drill import DrillSite
from trustfed_lab.plan import AttackPlan
from trustfed_lab.report import write_report
from trustfed_lab.report.sources import read_state
from trustfed_lab.simulator import simulate
from trustfed_lab.splits import split_rows


def mappings(rows):
    return [{"text": row.text, "label": LABELS[row.label]} for row in rows]


@pytest.mark.parametrize(("rule", "attack"), [("hmp-gae", "sign-flip"), ("fltrust", "random-flip")])
def test_the_simulator_gives_the_weights_of_a_real_federation(
    federation, experiment, corpus, tiny_model, tmp_path, rule, attack
):
    settings = experiment(rule=rule, attack=attack, seed=3, rounds=3, local_steps=4, batch_size=16)
    simulated = simulate(settings, corpus, Hardware(precision="fp32"))
    held_out = str(write_rows(tmp_path / "held-out.jsonl", corpus.held_out))
    live = federation(
        model=tiny_model,
        training=TRAINING | {"seed": 3},
        rounds={"min_agents": 5},
        trust={"rule": rule, "eval_data": held_out, "secret": 3},
    ).start()
    for name, rows in split_rows(corpus.training, 5, settings.alpha, 3).items():
        drill = (
            partial(DrillSite, plan=AttackPlan(attack=attack)) if name in settings.attacker_names else None
        )
        live.add_agent(name, mappings(rows), site=drill)
    live.finish()

    real = read_state(live.state)
    assert real.rows == simulated.result.rows
    for ours, theirs in zip(simulated.result.rounds, real.rounds, strict=True):
        assert ours.weights == pytest.approx(theirs.weights, abs=1e-6)
    torch.testing.assert_close(simulated.adapter, live.adapter(), rtol=0, atol=1e-6)
    assert "agent-4" in write_report(live.state).read_text()


def test_the_drill_command_estimates_honest_updates_from_its_own_rows(
    federation, corpus, tiny_model, tmp_path
):
    training = TRAINING | {"rounds": 2}
    live = federation(
        model=tiny_model, training=training, rounds={"min_agents": 4}, trust={"rule": "clustering"}
    ).start()
    *honest, own = split_rows(corpus.training, 4, None, 0).values()
    for number, rows in enumerate(honest):
        live.add_agent(f"site-{number}", mappings(rows))
    arguments = {
        "--server": live.address,
        "--token": live.invite("drill"),
        "--state": tmp_path / "drill",
        "--data": write_rows(tmp_path / "own.jsonl", own),
        "--model": tiny_model,
        "--attack": "ipm",
    }
    command = ["drill", "--exit-when-done", *(str(part) for pair in arguments.items() for part in pair)]
    outcome = Running(lambda _: CliRunner().invoke(make_app(), command)).outcome.result(60)
    assert outcome.exit_code == 0, outcome.exception
    for each in read_state(live.state).rounds:
        assert each.weights == pytest.approx({"drill": 0, "site-0": 1 / 3, "site-1": 1 / 3, "site-2": 1 / 3})


def test_an_unknown_attack_is_refused_before_the_token_is_spent(tmp_path):
    command = ["drill", "--server", "127.0.0.1:0", "--state", str(tmp_path / "state"), "--attack", "flip"]
    assert "Unknown attack 'flip'" in str(CliRunner().invoke(make_app(), command).exception)
    assert not (tmp_path / "state").exists()
