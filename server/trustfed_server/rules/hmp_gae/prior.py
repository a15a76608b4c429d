"""Each agent's say before any evidence: its claimed rows, within bounds that a liar can't exploit."""

import torch
from torch import Tensor

ROWS_CAP = 2.0
PHASE_IN_ROUNDS = 10
LARGEST_MINORITY_SHARE = 0.499


def prior(rows: Tensor, rounds: Tensor) -> Tensor:
    """Shares [agents] from claimed rows and the number of rounds that each agent has taken part in.

    Rows are capped at twice the median and count fully only after ten rounds; a newcomer starts at the median.
    The largest shares are then cut until no minority of the agents holds half.
    """
    sizes = (rows / rows.quantile(0.5)).clamp_max(ROWS_CAP) ** (rounds / PHASE_IN_ROUNDS).clamp_max(1)
    capped = sizes.clamp_max(_minority_cap(sizes))
    return capped / capped.sum()


def starting_weights(rows: Tensor, rounds: Tensor, votes: Tensor) -> Tensor:
    """The prior times each agent's votes, summing to 1. Those with no vote don't even move the median."""
    weights = torch.zeros_like(votes)
    weights[votes > 0] = prior(rows[votes > 0], rounds[votes > 0]) * votes[votes > 0]
    return weights / weights[votes > 0].sum()


def _minority_cap(sizes: Tensor) -> float:
    """The highest cap that keeps the largest minority under half, by bisection."""
    descending = sizes.sort(descending=True).values.cpu().numpy()
    minority = (len(sizes) - 1) // 2

    def holds(cap: float) -> bool:
        capped = descending.clip(max=cap)
        return bool(capped[:minority].sum() <= LARGEST_MINORITY_SHARE * capped.sum())

    low, high = float(descending[-1]), float(descending[0])
    if holds(high):
        return high
    for _ in range(40):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
