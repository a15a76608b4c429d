"""One data set dealt out to simulated agents."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trustfed_common.errors import TrustFedError
from trustfed_common.rows import Row
from trustfed_common.seeds import derive_seed
from trustfed_lab.experiment import agent_names

FEWEST_ROWS = 4


def split_rows(rows: Sequence[Row], agents: int, alpha: float | None, seed: int) -> dict[str, list[Row]]:
    """Give each row to one agent: evenly at random, or with each class shared out by Dirichlet(`alpha`).

    A row's class is its `group`, or else its label. With an `alpha` of 0, whole classes are dealt in sorted order.
    An agent with too few rows gets some from the largest.
    """
    if len(rows) < agents * FEWEST_ROWS:
        raise TrustFedError(
            f"{agents} agents need at least {agents * FEWEST_ROWS} rows, and the data has {len(rows)}."
        )
    random = np.random.default_rng(derive_seed(seed, "split"))
    listed = list(rows)
    shuffled = [listed[at] for at in random.permutation(len(listed))]
    if alpha is None:
        shards = [shuffled[number::agents] for number in range(agents)]
    else:
        shards = _by_class(shuffled, agents, alpha, random)
    for shard in shards:
        while len(shard) < FEWEST_ROWS:
            shard.append(max(shards, key=len).pop())
    return dict(zip(agent_names(agents), shards, strict=True))


def _by_class(rows: list[Row], agents: int, alpha: float, random: np.random.Generator) -> list[list[Row]]:
    classes: defaultdict[str | int, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        classes[row.group or row.label].append(at)
    owners = np.empty(len(rows), dtype=int)
    if alpha:
        for members in classes.values():
            owners[members] = random.choice(agents, len(members), p=random.dirichlet([alpha] * agents))
    elif len(classes) < agents:
        raise TrustFedError(
            f"--alpha 0 needs a class for each of {agents} agents, and there are {len(classes)}."
        )
    else:
        for number, name in enumerate(sorted(classes, key=lambda name: (isinstance(name, str), name))):
            owners[classes[name]] = number % agents
    shards: list[list[Row]] = [[] for _ in range(agents)]
    for row, owner in zip(rows, owners, strict=True):
        shards[owner].append(row)
    return shards
