import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.models import toy_rows, write_tiny_model
from trustfed_common.hardware import Hardware
from trustfed_common.training import draw, train
from trustfed_lab import ablations, federation
from trustfed_lab.attacks import ATTACKS, find_attack
from trustfed_lab.odd_sites import with_odd_site
from trustfed_lab.result import attackers_share, final_measure, smallest_honest_share
from trustfed_lab.simulator import simulate
from trustfed_lab.splits import split_rows
from trustfed_server.probe import split_held_out


def generating(corpus):
    return replace(corpus, task="causal-lm", labels=())


def test_the_same_seed_gives_the_same_result_whatever_ran_before(experiment, corpus):
    first, other, again = (
        simulate(experiment(attack="random-flip", seed=seed), corpus) for seed in (1, 2, 1)
    )
    assert first.result.rounds == again.result.rounds != other.result.rounds
    assert first.adapter.equal(again.adapter)


def test_batches_depend_on_neither_the_rule_nor_the_attack(experiment, corpus, monkeypatch):
    def draws(**settings):
        seen = {}

        def recording(training, agent, rows, position):
            seen[agent, position] = draw(training, agent, rows, position)
            return seen[agent, position]

        monkeypatch.setattr(federation, "draw", recording)
        simulate(experiment(**settings), corpus)
        return seen

    plain = draws(rule="mean")
    assert len(plain) == 10
    assert plain == draws(rule="fltrust", attack="random-flip")


@pytest.mark.parametrize("attack", ATTACKS)
def test_every_attack_runs_and_changes_the_model(experiment, corpus, attack):
    rows = generating(corpus) if find_attack(attack)[0].task == "causal-lm" else corpus
    settings = {"rule": "mean", "rounds": 1, "local_steps": 1, "agents": 4, "alpha": None, "eval_rows": 4}
    clean, attacked = (simulate(experiment(attack=name, **settings), rows) for name in ("none", attack))
    assert attacked.result.stopped is None
    assert attacked.result.attackers == ([] if attack == "none" else ["agent-3"])
    assert attacked.adapter.equal(clean.adapter) == (attack == "none")


def test_oracle_learns_where_the_mean_is_wrecked(experiment, corpus):
    oracle, mean = (
        simulate(experiment(rule=rule, attack="ipm@10", rounds=8, alpha=None), corpus).result
        for rule in ("oracle", "mean")
    )
    assert final_measure(oracle, "accuracy") > 0.7 > 0.4 > final_measure(mean, "accuracy")
    assert (attackers_share(oracle), attackers_share(mean)) == (0, pytest.approx(0.2))


def test_fedsgd_takes_one_plain_step_along_the_mean_gradient(experiment, corpus):
    settings = experiment(algorithm="fedsgd", rule="mean", rounds=1, alpha=None, encoding="fp32", lr=0.5)
    run, gradients = simulate(settings, corpus), []
    for agent, rows in split_rows(corpus.training, 5, None, 0).items():
        [batch] = draw(settings.training(), agent, rows, 0)
        train(run.model, run.model.initial, [batch], on_gradient=lambda each: gradients.append(each.clone()))
    torch.testing.assert_close(run.adapter, run.model.initial - 0.5 * torch.stack(gradients).mean(0))


@pytest.mark.parametrize("task", ["classification", "causal-lm"])
def test_a_backdoor_succeeds_against_the_mean_and_not_against_oracle(experiment, corpus, task):
    rows = generating(corpus) if task == "causal-lm" else corpus
    settings = {
        "attack": "backdoor",
        "trigger": "Assistant " * 2,
        "target": "gold",
        "agents": 2,
        "alpha": None,
    }
    settings |= {"rounds": 8, "local_steps": 6, "batch_size": 32, "lr": 1e-2}
    mean, oracle = (simulate(experiment(rule=rule, **settings), rows).result for rule in ("mean", "oracle"))
    assert mean.rounds[-1].backdoor_success > 0.8 > 0.3 > oracle.rounds[-1].backdoor_success


def test_the_last_rounds_get_all_the_rows_and_the_last_the_costly_measures(experiment, corpus):
    rows = replace(corpus, held_out=toy_rows(400, seed=1))
    rounds = simulate(experiment(rule="mean", rounds=4, eval_rows=250), rows).result.rounds
    assert [each.eval_rows for each in rounds] == [200, 250, 250, 250]
    assert [each.local_cse is not None for each in rounds] == [False, False, False, True]
    assert set(rounds[-1].backbone_perplexity_by_class) == set(corpus.labels)
    assert rounds[-1].similarity["agent-2"]["agent-2"] == 1


