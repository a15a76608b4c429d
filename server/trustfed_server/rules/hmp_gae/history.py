"""What the rule remembers of each agent. An absent agent's record stands still."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from trustfed_server.rules.base import State, Update

SCREEN_MEMORY = 0.8
SUSPICION_MEMORY = 0.85
ALLOWANCE = 1.6
CONVICTS_ALLOWANCE = 0.8
MAX_SHORTFALL = 6.0
MAX_SUSPICION = 8.0
TOLERATED = 1.0
CONVICTED = 3.0
FIRST_RECOVERY = 1.5
SUSPICION_PENALTY = 1.5
SCREENED_OUT = 3.0
ADMITTED_FROM = 0.1


@dataclass(frozen=True)
class History:
    """Each field is [agents]. `offences` counts the times that suspicion rose to a conviction."""

    rounds: Tensor
    screen: Tensor
    suspicion: Tensor
    offences: Tensor

    @classmethod
    def recall(cls, updates: Sequence[Update], state: State, device: str) -> History:
        blank = torch.zeros(len(fields(cls)))
        records = [state.get(f"agent/{update.agent}", blank) for update in updates]
        return cls(*torch.stack(records).to(device).unbind(1))

    def entries(self, updates: Sequence[Update]) -> dict[str, Tensor]:
        records = torch.stack([getattr(self, field.name) for field in fields(self)], 1).cpu()
        return {
            f"agent/{update.agent}": record.clone() for update, record in zip(updates, records, strict=True)
        }

    def of(self, agents: Tensor) -> History:
        return History(*(getattr(self, field.name)[agents] for field in fields(self)))

    def screened(self, screens: Tensor) -> History:
        return replace(self, screen=torch.maximum(screens, SCREEN_MEMORY * self.screen))

    def judged(self, shortfall: Tensor, agents: Tensor | slice = slice(None)) -> History:
        """Add a round's shortfall to `agents`. Each conviction slows recovery, so attacking on and off doesn't pay."""
        allowance = torch.where(self.convicted(), CONVICTS_ALLOWANCE, ALLOWANCE)
        raised = SUSPICION_MEMORY * self.suspicion + shortfall.clamp_max(MAX_SHORTFALL) - allowance
        floor = torch.where(
            self.offences > 0, self.suspicion - FIRST_RECOVERY / self.offences.clamp_min(1), 0
        )
        suspicion = self.suspicion.clone()
        suspicion[agents] = torch.maximum(raised, floor).clamp(0, MAX_SUSPICION)[agents]
        convicted = (suspicion >= CONVICTED) & ~self.convicted()
        return replace(self, rounds=self.rounds + 1, suspicion=suspicion, offences=self.offences + convicted)

    def pardoning(self, pardoned: Tensor) -> History:
        cleared = (torch.where(pardoned, 0, each) for each in (self.screen, self.suspicion, self.offences))
        return History(self.rounds, *cleared)

    def convicted(self) -> Tensor:
        return self.suspicion >= CONVICTED

    def log_trust(self) -> Tensor:
        return -self.screen - SUSPICION_PENALTY * (self.suspicion - TOLERATED).clamp_min(0)

    def admitted(self) -> Tensor:
        """Trust against the most trusted agent's, or 0 where that is under a tenth."""
        relative = (self.log_trust() - self.log_trust().max()).exp()
        return relative * (relative >= ADMITTED_FROM)

    def unscreened(self) -> Tensor:
        """Those who are not screened out or, if all are, everyone."""
        return (self.screen < SCREENED_OUT) | (self.screen.min() >= SCREENED_OUT)
