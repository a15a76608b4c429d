"""An attack carried out to a plan, in the simulator or in a drill."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from trustfed_common.layout import Layout
from trustfed_common.seeds import derive_seed
from trustfed_lab.attacks import make_attack
from trustfed_lab.attacks.base import AttackContext, Attacker, Batches, Rehearsal, Scene, Trainer

BISECTIONS = 24


class Adversary:
    """Outside the plan's attacking rounds, its agents train honestly."""

    def __init__(self, context: AttackContext) -> None:
        self.context = context
        self.attack = make_attack(context.plan.attack, context)

    def changes(
        self,
        round_number: int,
        base: Tensor,
        batches: Mapping[str, Batches],
        train: Trainer,
        honest: Callable[[], Tensor],
        rehearse: Rehearsal | None = None,
    ) -> dict[str, Tensor]:
        """What each attacker sends, given the batches that each has drawn."""
        plan, recipe = self.context.plan, self.context.recipe
        if not plan.attacks_in(round_number):
            return {name: train(drawn) for name, drawn in batches.items()}
        attackers = [
            Attacker(
                name,
                drawn,
                np.random.default_rng(derive_seed(recipe.training.seed, "attack", name, round_number)),
            )
            for name, drawn in batches.items()
        ]
        forged = self.attack.forge(Scene(round_number, base, attackers, train, cache(honest), rehearse))
        if plan.attack_noise:
            pairs = zip(forged, attackers, strict=True)
            forged = [disguised(change, plan.attack_noise, attacker.random) for change, attacker in pairs]
        if plan.attack_bound is not None:
            limit = plan.attack_bound * recipe.lora.rank / recipe.lora.alpha
            forged = [bounded(self.context.layout, base, change, limit) for change in forged]
        return dict(zip(batches, forged, strict=True))


def disguised(change: Tensor, noise: float, random: np.random.Generator) -> Tensor:
    """`change` plus private noise of `noise` times its norm, scaled back to that norm."""
    draws = torch.from_numpy(random.standard_normal(len(change), dtype="float32"))
    return float(change.norm()) * normalize(normalize(change, dim=0) + noise * normalize(draws, dim=0), dim=0)


def deviation(layout: Layout, base: Tensor, change: Tensor) -> float:
    """√Σ‖B̂Â − BA‖² over the layers: the root of equation 15's left side, before LoRA's scale.

    The difference is [ΔB B]·[Â; ΔA], so its norm comes from products of the rank's size.
    """
    total = 0.0
    factors = zip(layout.factors(base.double()), layout.factors(change.double()), strict=True)
    for (a, b), (a_change, b_change) in factors:
        left, right = torch.cat([b_change, b], 2), torch.cat([a + a_change, a_change], 1)
        total += float(((left.mT @ left) * (right @ right.mT)).sum())
    return float(max(total, 0.0) ** 0.5)


def bounded(layout: Layout, base: Tensor, change: Tensor, limit: float) -> Tensor:
    """`change` with its factors shrunk until their deviation is `limit`. Equation 15 leaves the head free."""
    if deviation(layout, base, change) <= limit:
        return change
    within, beyond = 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = (within + beyond) / 2
        if deviation(layout, base, middle * change) <= limit:
            within = middle
        else:
            beyond = middle
    return torch.cat([within * change[: layout.head.start], change[layout.head]])
