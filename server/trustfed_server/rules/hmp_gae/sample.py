"""Whose updates are tried on the probe: everyone's, or in a large federation a secret sample each round."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trustfed_common.seeds import derive_seed
from trustfed_server.rules.base import State

MOST_PROBED = 32


def likely(agent: str, state: State, secret: int) -> bool:
    """Whether an agent will probably be drawn, going by the last round's size. No newcomer is, as they may be many."""
    return f"agent/{agent}" in state and _lot(agent, state, secret) * int(state["sample"][1]) < MOST_PROBED


def drawn(agents: Sequence[str], state: State, secret: int) -> list[int]:
    """The positions of the agents with the lowest lots."""
    return sorted(sorted(range(len(agents)), key=lambda at: _lot(agents[at], state, secret))[:MOST_PROBED])


def entries(agents: int, state: State) -> dict[str, Tensor]:
    """The number of rounds so far, and the size of this one."""
    return {"sample": torch.tensor([_rounds(state) + 1, agents])}


def _lot(agent: str, state: State, secret: int) -> float:
    return derive_seed(secret, "sample", _rounds(state), agent) / 2**63


def _rounds(state: State) -> int:
    return int(state["sample"][0]) if "sample" in state else 0
