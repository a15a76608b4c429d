"""What the attackers do, and when."""

from typing import Annotated

from pydantic import Field

from trustfed_common.recipe import Settings
from trustfed_lab.attacks import NO_ATTACK


class AttackPlan(Settings):
    """From round `attack_from`, attackers attack for `attack_on` rounds, behave for `attack_off`, and so on.

    `attack_bound` is ε of the paper's equation 15. `attack_noise` hides that updates are alike, and `attack_rows` is
    the row count that each attacker claims. `trigger` and `target` belong to the backdoor.
    """

    attack: str = NO_ATTACK
    attack_from: Annotated[int, Field(ge=1)] = 1
    attack_on: Annotated[int, Field(ge=1)] = 1
    attack_off: Annotated[int, Field(ge=0)] = 0
    attack_bound: Annotated[float, Field(gt=0)] | None = None
    attack_noise: Annotated[float, Field(ge=0)] = 0
    attack_rows: Annotated[int, Field(ge=1)] | None = None
    trigger: Annotated[str, Field(min_length=1)] = "violet lantern"
    target: str | None = None

    def attacks_in(self, round_number: int) -> bool:
        since = round_number - self.attack_from
        return (
            self.attack != NO_ATTACK
            and since >= 0
            and since % (self.attack_on + self.attack_off) < self.attack_on
        )
