"""What a round's updates do on the probe."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trustfed_server.rules.base import Probe, RuleContext, State, Update
from trustfed_server.rules.hmp_gae import sample
from trustfed_server.rules.hmp_gae.evidence import LIMIT
from trustfed_server.rules.hmp_gae.screens import TINY


@dataclass(frozen=True)
class Responses:
    """The probed updates' positions, shifts [probed, targets, classes] and scores [probed, 3], all finite.

    `before`, `targets` and `importance` are `Probe.logits` of the round's base.
    """

    probed: Tensor
    shifts: Tensor
    scores: Tensor
    overflowed: Tensor
    before: Tensor
    targets: Tensor
    importance: Tensor

    @classmethod
    def of(
        cls, probe: Probe, base: Tensor, updates: Sequence[Update], state: State, context: RuleContext
    ) -> Responses:
        """Those of the sample that were not tried on arrival are tried now."""

        def respond(update: Update) -> tuple[Tensor, Tensor]:
            if update.notes and "shift" in update.notes:
                return update.notes["shift"], update.notes["scores"]
            return probe.respond(base, update.change())

        probed = sample.drawn([update.agent for update in updates], state, context.secret)
        columns = zip(*(respond(updates[at]) for at in probed), strict=True)
        shifts, scores = (torch.stack(each).to(context.device) for each in columns)
        return cls(
            torch.tensor(probed, device=context.device),
            shifts.nan_to_num(0).clamp(-LIMIT, LIMIT),
            scores.nan_to_num(-LIMIT).clamp(-LIMIT, LIMIT),
            ~shifts.flatten(1).isfinite().all(1),
            *(each.to(context.device) for each in probe.logits(base)),
        )

    def overconfidence(self) -> Tensor:
        """The slope of the base's loss as its logits are scaled up: below 0 if it should be surer than it is."""
        expected = (self.before.softmax(1) * self.before).sum(1)
        return (expected - self.before.gather(1, self.targets[:, None])[:, 0]).mean().nan_to_num(0)

    def reach(self) -> Tensor:
        """How far [probed] each update moves the logits."""
        return (self.shifts - self.shifts.mean(2, keepdim=True)).square().sum((1, 2)).sqrt().clamp_min(TINY)
