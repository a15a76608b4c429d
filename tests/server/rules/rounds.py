"""Small rounds for the tests of the rules."""

import torch

from trustfed_common.layout import Layout
from trustfed_server.rules import make_rule
from trustfed_server.rules.base import RuleContext, Update


class FixedProbe:
    """A probe whose own update is `direction`, and that likes adapters which lie along it."""

    def __init__(self, direction):
        self.direction = torch.as_tensor(direction, dtype=torch.float32)

    def logits(self, base):
        return torch.zeros(1, 2), torch.zeros(1, dtype=torch.long), torch.ones(1)

    def respond(self, base, change):
        along = torch.cosine_similarity(change.double(), self.direction.double(), dim=0).float()
        return torch.stack([along, -along])[None], along * torch.tensor([1, 1, 0])

    def train(self, adapter):
        return self.direction.clone()


def updates_of(rows):
    return [Update.of(f"agent-{index:03}", 100, row) for index, row in enumerate(rows)]


def run(name, rows, state=None, **context):
    """One round of a rule on plain vectors."""
    rows = torch.as_tensor(rows, dtype=torch.float32)
    rule = make_rule(name, RuleContext(Layout({"head": rows.shape[1:]}), **context))
    return rule.aggregate(torch.zeros(rows.shape[1]), updates_of(rows), state or {})


def weights(outcome):
    return [outcome.verdicts[agent].weight for agent in sorted(outcome.verdicts)]


def trusts(outcome):
    return [outcome.verdicts[agent].trust for agent in sorted(outcome.verdicts)]
