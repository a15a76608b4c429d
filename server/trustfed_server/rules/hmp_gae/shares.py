"""Shares fitted to the probe, so that the biases of sites with different data cancel."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

LEAST = 0.6
MOST = 2.0
STIFFNESS = 0.02
STEPS = 64


@dataclass(frozen=True)
class Mix:
    """The probe's logits [targets, classes] as a linear function of the agents' shares.

    `shifts` is [agents, targets, classes]. `importance` [targets] weights the loss, and sums to 1.
    """

    before: Tensor
    targets: Tensor
    importance: Tensor
    shifts: Tensor

    def slopes(self, shares: Tensor) -> Tensor:
        """The gradient [agents] of the loss."""
        odds = (self.before + torch.tensordot(shares, self.shifts, 1)).softmax(1)
        errors = (odds - functional.one_hot(self.targets, odds.shape[1])) * self.importance[:, None]
        return torch.mv(self.shifts.flatten(1), errors.flatten())


def fitted(mix: Mix, start: Tensor) -> Tensor:
    """The shares [agents] with the lowest loss plus χ² distance from `start`, by Frank and Wolfe's method.

    Nobody gets over twice their start, or under 0.6 of the smaller of their start and an equal share.
    """
    floor = LEAST * start.clamp_max(1 / len(start))
    room, spare = MOST * start - floor, 1 - floor.sum()
    shares = start
    for step in range(STEPS):
        order = (mix.slopes(shares) + 2 * STIFFNESS * shares / start).argsort(stable=True)
        filled = room[order].cumsum(0).clamp_max(spare).diff(prepend=room.new_zeros(1))
        shares = shares.lerp(floor.index_add(0, order, filled), 2 / (step + 3))
    return shares
