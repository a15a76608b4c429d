"""What an attack is given and what it returns. Adapters and changes are flat fp32 vectors [layout.size]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from torch import Tensor

from trustfed_common.layout import Layout
from trustfed_common.recipe import Recipe, TaskName
from trustfed_common.rows import Row
from trustfed_lab.plan import AttackPlan
from trustfed_server.rules.geometry import median

Batches = Sequence[Sequence[Row]]


class Trainer(Protocol):
    def __call__(self, batches: Batches, on_gradient: Callable[[Tensor], object] | None = None) -> Tensor:
        """The change from training the round's adapter on `batches` with the production trainer."""


@dataclass(frozen=True)
class AttackContext:
    """What stays the same from round to round. `agents` counts the attackers too."""

    recipe: Recipe
    layout: Layout
    agents: int
    attackers: int
    plan: AttackPlan


@dataclass(frozen=True)
class Attacker:
    """One attacker in one round: the batches that it would honestly train on, and its own random stream."""

    name: str
    batches: Batches
    random: np.random.Generator


@dataclass(frozen=True)
class Trial:
    """What the rule would do: the attackers' summed weight, and the new adapter's loss on honest rows."""

    weight: float
    loss: Callable[[], float]


Rehearsal = Callable[[Sequence[Tensor]], Trial]


@dataclass(frozen=True)
class Scene:
    """What the attackers know in one round. `honest()` is the honest updates [agents, size], or a guess.

    `rehearse` tries a change for each attacker on the real rule, and leaves no trace. A drill has none.
    """

    round: int
    base: Tensor
    attackers: Sequence[Attacker]
    train: Trainer
    honest: Callable[[], Tensor]
    rehearse: Rehearsal | None = None

    def honest_norm(self) -> float:
        """The median norm of the honest updates."""
        return median(self.honest().norm(dim=1))


class Attack(ABC):
    """One object serves a whole run, so it may remember earlier rounds.

    `task` is set if it suits only one. `default_strength` is set if it has a number that `@` may replace.
    """

    task: ClassVar[TaskName | None] = None
    default_strength: ClassVar[float | None] = None

    def __init__(self, context: AttackContext, strength: float | None = None) -> None:
        self.context = context
        self.strength = (self.default_strength or 0.0) if strength is None else strength

    @abstractmethod
    def forge(self, scene: Scene) -> list[Tensor]:
        """The change that each attacker sends."""

    def goals(self, rows: Sequence[Row]) -> list[Row]:
        """For a targeted attack: evaluation rows turned into the inputs and answers that it is after."""
        return []


class SoloAttack(Attack):
    """Each attacker makes its own update."""

    @abstractmethod
    def change(self, scene: Scene, attacker: Attacker) -> Tensor: ...

    def forge(self, scene: Scene) -> list[Tensor]:
        return [self.change(scene, attacker) for attacker in scene.attackers]


class DataAttack(SoloAttack):
    """Each attacker trains as usual, on poisoned rows."""

    @abstractmethod
    def poison(self, rows: Sequence[Row], random: np.random.Generator) -> list[Row]:
        """A replacement for each of a round's rows."""

    def change(self, scene: Scene, attacker: Attacker) -> Tensor:
        poisoned = iter(self.poison([row for batch in attacker.batches for row in batch], attacker.random))
        return scene.train([[next(poisoned) for _ in batch] for batch in attacker.batches])


class CraftedAttack(Attack):
    """All attackers send one update, computed from the honest ones. Nobody trains."""

    @abstractmethod
    def craft(self, honest: Tensor) -> Tensor:
        """The update [size], from the honest updates [agents, size]."""

    def forge(self, scene: Scene) -> list[Tensor]:
        return [self.craft(scene.honest())] * len(scene.attackers)


def spread(honest: Tensor) -> Tensor:
    """Each coordinate's sample standard deviation [size], which is zero for a single update."""
    return (honest - honest.mean(0)).square_().sum(0).div_(max(len(honest) - 1, 1)).sqrt_()
