"""What a trust rule is given and what it returns. Adapters and changes are flat fp32 vectors [layout.size]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from trustfed_common.errors import TrustFedError
from trustfed_common.layout import Layout, is_finite
from trustfed_server.verdict import Verdict

State = Mapping[str, Tensor]
"""All that a rule remembers between rounds. It is empty in the first round, and is saved as safetensors."""


class Probe(Protocol):
    """The server's few clean rows, as a rule may use them. They are never the evaluation rows."""

    def logits(self, base: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """An adapter's logits [targets, classes], the targets and their shares of the loss, in one fixed order."""

    def respond(self, base: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        """The shift in those logits that a change makes, and its scores (see `Task.probe_scores`)."""

    def train(self, adapter: Tensor) -> Tensor:
        """The change that an honest agent holding only the probe would send."""


@dataclass(frozen=True)
class RuleContext:
    """What stays the same from round to round.

    `faulty` is the attacker count, for rules that need one. `secret` seeds a rule's randomness and is unknown
    to agents. `equal_steps` is false when agents train by epochs, so that honest norms differ with data size.
    `lora_scale` is alpha ÷ rank.
    """

    layout: Layout
    probe: Probe | None = None
    faulty: int | None = None
    secret: int = 0
    equal_steps: bool = True
    lora_scale: float = 2.0
    device: str = "cpu"


@dataclass(frozen=True)
class Update:
    """One agent's change to the global adapter. `rows` is the agent's own claim.

    `change()` may read from disk, so that a large federation needn't fit in memory. Never write to its result.
    `notes` holds what `Rule.describe` found.
    """

    agent: str
    rows: int
    change: Callable[[], Tensor]
    pardoned: bool = False
    notes: Mapping[str, Tensor] | None = None

    @classmethod
    def of(cls, agent: str, rows: int, change: Tensor) -> Update:
        return cls(agent, rows, lambda: change)


@dataclass(frozen=True)
class Outcome:
    """The change to apply to the global adapter, a verdict on each update's agent, and the next state."""

    change: Tensor
    verdicts: Mapping[str, Verdict]
    state: State = field(default_factory=dict)


class Rule(ABC):
    """Weighs and combines one round's updates.

    A rule is a function of its arguments: it changes neither them nor itself, so a round that fails or is
    tried twice leaves no trace.
    """

    needs_faulty: ClassVar[bool] = False
    needs_probe: ClassVar[bool] = False

    def __init__(self, context: RuleContext) -> None:
        self.context = context

    def min_updates(self) -> int:
        """The fewest updates that the rule is defined for."""
        return 1

    def describe(self, base: Tensor, update: Update, state: State) -> Mapping[str, Tensor]:
        """Work that needs only one update. The server does it on arrival, while others still train."""
        return {}

    @abstractmethod
    def combine(self, base: Tensor, updates: Sequence[Update], state: State) -> Outcome:
        """Weigh described updates, which are sorted by agent and at least `min_updates` in number."""

    def described(self, base: Tensor, update: Update, state: State) -> Update:
        if update.notes is not None:
            return update
        return replace(update, notes=self.describe(base, update, state))

    def aggregate(self, base: Tensor, updates: Sequence[Update], state: State) -> Outcome:
        """One round. It fails, and never falls back to another rule, if the result is not finite."""
        if len(updates) < self.min_updates():
            raise TrustFedError(f"The rule needs {self.min_updates()} updates and has {len(updates)}.")
        ordered = sorted(updates, key=lambda update: update.agent)
        outcome = self.combine(base, [self.described(base, update, state) for update in ordered], state)
        weights = torch.tensor([outcome.verdicts[update.agent].weight for update in ordered])
        if not (is_finite(weights) and is_finite(outcome.change)):
            raise TrustFedError("The rule's result is not finite.")
        return outcome


def weighted_sum(base: Tensor, updates: Sequence[Update], coefficients: Sequence[float]) -> Tensor:
    """Σ coefficient × change in fp32, on the device of `base`, holding one update at a time."""
    total = torch.zeros_like(base)
    for update, coefficient in zip(updates, coefficients, strict=True):
        if coefficient:
            total.add_(update.change().to(base.device), alpha=coefficient)
    return total
