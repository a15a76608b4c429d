"""A real agent that carries out an attack."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from trustfed_agent.home import Home
from trustfed_agent.options import AgentOptions, Dataset
from trustfed_agent.site import Site
from trustfed_agent.work import Contribution, Work
from trustfed_common.batches import round_batches
from trustfed_common.logs import log
from trustfed_common.recipe import Recipe
from trustfed_common.training import train
from trustfed_lab.adversary import Adversary
from trustfed_lab.attacks.base import AttackContext, Batches
from trustfed_lab.plan import AttackPlan


class DrillSite(Site):
    """It sees no other agent's update. An attack that needs them gets those of `shards` parts of its own rows."""

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        options: AgentOptions,
        home: Home,
        dataset: Dataset | None,
        *,
        plan: AttackPlan,
        shards: int = 3,
    ) -> None:
        super().__init__(name, recipe, options, home, dataset)
        self._plan, self._shards = plan, min(shards, len(self.rows))
        self._adversary = Adversary(AttackContext(self.model.recipe, self.layout, self._shards + 1, 1, plan))

    def train(self, work: Work) -> Contribution:
        made = super().train(work)
        return replace(made, rows=self._plan.attack_rows or made.rows)

    def fit(self, work: Work, position: int, on_step: Callable[[float], object]) -> Tensor:
        def trained(batches: Batches, on_gradient: Callable[[Tensor], object] | None = None) -> Tensor:
            return train(self.model, work.base, batches, on_gradient=on_gradient, on_step=on_step).change

        def estimates() -> Tensor:
            return torch.stack(
                [trained(self._shard_batches(shard, position)) for shard in range(self._shards)]
            )

        if self._plan.attacks_in(work.number):
            log.warning(f"round {work.number}: this drill is attacking with {self._plan.attack}")
        own = {self.name: list(self.batches(position))}
        return self._adversary.changes(work.number, work.base, own, trained, estimates)[self.name]

    def _shard_batches(self, shard: int, position: int) -> Batches:
        """A whole round's steps, on only those rows whose numbers leave the remainder `shard`."""
        members = range(shard, len(self.rows), self._shards)
        steps = round_batches(self.model.recipe.training, f"{self.name}/{shard}", len(self.rows), position)
        return [[self.rows[members[at % len(members)]] for at in step] for step in steps]
