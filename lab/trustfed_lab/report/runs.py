"""One run as the page shows it: its setting, and each agent's trust, weight and reasons."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from statistics import fmean

from trustfed_lab.report.figures import view_of
from trustfed_lab.result import Result, RoundResult

__all__ = ["agents", "setting", "spans", "view_of"]

MOST_COLUMNS = 60
REASONS_SHOWN = 2


@dataclass(frozen=True)
class Mark:
    """An agent's means over a span of rounds. `trust` is None if none of its updates counted."""

    rounds: str
    weight: float
    trust: float | None


@dataclass(frozen=True)
class AgentRow:
    name: str
    attacker: bool
    marks: Sequence[Mark]
    reasons: str


def spans(result: Result) -> list[Sequence[RoundResult]]:
    """The rounds, singly or, in a long run, several to a column."""
    size = math.ceil(len(result.rounds) / MOST_COLUMNS) or 1
    return [result.rounds[start : start + size] for start in range(0, len(result.rounds), size)]


def agents(result: Result) -> list[AgentRow]:
    names = dict.fromkeys([*result.rows, *(name for each in result.rounds for name in each.refused)])
    columns = spans(result)
    return [
        AgentRow(
            name, name in result.attackers, [_mark(span, name) for span in columns], _reasons(result, name)
        )
        for name in names
    ]


def setting(result: Result) -> list[str]:
    """Short phrases on what was run, from whatever the result records."""
    config = {"model": result.config.get("recipe", {}).get("model", {}).get("name"), **result.config}
    phrases = [config["model"], config.get("data") and PurePath(str(config["data"])).name]
    phrases.append(f"{len(result.rows)} agents")
    if "alpha" in config:
        phrases.append(f"Dirichlet {config['alpha']}" if config["alpha"] is not None else "IID")
    phrases.append(f"{config.get('rounds', len(result.rounds))} rounds")
    return [str(phrase) for phrase in phrases if phrase]


def _mark(span: Sequence[RoundResult], agent: str) -> Mark:
    trust = [
        each.trust.get(agent, 1.0) for each in span if agent in each.weights and agent not in each.refused
    ]
    return Mark(
        f"Round {span[0].round}" if len(span) == 1 else f"Rounds {span[0].round} to {span[-1].round}",
        fmean(each.weights.get(agent, 0.0) for each in span),
        fmean(trust) if trust else None,
    )


def _reasons(result: Result, agent: str) -> str:
    """The commonest, each with its number of rounds."""
    counts = Counter(reason for each in result.rounds for reason in each.reasons.get(agent, ()))
    counts.update(each.refused[agent] for each in result.rounds if agent in each.refused)
    return "; ".join(f"{reason} ({count})" for reason, count in counts.most_common(REASONS_SHOWN))
