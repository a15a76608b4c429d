import inspect

import pytest

from trustfed.commands.simulate import simulate
from trustfed_common.errors import TrustFedError
from trustfed_lab.experiment import Experiment
from trustfed_lab.presets import PRESETS
from trustfed_lab.request import parse_request
from trustfed_lab.study import check_names

FILES = {"data": "train.jsonl", "eval": "test.jsonl"}


def test_comma_lists_make_every_combination_once():
    lists = {"rule": "mean, krum,mean,", "alpha": "IID,0.1", "seed": "1,2", "target": "Yes, of course."}
    experiments = parse_request(FILES | lists).experiments
    assert [each.seed for each in experiments] == [1] * 4 + [2] * 4
    assert {(each.rule, each.alpha) for each in experiments} == {
        (rule, alpha) for rule in ("mean", "krum") for alpha in (None, 0.1)
    }
    assert {each.target for each in experiments} == {"Yes, of course."}


def test_every_setting_and_every_key_of_a_preset_is_an_option():
    keys = {*Experiment.model_fields, *(key for preset in PRESETS.values() for key in preset)}
    assert keys <= set(inspect.signature(simulate).parameters)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_names_real_rules_and_attacks_and_runs_on_other_files(preset):
    request = parse_request(FILES | {"preset": preset, "model": "small", "local_steps": "2"})
    check_names(request.experiments, "classification")
    assert (request.training.split, request.held_out.split, request.training.named_columns()) == (
        None,
        None,
        [],
    )
    assert {(each.model, each.local_epochs) for each in request.experiments} == {("small", None)}


def test_the_papers_preset_has_its_settings():
    request = parse_request({"preset": "hmp-gae-ag-news"})
    first = request.experiments[0]
    recipe = first.recipe("classification", ())
    assert (first.agents, first.attackers, first.alpha, first.rounds) == (7, 2, 0.5, 50)
    training = recipe.training
    assert (training.local_epochs, training.batch_size, training.learning_rate) == (1, 32, 5e-5)
    assert (training.max_length, recipe.lora.rank, recipe.lora.alpha) == (128, 8, 16)
    assert (request.training.limit, request.training.split, request.held_out.split) == (
        10_000,
        "train",
        "test",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack": "ipm", "attackers": "7"}, "7 attackers leave none of 7 agents honest"),
        ({"rounds": "many"}, "rounds: Input should be a valid integer"),
        ({"batch_size": "0"}, "batch_size: Input should be greater"),
        ({"alpha": "-1"}, "alpha: Input should be greater than or equal to 0"),
        ({"rule": ","}, "--rule needs a value"),
        ({"rule": "krumm"}, "Unknown rule 'krumm'.*oracle"),
        ({"attack": "flip"}, "Unknown attack 'flip'"),
        ({"attack": "ipm@big"}, "must be a number"),
        ({"attack": "mimic@2"}, "has no strength"),
        ({"attack": "swap-responses"}, "is for causal-lm. Data attacks on classification: label-flip"),
        ({"preset": "paper"}, "Unknown preset"),
        ({"task": "regression"}, "'classification' or 'causal-lm'"),
        (dict.fromkeys(["seed", "rounds", "rank"], ",".join(map(str, range(1, 100)))), "over 100,000 runs"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(options, message):
    with pytest.raises(TrustFedError, match=message):
        check_names(parse_request(FILES | options).experiments, "classification")
