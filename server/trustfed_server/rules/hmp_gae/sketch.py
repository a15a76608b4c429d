"""Small, linear summaries of an update, in a random basis that agents don't know."""

import math

import torch
from torch import Tensor

from trustfed_common.seeds import derive_seed
from trustfed_server.rules.base import RuleContext

SIDE = 32
FOLD_WIDTH = 16_384
DESCRIPTOR_WIDTH = 256
BLOCK = 16 * FOLD_WIDTH
"""Long vectors are worked through in blocks of this many values, which stay in the cache."""


class Sketcher:
    """Every sketch keeps norms and inner products in expectation, and one basis across rounds."""

    def __init__(self, context: RuleContext) -> None:
        self._context = context
        generator = torch.Generator().manual_seed(derive_seed(context.secret, "sketch"))

        def projection(*shape: int) -> Tensor:
            return (torch.randn(shape, generator=generator) / math.sqrt(SIDE)).to(context.device)

        factors = context.layout.factors(torch.empty(context.layout.size, device="meta"))
        self._projections = [
            (projection(SIDE, b.shape[1]).T.contiguous(), projection(a.shape[2], SIDE)) for a, b in factors
        ]
        longest = context.layout.size + sum(len(a) for a, _ in factors) * SIDE**2
        signs = torch.randint(2, (longest,), generator=generator, dtype=torch.float32)
        self._signs = signs.mul_(2).sub_(1).to(context.device)
        self._last_base: tuple[Tensor, int, list[tuple[Tensor, Tensor]]] | None = None

    def notes(self, base: Tensor, change: Tensor) -> dict[str, Tensor]:
        """All that the rule measures of an update's geometry."""
        change = change.to(self._context.device)
        products = self.products(base, change)
        return {
            "factor_norm": change.dot(change).sqrt(),
            "product_norm": products.double().norm().float(),
            "mean_sign": torch.stack([part.sign().sum() for part in change.split(BLOCK)]).sum() / len(change),
            "fold": self.fold(change),
            "head": self.fold(change[self._context.layout.head]),
            "descriptor": self.descriptor(products, change),
        }

    def position(self, adapter: Tensor) -> Tensor:
        """[2, width]: the folded adapter and its folded head. Folding is linear, so positions can be subtracted."""
        adapter = adapter.to(self._context.device)
        return torch.stack([self.fold(adapter), self.fold(adapter[self._context.layout.head])])

    def fold(self, vector: Tensor, width: int = FOLD_WIDTH) -> Tensor:
        """A count sketch [width]: cosines come out within about 1/√width."""
        total = vector.new_zeros(math.ceil(min(len(vector), BLOCK) / width), width)
        for start in range(0, len(vector), total.numel() or 1):
            part = vector[start : start + total.numel()]
            total.view(-1)[: len(part)].addcmul_(part, self._signs[start : start + len(part)])
        return total.sum(0)

    def products(self, base: Tensor, change: Tensor) -> Tensor:
        """The change to each layer's weights (equation 16) as P·U·Q, flattened to [layers × SIDE²].

        U is expanded as ΔB·A + (B + ΔB)·ΔA, which subtracts no two nearly equal products.
        """
        layers = [
            (delta_b @ a + (b + delta_b) @ delta_a).flatten()
            for (a, b), (delta_a, delta_b) in zip(
                self._project_base(base), self._project(change), strict=True
            )
        ]
        return torch.cat([*layers, change.new_zeros(0)]) * self._context.lora_scale

    def descriptor(self, products: Tensor, change: Tensor) -> Tensor:
        """Equation 17, the weight changes followed by the head's change, folded to [DESCRIPTOR_WIDTH]."""
        return self.fold(torch.cat([products, change[self._context.layout.head]]), DESCRIPTOR_WIDTH)

    def _project(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        groups = zip(self._context.layout.factors(flat), self._projections, strict=True)
        # P·B is taken as (Bᵀ·Pᵀ)ᵀ, which is three times as fast on a CPU.
        return [(a @ right, b.mT.bmm(left.expand(len(b), -1, -1)).mT) for (a, b), (left, right) in groups]

    def _project_base(self, base: Tensor) -> list[tuple[Tensor, Tensor]]:
        last = self._last_base
        if last is None or last[0] is not base or last[1] != base._version:
            last = self._last_base = (base, base._version, self._project(base.to(self._context.device)))
        return last[2]
