"""A generating model, from the Python API through to the commands that use its export."""

import json

import datasets
import pytest
import torch

from tests.support.cli import trustfed
from tests.support.federation import Federation
from tests.support.models import toy_rows, write_rows
from trustfed_common.errors import TrustFedError
from trustfed_common.export import fit_adapter, read_adapter
from trustfed_common.layout import Layout
from trustfed_server.store import Store


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("generation")
    held_out = write_rows(folder / "held-out.jsonl", toy_rows(114, seed=99), "causal-lm")
    training = {"rounds": 6, "local_steps": 15, "learning_rate": 1e-2}
    federation = Federation(
        folder, tiny_model, task="causal-lm", training=training, trust={"eval_data": str(held_out)}
    )
    federation.start()
    for seed in range(3):
        rows = [{"prompt": row.text, "response": row.response} for row in toy_rows(200, seed)]
        federation.add_agent(f"site-{seed}", datasets.Dataset.from_list(rows))
    federation.finish(120)
    trustfed("export", folder / "adapter", "--state", federation.state)
    yield federation
    federation.close()


def test_held_out_perplexity_falls(tuned):
    with Store(tuned.state) as store:
        perplexities = [entry.measures["perplexity"] for entry in store.history.lineage()[1:]]
    assert perplexities[-1] < 0.8 * perplexities[0]


def test_predict_answers_from_the_export(tuned):
    assert (
        trustfed("predict", tuned.folder / "adapter", "red1 red2 red3", "gold1 gold0 gold5") == "red\ngold\n"
    )


def test_evaluate_agrees_with_the_server(tuned):
    data = ["--data", tuned.folder / "held-out.jsonl"]
    measures = json.loads(trustfed("evaluate", tuned.folder / "adapter", *data, "--json"))
    assert measures["rows"] == 114
    assert measures["loss"] == pytest.approx(tuned.stored().measures["loss"], rel=0.1)


def test_the_best_round_is_the_one_with_the_lowest_loss(tuned, tmp_path):
    with Store(tuned.state) as store:
        best = min(store.history.lineage()[1:], key=lambda entry: entry.measures["loss"])
    said = trustfed("export", tmp_path / "best", "--state", tuned.state, "--round", "best", "--merge")
    assert f"round {best.round} " in said
    assert best.adapter in (tmp_path / "best" / "README.md").read_text()
    assert (tmp_path / "best" / "model.safetensors").exists()


def test_an_export_never_overwrites(tuned):
    with pytest.raises(TrustFedError, match="not empty"):
        trustfed("export", tuned.folder / "adapter", "--state", tuned.state)
    assert read_adapter(tuned.folder / "adapter")


def test_check_tries_a_step_and_joins_no_round(tuned, tmp_path):
    options = ["--server", tuned.address, "--token", tuned.invite("careful"), "--state", tmp_path]
    said = trustfed(
        "agent", "--check", *options, "--model", tuned.model, "--data", tuned.folder / "held-out.jsonl"
    )
    assert "Rows: 114" in said and "One training step took" in said
    with Store(tuned.state) as store:
        assert store.agents.named("careful").away_seconds is None


def test_a_new_federation_starts_from_an_export(tuned, federation):
    export = tuned.folder / "adapter"
    second = federation(model=tuned.model, task="causal-lm")
    second.configure(model={"adapter": str(export)})
    assert torch.equal(second.start().adapter(), fit_adapter(export, Layout.of(read_adapter(export))))
