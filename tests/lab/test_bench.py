"""The benchmarks at toy sizes: both sides do the same work, and nothing is left running."""

import os

import pytest
import torch
from typer.testing import CliRunner

from tests.support.models import toy_rows, write_rows
from trustfed_common.errors import TrustFedError
from trustfed_lab.bench import suite, training, weighing
from trustfed_lab.bench.__main__ import app
from trustfed_lab.bench.children import Children
from trustfed_lab.bench.figures import Figure, against, typical_gap
from trustfed_lab.synthetic import LAYOUTS, SyntheticUpdates

SMALL = suite.Options(layout="small")


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_target_is_judged_against_the_best_peer_alone():
    slow, fast = map(str, against("a round", 1.0, "s", {"slow": 9.0, "fast": 2.0}, 3))
    assert slow == "a round: 1 s | slow: 9 s | 9.00×"
    assert fast == "a round: 1 s | fast: 2 s | 2.00× | target 3×: MISSED"
    assert str(Figure("memory", 1.5, "GB", limit=2)).endswith("met")
    assert typical_gap([0, 1, 2, 3, 50]) == 1


@pytest.mark.parametrize("task", ["classification", "causal-lm"])
def test_every_trainer_follows_the_same_loss_curve(task, tiny_model, tmp_path):
    data, folder = write_rows(tmp_path / "rows.jsonl", toy_rows(80), task), str(tmp_path / "start")
    ours = training.ours(str(tiny_model), str(data), 3, folder)["losses"]
    assert len(ours) == 4
    for settings in {
        each for peers in (*suite.TRAINERS.values(), suite.GPU_TRAINERS) for each in peers.values()
    }:
        assert training.trainer(folder, *settings)["losses"] == pytest.approx(ours, abs=0.02)


def test_the_probe_is_timed_on_the_rows_that_a_server_takes(tiny_model, tmp_path):
    assert (
        training.probe(str(tiny_model), str(write_rows(tmp_path / "rows.jsonl", toy_rows(80))))["rows"] == 64
    )


def test_both_sides_weigh_a_round(tmp_path):
    ours = weighing.ours("small", 7, str(tmp_path))
    assert 0 < ours["last"] < ours["whole"]
    assert len(weighing.flower("small", 7)) == 2


def test_synthetic_updates_are_alike_but_no_copies():
    updates = SyntheticUpdates(LAYOUTS["small"]())
    assert 0.4 < torch.cosine_similarity(updates.of(0, 1), updates.of(1, 1), dim=0) < 0.6


@pytest.mark.soak
def test_a_crowd_completes_its_rounds_while_status_and_metrics_answer(tmp_path):
    figures = list(suite.crowd(SMALL, agents=30))
    assert [figure.value > 0 for figure in figures] == [True] * 4
    assert not list(tmp_path.iterdir())


def test_a_failed_child_is_reported_and_the_others_are_stopped():
    with pytest.raises(TrustFedError, match="no_such_function"), Children() as children:
        sleeper = children.command("sleep", 60)
        children.result(children.call("figures:no_such_function"))
    with pytest.raises(ProcessLookupError):
        os.kill(sleeper.process.pid, 0)


def test_an_unknown_benchmark_is_named():
    assert "no benchmark 'speed'" in str(CliRunner().invoke(app, ["speed"]).exception)


@pytest.mark.soak
def test_rounds_run_on_trustfed_and_on_both_of_flowers_paths():
    assert next(suite.rounds(SMALL, agents=3)).peer_value > 0
    assert next(suite.superlink(SMALL, agents=3)).value > 0
