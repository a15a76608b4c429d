"""An agent from start to finish."""

import os
import threading
import time
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

from trustfed_agent.home import Home
from trustfed_agent.joining import Membership, join
from trustfed_agent.link import Link
from trustfed_agent.options import AgentOptions, Dataset
from trustfed_common.lifetime import run_until_stopped
from trustfed_common.recipe import Recipe

if TYPE_CHECKING:
    from trustfed_agent.work import Trainer

SiteFactory = Callable[[str, Recipe, AgentOptions, Home, Dataset | None], "Trainer"]


def run_agent(
    options: AgentOptions,
    dataset: Dataset | None = None,
    *,
    stop: threading.Event | None = None,
    site: SiteFactory | None = None,
) -> None:
    """Take part until SIGTERM, Ctrl-C or `stop`, or until the last round with `exit_when_done`.

    `dataset` is a `datasets.Dataset` or any iterable of mappings, and takes the place of `options.data`.
    """
    if site or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return _take_part(options, dataset, stop, site or _site)

    from trustfed_agent import ranks

    with ranks.process_group(options) as own:
        if os.environ["RANK"] == "0":
            return _take_part(own, dataset, stop, ranks.LeadingSite)
        return ranks.follow(own, dataset)


def check_agent(options: AgentOptions) -> str:
    """Do all that a first round would, up to one training step, without joining it. Say what was found."""
    from trustfed_agent.site import Site
    from trustfed_common.training import train

    home = Home(options.state)
    if (member := run_until_stopped(join(options, home, retry=False))) is None:
        return "Stopped."
    site = Site(member.name, member.recipe, home.recall(options), home, None)
    started = time.monotonic()
    result = train(site.model, site.model.initial, islice(site.batches(0), 1))
    step = f"One training step took {time.monotonic() - started:.2f} s, with loss {result.losses[0]:.3f}."
    return f"{site.table.summary()}\n{step}"


def _take_part(
    options: AgentOptions, dataset: Dataset | None, stop: threading.Event | None, site: SiteFactory
) -> None:
    home = Home(options.state)
    options = home.recall(options)
    if (member := run_until_stopped(join(options, home), stop)) is None:
        return
    # No channel is open while the rows and the model load, and the agent is on no roster until both have.
    trainer = site(member.name, member.recipe, options, home, dataset)
    home.remember(options)
    run_until_stopped(_attend(options, member, trainer), stop)


async def _attend(options: AgentOptions, member: Membership, trainer: Trainer) -> None:
    from trustfed_agent.participant import Participant

    async with Link(options.server, member.credential, options.proxy) as link:
        await Participant(link, trainer, exit_when_done=options.exit_when_done).run()


def _site(name: str, recipe: Recipe, options: AgentOptions, home: Home, dataset: Dataset | None) -> Trainer:
    from trustfed_agent.site import Site

    return Site(name, recipe, options, home, dataset)