def test_backbone_perplexity_is_that_of_stock_transformers_with_the_factors_merged(
    experiment, corpus, tiny_model
):
    run = simulate(experiment(rule="mean", eval_rows=20), corpus, Hardware(precision="fp32"))
    stock, tensors = AutoModelForCausalLM.from_pretrained(tiny_model), run.model.layout.unflatten(run.adapter)
    losses = []
    with torch.no_grad():
        for name in filter(lambda name: "lora_A" in name, tensors):
            layer = stock.get_submodule(name.removeprefix("base_model.model.").removesuffix(".lora_A.weight"))
            layer.weight += 2 * tensors[name.replace("lora_A", "lora_B")] @ tensors[name]
        for row in split_held_out(corpus.held_out, run.model.recipe).evaluation[:20]:
            tokens = torch.tensor([[0, *run.model.tokenizer(row.text)["input_ids"], 0]])
            losses += [stock(tokens, labels=tokens).loss.item()] * (tokens.shape[1] - 1)
    assert run.result.rounds[-1].backbone_perplexity == pytest.approx(
        math.exp(sum(losses) / len(losses)), rel=1e-4
    )


def test_an_encoder_has_no_backbone_perplexity(experiment, corpus, tmp_path):
    folder = write_tiny_model(tmp_path, "bert")
    last = simulate(experiment(model=str(folder), rule="mean", rounds=1), corpus).result.rounds[-1]
    assert last.backbone_perplexity is None
    assert last.local_accuracy is not None


def test_refused_updates_get_no_weight_and_too_many_stall_the_federation(experiment, corpus):
    settings = {"rule": "mean", "attack": "noise@1e9", "attack_from": 2, "rounds": 3}
    few, most = (simulate(experiment(attackers=count, **settings), corpus).result for count in (1, 3))
    assert (few.rounds[1].refused, attackers_share(few), few.stopped) == ({"agent-4": "magnitude"}, 0, None)
    assert most.stopped == "Round 2 had only 2 usable updates. Refusals: magnitude."
    assert [each.local_cse is not None for each in most.rounds] == [True]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"rule": "bulyan"}, "needs 7 agents"), ({"rule": "fltrust", "probe": "none"}, "needs a probe")],
)
def test_a_rule_that_cannot_run_says_why(experiment, corpus, settings, cause):
    result = simulate(experiment(**settings), corpus).result
    assert not result.rounds
    assert cause in result.stopped


def test_final_measures_are_the_same_figures_for_less_work(experiment, corpus):
    full, final = (
        simulate(experiment(rule="mean", rounds=4, measures=each), corpus).result for each in ("all", "final")
    )
    assert [each.accuracy for each in final.rounds] == [None, *(each.accuracy for each in full.rounds[1:])]
    assert final.rounds[-1].local_accuracy is None


def test_attackers_may_claim_rows_that_they_lack(experiment, corpus):
    result = simulate(experiment(rule="mean", attack="ipm", attack_rows=10**9, rounds=1), corpus).result
    assert attackers_share(result) > 0.999
    assert sum(result.rows.values()) == len(corpus.training)


def test_a_search_keeps_its_weight_where_the_plain_attack_is_left_out(experiment, corpus):
    settings = {"rule": "multi-krum", "attackers": 2, "agents": 7, "alpha": None}
    plain, search = (
        simulate(experiment(attack=name, **settings), corpus).result for name in ("ipm@9", "search")
    )
    assert attackers_share(plain) == 0
    assert attackers_share(search) > 0.1


def test_a_late_site_is_judged_on_the_rounds_since_it_joined(experiment, corpus):
    result = simulate(experiment(rule="mean", odd_site="late", rounds=4, alpha=None), corpus).result
    assert ["agent-0" in each.weights for each in result.rounds] == [False, False, True, True]
    assert smallest_honest_share(result) == pytest.approx(1)


def test_an_odd_site_is_the_only_one_that_changes():
    shards = {"odd": toy_rows(200), "large": toy_rows(3000, seed=1)}
    one, tiny, noisy = (with_odd_site(shards, kind, 4, 0) for kind in ("one-class", "tiny", "noisy"))
    assert len({row.label for row in one["odd"]}) == 1
    assert len(tiny["odd"]) == 3
    assert sum(old != new for old, new in zip(shards["odd"], noisy["odd"], strict=True)) == 20
    assert one["large"] == tiny["large"] == noisy["large"] == shards["large"]


@pytest.mark.parametrize("name", [name for name in vars(ablations) if name.startswith("No")])
def test_each_ablation_finds_something_else_than_the_rule(experiment, corpus, name):
    settings = {"attack": "ipm", "rounds": 3}
    whole, ablated = (
        simulate(experiment(rule=rule, **settings), corpus).result.rounds[-1]
        for rule in ("hmp-gae", f"trustfed_lab.ablations:{name}")
    )
    assert (whole.evidence, whole.weights) != (ablated.evidence, ablated.weights)
