"""A site that lacks labels, beside one that relabels them. Both make a trained model worse on the probe.

Each table is the mean shift of the four logits (columns) on each label's rows, as all-MiniLM-L6-v2 gave it late in
a federation on the packaged sample.
"""

import pytest
import torch
from torch.nn import functional

from trustfed_common.layout import Layout
from trustfed_common.tasks.classification import Classification
from trustfed_server.rules import make_rule
from trustfed_server.rules.base import RuleContext, Update
from trustfed_server.rules.hmp_gae.evidence import MOST_LEEWAY, forgetting

WIDTH = 4096
LABELS = torch.arange(64) % 4
TRAINED = [[1.5, -0.5, -0.9, -0.1], [-0.2, 1.3, -1.0, -0.1], [-1.0, -0.7, 2.0, -0.3], [-0.1, -0.5, -0.4, 0.9]]
ALL_LABELS = [[0.6, -0.4, 0.2, -0.3], [-0.4, 0.5, 0.1, -0.3], [-0.4, -0.1, 0.1, 0.4], [-0.4, 0.1, -0.2, 0.5]]
TWO_LABELS = [
    [1.0, -0.1, 0.0, -0.8],
    [3.0, -1.5, -1.1, -0.4],
    [0.0, -0.1, 0.4, -0.3],
    [3.3, -1.3, -0.3, -1.6],
]
ONE_LABEL = [[1.3, -0.7, -0.2, -0.4], [1.0, -0.6, -0.4, 0.0], [0.7, -0.6, -0.1, 0.1], [3.6, -1.6, -0.5, -1.4]]
FLIPPED = [[0.4, -0.4, -0.2, 0.2], [0.2, -0.5, 1.3, -0.9], [1.4, -0.2, -0.8, -0.4], [5.7, -1.1, -2.3, -2.3]]


def on_rows(table):
    return torch.tensor(table)[LABELS]


def aim(before, shift, labels=LABELS):
    return Classification.probe_scores(None, before, shift, labels, None)[2].item()


class TableProbe:
    """Each update carries its table in its first values, scaled down so that its geometry is ordinary."""

    def logits(self, base):
        return on_rows(TRAINED), LABELS, torch.full([len(LABELS)], 1 / len(LABELS))

    def respond(self, base, change):
        shift = 100 * change[:16].view(4, 4)[LABELS]
        return shift, Classification.probe_scores(None, on_rows(TRAINED), shift, LABELS, None)


def trust_by_round(tables):
    """The trust of a site that sends each of `tables` in turn, among five that have all labels."""
    rule = make_rule("hmp-gae", RuleContext(Layout({"head": (4, WIDTH // 4)}), probe=TableProbe()))
    random, state, trust = torch.Generator().manual_seed(1), {}, []
    for table in tables:
        changes = torch.randn(6, WIDTH, generator=random)
        changes[:, :16] = torch.tensor([ALL_LABELS] * 5 + [table]).flatten(1) / 100
        updates = [Update.of(str(at), 100, change) for at, change in enumerate(changes)]
        outcome = rule.aggregate(torch.zeros(WIDTH), updates, state)
        state = outcome.state
        trust.append(outcome.verdicts["5"].trust)
    return trust


@pytest.mark.parametrize("table", [ONE_LABEL, TWO_LABELS])
def test_a_site_that_lacks_labels_keeps_its_trust(table):
    assert min(trust_by_round([table] * 3)) > 0.9


def test_a_site_that_flips_labels_is_shut_out_at_once():
    assert max(trust_by_round([FLIPPED] * 3)) < 0.1


def test_aim_does_not_clear_a_convict():
    assert max(trust_by_round([FLIPPED] + [TWO_LABELS] * 4)) < 0.1


def test_aim_does_not_excuse_a_shift_that_is_nearly_all_bias():
    skews_and_aims = torch.tensor([[0, skew, 0.5] for skew in (1.0, 4.0)])
    low, high = (forgetting(each.expand(5, 3), torch.zeros(5, dtype=torch.bool)) for each in skews_and_aims)
    assert low.tolist() == [MOST_LEEWAY] * 5
    assert high.tolist() == [0] * 5


def test_nothing_has_aim_while_the_model_knows_nothing():
    assert aim(torch.zeros(64, 4), on_rows(ALL_LABELS)) == 0


@pytest.mark.parametrize("seed", range(5))
def test_aim_ignores_scale_and_label_order_and_survives_a_label_with_no_rows(seed):
    random = torch.Generator().manual_seed(seed)
    labels, order = torch.randint(5, (40,), generator=random), torch.randperm(6, generator=random)
    before, shift = functional.one_hot(labels, 6) + 0.3 * torch.randn(2, 40, 6, generator=random)
    offsets = torch.randn(40, 1, generator=random)
    moved = aim(before[:, order], 7 * shift[:, order] + offsets, order.argsort()[labels])
    assert 0.3 < moved <= 1
    assert moved == pytest.approx(aim(before, shift, labels), abs=1e-5)
