"""`trustfed drill`."""

from functools import partial
from typing import Annotated

import typer

from trustfed_agent.command import agent_options
from trustfed_agent.options import AgentOptions
from trustfed_common.console import option_group
from trustfed_common.errors import TrustFedError
from trustfed_lab import options as shared
from trustfed_lab.attacks import find_attack
from trustfed_lab.plan import AttackPlan

app = typer.Typer()


@app.command()
@option_group("options", agent_options)
def drill(
    context: typer.Context,
    options: AgentOptions,
    attack: Annotated[str, shared.option("NAME", shared.ATTACK_HELP)],
    attack_from: shared.AttackFrom = None,
    attack_on: shared.AttackOn = None,
    attack_off: shared.AttackOff = None,
    attack_bound: shared.AttackBound = None,
    attack_noise: shared.AttackNoise = None,
    attack_rows: shared.AttackRows = None,
    trigger: shared.Trigger = None,
    target: shared.Target = None,
    shards: Annotated[
        int, typer.Option(min=1, help="Parts of the rows that stand in for honest agents.")
    ] = 3,
) -> None:
    """Join your own federation as an agent that misbehaves, to see how it responds."""
    if not options.server:
        raise TrustFedError("Give --server host:port.")
    plan = AttackPlan.model_validate(
        {key: value for key in AttackPlan.model_fields if (value := context.params[key]) is not None}
    )
    find_attack(attack)

    from trustfed_agent.run import run_agent
    from trustfed_lab.drill import DrillSite

    run_agent(options, site=partial(DrillSite, plan=plan, shards=shards))
