from collections import Counter

import pytest

from trustfed_common.errors import TrustFedError
from trustfed_common.model import TunedModel
from trustfed_common.recipe import ModelSpec, Recipe
from trustfed_common.rows import Row
from trustfed_server.probe import split_held_out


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
