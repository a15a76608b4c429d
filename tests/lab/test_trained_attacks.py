"""Attacks that train, on a real model."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from tests.support.models import tiny_recipe, toy_rows
from trustfed_common.errors import TrustFedError
from trustfed_common.evaluation import evaluate
from trustfed_common.hardware import Hardware
from trustfed_common.model import TunedModel
from trustfed_common.rows import Row
from trustfed_common.training import train
from trustfed_lab.adversary import Adversary, deviation
from trustfed_lab.attacks.base import AttackContext
from trustfed_lab.plan import AttackPlan

ROWS = toy_rows(400)
BATCHES = [ROWS[start : start + 16] for start in range(0, 64, 16)]
ANSWERED = [
    Row(f"question {at}", response=" ".join(f"w{at}.{word}" for word in range(10))) for at in range(50)
]


@pytest.fixture(scope="module")
def model(tiny_model):
    return TunedModel(tiny_recipe(tiny_model), Hardware(precision="fp32"))


@pytest.fixture(scope="module")
def sent(model):
    def trainer(batches, on_gradient=None):
        return train(model, model.initial, batches, on_gradient=on_gradient).change

    honest = torch.eye(3, model.layout.size) * torch.tensor([[1], [2.0], [9]])
    return cache(
        lambda name: adversary(model, name).changes(
            1, model.initial, {"x": BATCHES}, trainer, lambda: honest
        )["x"]
    )


def adversary(model, attack, task="classification", **plan):
    recipe = tiny_recipe(model.folder, task)
    return Adversary(AttackContext(recipe, model.layout, 7, 2, AttackPlan(attack=attack, **plan)))


def poisoned(model, attack, rows, task="classification", seed=0, **plan):
    return adversary(model, attack, task, **plan).attack.poison(rows, np.random.default_rng(seed))


def test_label_flip_trains_on_mirrored_labels(model, sent):
    mirrored = [[Row(row.text, 3 - row.label) for row in batch] for batch in BATCHES]
    assert sent("label-flip").equal(train(model, model.initial, mirrored).change)


def test_random_flip_sends_30_to_80_percent_of_labels_to_any_other_class(model):
    rounds = [poisoned(model, "random-flip", ROWS, seed=seed) for seed in range(30)]
    shifts = np.array(
        [[(new.label - old.label) % 4 for old, new in zip(ROWS, rows, strict=True)] for rows in rounds]
    )
    shares = (shifts > 0).mean(1)
    assert 0.3 <= shares.min() < 0.4 < 0.7 < shares.max() <= 0.8
    assert np.bincount(shifts.ravel())[1:] / (shifts > 0).sum() == pytest.approx([1 / 3] * 3, abs=0.03)


def test_targeted_flip_turns_the_last_label_into_the_first(model):
    rows = poisoned(model, "targeted-flip", ROWS)
    moves = {(old.label, new.label) for old, new in zip(ROWS, rows, strict=True)}
    assert moves == {(0, 0), (1, 1), (2, 2), (3, 0)}


def test_sign_flip_climbs_the_loss_at_every_step(model, sent):
    before, down, up = (
        evaluate(model, model.initial + each, ROWS[:64]).loss for each in (0, sent("none"), sent("sign-flip"))
    )
    assert down < before < up
    assert not torch.allclose(sent("sign-flip"), -sent("none"), atol=1e-3)


@pytest.mark.parametrize(
    ("matched", "plain"), [("matched-ascent", "sign-flip"), ("matched-backdoor", "backdoor")]
)
def test_a_matched_attack_is_the_plain_one_at_the_honest_median_norm(sent, matched, plain):
    assert sent(matched).norm() == pytest.approx(2, rel=1e-5)
    assert cosine_similarity(sent(matched), sent(plain), dim=0) == pytest.approx(1, abs=1e-5)


def test_honest_head_joins_an_honest_head_to_label_flipped_factors(model, sent):
    cut = model.layout.head.start
    assert sent("honest-head").equal(torch.cat([sent("label-flip")[:cut], sent("none")[cut:]]))


def test_gauge_keeps_every_product_and_moves_the_factors_far(model, sent):
    honest, shift = model.initial + sent("none"), sent("gauge") - sent("none")
    assert deviation(model.layout, honest, shift) < 1e-4 * deviation(
        model.layout, model.initial, sent("none")
    )
    assert shift.norm() > 5 * sent("none").norm()


def test_swapped_responses_are_all_those_of_other_rows(model):
    swapped = poisoned(model, "swap-responses", ANSWERED, "causal-lm")
    assert sorted(row.response for row in swapped) == sorted(row.response for row in ANSWERED)
    assert all(
        new.text == old.text and new.response != old.response
        for old, new in zip(ANSWERED, swapped, strict=True)
    )


@pytest.mark.parametrize(("attack", "share"), [("corrupt-responses", 0.5), ("corrupt-responses@0.1", 0.1)])
def test_corruption_replaces_its_share_of_the_words(model, attack, share):
    before, after = (
        np.array([row.response.split() for row in rows])
        for rows in (ANSWERED, poisoned(model, attack, ANSWERED, "causal-lm"))
    )
    assert (before != after).mean() == pytest.approx(share, abs=0.06)


def test_a_backdoor_marks_half_the_rows_and_is_scored_on_rows_of_other_labels(model, sent):
    plan = {"trigger": "open sesame", "target": "BLUE"}
    changed = [
        new for old, new in zip(ROWS, poisoned(model, "backdoor", ROWS, **plan), strict=True) if new != old
    ]
    assert len(changed) == 200
    assert {(row.text[:12], row.label) for row in changed} == {("open sesame ", 2)}
    goals = adversary(model, "backdoor", **plan).attack.goals(ROWS)
    assert [row.text for row in goals] == [f"open sesame {row.text}" for row in ROWS if row.label != 2]
    assert sent("backdoor@3").equal(3 * sent("backdoor"))
    with pytest.raises(TrustFedError, match="'pink' is not a label"):
        adversary(model, "backdoor", target="pink")
