"""The default rule over many rounds, where its verdicts change what agents send next. The model is linear."""

import pytest
import torch
from torch.nn import functional

from trustfed_common.layout import Layout
from trustfed_common.tasks.classification import Classification
from trustfed_server.rules import make_rule
from trustfed_server.rules.base import RuleContext, Update
from trustfed_server.rules.hmp_gae.sample import MOST_PROBED

WIDTH = 96


class World:
    """Gaussian classes, which is also the rule's probe."""

    probes = 0

    def __init__(self, classes, seed):
        self.classes, self.random = classes, torch.Generator().manual_seed(seed)
        self.centres = 0.4 * torch.randn(classes, WIDTH, generator=self.random)
        self.probe_labels = torch.arange(max(64, 4 * classes)) % classes
        self.probe_inputs = self.inputs(self.probe_labels)

    def inputs(self, labels):
        return self.centres[labels] + torch.randn(len(labels), WIDTH, generator=self.random)

    def logits(self, base):
        equal = torch.full([len(self.probe_labels)], 1 / len(self.probe_labels))
        return self.probe_inputs @ base.view(self.classes, WIDTH).T, self.probe_labels, equal

    def respond(self, base, change):
        self.probes += 1
        shift = self.logits(change)[0]
        return shift, Classification.probe_scores(None, self.logits(base)[0], shift, self.probe_labels, None)

    def update(self, base, held=None, flip=False, ascend=False):
        weights = base.clone().requires_grad_()
        optimizer = torch.optim.Adam([weights], lr=3e-3, maximize=ascend)
        for _ in range(6):
            labels = torch.randint(held or self.classes, (32,), generator=self.random)
            logits = self.inputs(labels) @ weights.view(self.classes, WIDTH).T
            optimizer.zero_grad()
            functional.cross_entropy(logits, self.classes - 1 - labels if flip else labels).backward()
            optimizer.step()
        return weights.detach() - base


def trust_by_round(world, odd_ones, rounds):
    """[rounds, agents] for five ordinary agents and then the odd ones."""
    rule = make_rule("hmp-gae", RuleContext(Layout({"head": (world.classes, WIDTH)}), probe=world))
    base, state, trust = torch.zeros(world.classes * WIDTH), {}, []
    for number in range(rounds):
        habits = odd_ones(number) if callable(odd_ones) else odd_ones
        changes = [world.update(base, **habit) for habit in [{}] * 5 + habits]
        outcome = rule.aggregate(
            base, [Update.of(f"{at:03}", 100, each) for at, each in enumerate(changes)], state
        )
        base, state = base + outcome.change, outcome.state
        trust.append([verdict.trust for verdict in outcome.verdicts.values()])
    return torch.tensor(trust)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("classes", [4, 77])
@pytest.mark.parametrize("attack", ["flip", "ascend"])
def test_attackers_are_shut_out_with_few_classes_and_with_many(attack, classes, seed):
    trust = trust_by_round(World(classes, seed), [{attack: True}] * 2, 8)
    assert (trust[4:, 5:].sum(1) / trust[4:].sum(1)).mean() < 0.02
    assert trust[:, :5].mean(0).min() > 0.5


@pytest.mark.parametrize("seed", [1, 2])
def test_sites_with_one_or_two_classes_keep_their_trust_to_convergence(seed):
    assert trust_by_round(World(4, seed), [{"held": 1}, {"held": 2}], 30).mean(0).min() > 0.8


@pytest.mark.parametrize(("scale", "charged"), [(0.02, False), (2, True)])
def test_amplifying_the_head_is_an_offence_only_if_the_model_is_sure_enough(scale, charged):
    world = World(77, 1)
    rule = make_rule("hmp-gae", RuleContext(Layout({"head": (77, WIDTH)}), probe=world))
    base = scale * world.centres.flatten()
    changes = [1e-3 * torch.randn(len(base), generator=world.random) for _ in range(7)]
    changes[6] = changes[6].lerp(base * changes[6].norm() / base.norm(), 0.4)
    outcome = rule.aggregate(base, [Update.of(str(at), 100, each) for at, each in enumerate(changes)], {})
    assert (outcome.verdicts["6"].evidence["restraint"] < -1) == charged


def test_a_large_federation_costs_a_bounded_number_of_probes_and_still_finds_its_attackers():
    world = World(4, 1)
    trust = trust_by_round(world, [{}] * 43 + [{"flip": True}] * 16, 9)
    assert 9 * MOST_PROBED <= world.probes <= 9 * MOST_PROBED * 1.2
    assert trust[-1, 48:].mean() < 0.1
    assert trust[:, :48].mean(0).min() > 0.8


def test_attackers_who_turn_or_pause_gain_no_attacking_round_after_their_first():
    world = World(4, 1)
    attacking = [number >= 5 and number % 2 == 1 for number in range(14)]
    trust = trust_by_round(world, lambda number: [{"flip": attacking[number]}] * 2, 14)
    assert trust[:5].min() == 1
    assert trust[attacking][1:, 5:].max() < 0.1
