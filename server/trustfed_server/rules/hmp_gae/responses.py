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
    """The probed updates' positions, shifts [probed, targets, classes] and scores [probed, 3], all finite."""

    probed: Tensor
    shifts: Tensor
    scores: Tensor
    overflowed: Tensor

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
        )

    def reach(self) -> Tensor:
        """How far [probed] each update moves the logits."""
        return (self.shifts - self.shifts.mean(2, keepdim=True)).square().sum((1, 2)).sqrt().clamp_min(TINY)
