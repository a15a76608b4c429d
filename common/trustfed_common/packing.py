"""A pass's rows laid end to end, and the way from there to attention's groups and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle

from trustfed_common.batches import padded_passes

SHAPE_STEP = 16
"""oneDNN compiles a kernel for each new shape, so lengths are rounded up to a multiple of this."""

GROUP_COST = 64


@dataclass(frozen=True)
class _Group:
    """Rows of like length that attend together. `tokens` [rows, length] says where each slot's token is packed."""

    tokens: Tensor
    real: Tensor


class Packing:
    """Where the tokens of one pass lie. At least one filler token ends it, and all padding reads from that.

    `read` [rows, length] marks the tokens whose final states are used.
    """

    def __init__(self, lengths: Sequence[int], read: Tensor) -> None:
        sizes, total = np.array(lengths), sum(lengths)
        self.size = _round_up(total + 1)
        real = np.arange(_round_up(sizes.max())) < sizes[:, None]
        tokens = np.where(real, real.cumsum().reshape(real.shape) - 1, total)
        self.tokens = torch.from_numpy(tokens[:, : sizes.max()].copy())
        wanted = self.tokens[read]
        self.read = functional.pad(wanted, (0, -len(wanted) % SHAPE_STEP), value=total)
        places = (np.pad(each, (0, self.size - total)) for each in real.nonzero())
        self.rows, self.positions = map(torch.from_numpy, places)
        self.groups = []
        rounded = [_round_up(length) for length in lengths]
        for members in padded_passes(rounded, len(lengths), tokens.size, GROUP_COST):
            slots = (members, slice(rounded[members[-1]]))
            self.groups.append(_Group(torch.from_numpy(tokens[slots]), torch.from_numpy(real[slots])))
        self._total = total
        self._orders: dict[int, tuple[Tensor, Tensor]] = {}
        self._masks: list[Tensor] = []

    def applied_to(self, network: nn.Module) -> RemovableHandle:
        """A context in which the network's calls are packed. Transformers hands the argument down to attention."""
        return network.register_forward_pre_hook(
            lambda _, inputs, options: (inputs, options | {"packing": self}), with_kwargs=True
        )

    def spread(self, packed: Tensor, shared_heads: int) -> list[Tensor]:
        """[1, heads, tokens, width] to each group's [rows × shared heads, sharers × length, width]."""
        _, heads, _, width = packed.shape
        slots = packed.transpose(1, 2).reshape(-1, width).index_select(0, self._order(heads)[0])
        parts = slots.split([group.tokens.numel() * heads for group in self.groups])
        return [
            part.view(len(group.tokens) * shared_heads, -1, width)
            for part, group in zip(parts, self.groups, strict=True)
        ]

    def collect(self, products: Sequence[tuple[Tensor, Tensor]], heads: int) -> Tensor:
        """Multiply out each group's pair, and undo `spread`. Filler tokens get zeros."""
        forth, back = self._order(heads)
        slots = products[0][1].new_empty(len(forth) + 1, products[0][1].shape[2])
        *parts, filler = slots.split([*(left.shape[0] * left.shape[1] for left, _ in products), 1])
        filler.zero_()
        for part, (left, right) in zip(parts, products, strict=True):
            torch.bmm(left, right, out=part.view(*left.shape[:2], -1))
        return slots.index_select(0, back).view(1, self.size, heads, -1).transpose(1, 2)

    def masks(self, causal: bool, heads: int, shared_heads: int, dtype: torch.dtype) -> list[Tensor]:
        """What to add to each group's scores. It is the same in every block."""
        if not self._masks:
            for group in self.groups:
                length = group.real.shape[1]
                if causal:
                    seen = (
                        torch.ones(length, length, dtype=torch.bool).tril().repeat(heads // shared_heads, 1)
                    )
                else:
                    seen = group.real.repeat_interleave(shared_heads, 0)[:, None]
                self._masks.append(torch.where(seen, 0.0, -math.inf).to(dtype))
        return self._masks

    def _order(self, heads: int) -> tuple[Tensor, Tensor]:
        """For each slot of each head, its packed vector. And for each packed vector, its slot."""
        if heads not in self._orders:
            offsets = torch.arange(heads)[:, None]
            forth = torch.cat([(group.tokens[:, None] * heads + offsets).flatten() for group in self.groups])
            back = forth.new_empty(self.size * heads).index_copy_(0, forth, torch.arange(len(forth)))
            back[self._total * heads :] = len(forth)
            self._orders[heads] = forth, back
        return self._orders[heads]


def _round_up(length: int) -> int:
    return math.ceil(length / SHAPE_STEP) * SHAPE_STEP
