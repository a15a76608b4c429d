"""Options that `trustfed simulate` and `trustfed drill` share. Their values are checked as settings."""

from typing import Annotated, Any

import typer

from trustfed_lab.attacks import ATTACKS
from trustfed_lab.plan import AttackPlan

_PLAN = AttackPlan()


def option(metavar: str, text: str, default: object = None) -> Any:
    """An option that is None unless it is typed. `default` is only shown."""
    return typer.Option(metavar=metavar, help=text, show_default=default is not None and str(default))


ATTACK_HELP = f"{', '.join(ATTACKS)}, or module:Class. NAME@NUMBER sets its strength."
AttackFrom = Annotated[str | None, option("ROUND", "The first round of the attack.", _PLAN.attack_from)]
AttackOn = Annotated[str | None, option("N", "Rounds of attack between pauses.", _PLAN.attack_on)]
AttackOff = Annotated[str | None, option("N", "Honest rounds in each pause.", _PLAN.attack_off)]
AttackBound = Annotated[str | None, option("X", "The largest norm of an attacker's change to the weights.")]
AttackNoise = Annotated[str | None, option("X", "Private noise in each forged update, over its norm.")]
AttackRows = Annotated[str | None, option("N", "The row count that each attacker claims.", "the true one")]
Trigger = Annotated[str | None, option("TEXT", "The backdoor's phrase.", _PLAN.trigger)]
Target = Annotated[str | None, option("TEXT", "The label or the reply that the backdoor yields.")]
