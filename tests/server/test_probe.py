from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support.models import FILLER, tiny_recipe, toy_rows
from trustfed_common.batches import Example
from trustfed_common.errors import TrustFedError
from trustfed_common.model import TunedModel
from trustfed_common.recipe import ModelSpec, Recipe
from trustfed_common.rows import Row
from trustfed_common.training import draw, train
from trustfed_server.probe import ModelProbe, split_held_out


def recipe(labels):
    return Recipe(model=ModelSpec(name="any", labels=tuple(map(str, range(labels)))))


@pytest.mark.parametrize(("labels", "each"), [(2, 32), (4, 16), (77, 4)])
def test_the_probe_is_stratified_however_skewed_the_rows_are(labels, each):
    rows = [Row(f"{label} {at}", label) for label in range(labels) for at in range(200 if label else 40)]
    probe = split_held_out(rows, recipe(labels)).probe
    assert Counter(row.label for row in probe) == dict.fromkeys(range(labels), each)


def test_no_text_of_the_probe_is_evaluated_even_if_the_file_repeats_it():
    held_out = split_held_out([Row(str(at), at % 2) for at in range(100)] * 3, recipe(2))
    assert len(set(held_out.probe)) == 64
    assert len(held_out.evaluation) + sum(held_out.census.values()) == 3 * 36
    assert not set(held_out.probe) & set(held_out.evaluation)


def test_too_few_rows_are_reported():
    with pytest.raises(TrustFedError, match=r"has 50 different rows\. The probe takes 64"):
        split_held_out([Row(str(at), at % 2) for at in range(50)], recipe(2))


def test_the_probe_weighs_labels_as_rows_that_are_never_evaluated_do(tiny_model):
    rows = [Row(f"red{at}", int(at % 10 == 0)) for at in range(5000)]
    small = Recipe(model=ModelSpec(name=str(tiny_model), labels=("common", "rare")))
    held_out, model = split_held_out(rows, small), TunedModel(small)
    assert (len(held_out.probe), sum(held_out.census.values()), len(held_out.evaluation)) == (64, 512, 4424)
    _, targets, importance = held_out.probe_for(model).logits(model.initial)
    assert importance.sum() == pytest.approx(1)
    assert 0.1 < importance[targets == 1].sum() < 0.2


def test_decoys_pair_responses_with_other_prompts_and_reverse_some(tiny_model):
    task = TunedModel(tiny_recipe(tiny_model, "causal-lm", max_length=6)).task
    swapped, backwards = task.decoys([Example([1, 2, 3, 0], [2, 3, 0]), Example([4, 5, 6, 7, 8, 0], [8, 0])])
    assert swapped == [Example([4, 6, 7, 2, 3, 0], [2, 3, 0]), Example([1, 8, 0], [8, 0])]
    assert backwards == [Example([1, 3, 2, 0], [3, 2, 0])]


def test_in_generation_a_foreign_domain_is_no_offence_and_swapped_responses_are(tiny_model):
    model = TunedModel(tiny_recipe(tiny_model, "causal-lm", local_steps=8))
    rows = toy_rows(640)
    base = model.initial + train(model, model.initial, [rows[at::40] for at in range(40)]).change
    probe = ModelProbe(model, toy_rows(64, seed=1), {})

    def respond(site):
        change = train(model, base, draw(model.recipe.training, "site", site, 0)).change
        return probe.respond(base, change)

    shift, (foreign, *_) = respond([Row(word, response=f"{word} {word}") for word in FILLER])
    _, (swapped, *_) = respond([replace(row, response=other.response) for row, other in pairwise(rows)])
    assert shift[:, 0].mean() < 0, "the foreign site does raise the probe's loss"
    assert foreign > -1.6 > -3 > swapped
