"""Which rows make a batch, and how a batch is cut into forward passes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trustfed_common.recipe import TrainingSpec
from trustfed_common.seeds import derive_seed


@dataclass(frozen=True, slots=True)
class Example:
    """A tokenised row. `targets` is its label, or those of its last tokens that are to be learned."""

    tokens: Sequence[int]
    targets: Sequence[int]


@dataclass(frozen=True)
class Batch:
    """Examples padded on the right: `tokens` and `mask` are [rows, length], `targets` is [all targets]."""

    examples: Sequence[Example]
    tokens: Tensor
    mask: Tensor
    targets: Tensor

    @classmethod
    def of(cls, examples: Sequence[Example], pad_token: int, device: str) -> Batch:
        lengths = np.array([len(example.tokens) for example in examples])
        mask = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.full(mask.shape, pad_token)
        tokens[mask] = np.concatenate([example.tokens for example in examples])
        targets = np.concatenate([example.targets for example in examples])
        return cls(
            examples, *(torch.from_numpy(array).long().to(device) for array in (tokens, mask, targets))
        )


def rows_per_round(training: TrainingSpec, rows: int) -> int:
    if training.local_epochs is None:
        return training.local_steps * training.batch_size
    return training.local_epochs * rows


def round_batches(training: TrainingSpec, agent: str, rows: int, position: int) -> list[list[int]]:
    """The row numbers of each step, for an agent that has already drawn `position` rows.

    An agent's draws are one endless series of shuffles, so it sees every row before it sees one again.
    """
    count = rows_per_round(training, rows)
    shuffles = [
        np.random.default_rng(derive_seed(training.seed, agent, number)).permutation(rows)
        for number in range(position // rows, math.ceil((position + count) / rows))
    ]
    drawn: list[int] = np.concatenate(shuffles)[position % rows :][:count].tolist()
    return [drawn[start : start + training.batch_size] for start in range(0, count, training.batch_size)]


def packed_passes(lengths: Sequence[int], max_rows: int, max_tokens: int) -> Iterator[list[int]]:
    """Group a batch's rows into the fewest passes of about `max_tokens`, for a model that skips padding."""
    fair_share = sum(lengths) / max(1, math.ceil(sum(lengths) / max_tokens))
    members: list[int] = []
    tokens = 0
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        # The embedding and the head still see padding.
        too_padded = len(members) * lengths[row] > 4 * max_tokens
        if tokens >= fair_share or len(members) == max_rows or too_padded:
            yield members
            members, tokens = [], 0
        members.append(row)
        tokens += lengths[row]
    if members:
        yield members


def padded_passes(
    lengths: Sequence[int], max_rows: int, max_tokens: int, pass_cost: int
) -> Iterator[list[int]]:
    """Group a batch's rows by length into forward passes, to compute as few tokens as possible.

    The passes' gradients are summed, so the grouping changes no batch. `pass_cost` is the fixed cost of a pass,
    counted in tokens. The cheapest cuts are found by dynamic programming.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    best = [(0, 0)]
    for end in range(1, len(order) + 1):
        longest = lengths[order[end - 1]]
        earliest = max(0, end - max(1, min(max_rows, max_tokens // longest)))
        best.append(min((best[at][0] + pass_cost + (end - at) * longest, at) for at in range(earliest, end)))
    end = len(order)
    while end:
        start = best[end][1]
        yield order[start:end]
        end = start
