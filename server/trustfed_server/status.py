"""The federation as an operator sees it. `trustfed status` and the metrics are both views of this."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trustfed_common.files import write_atomically
from trustfed_server.store import Store
from trustfed_server.store.locks import server_is_running

LIVE_FILE = "live.json"
PHASES = ("starting", "waiting", "collecting", "weighing", "paused", "failing", "finished")


@dataclass(frozen=True)
class Live:
    """What only the running server knows. `waiting_for` says in plain words why nothing more has happened."""

    phase: str = "starting"
    waiting_for: str = "loading the model"
    listen: str = ""
    metrics: str = ""
    rounds: int = 0
    connected: Sequence[str] = ()
    roster: int = 0
    updates: int = 0
    updates_needed: int = 0
    deadline_seconds: float = 0
    opened_at: float | None = None
    refused: Mapping[str, str] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        path, data = folder / LIVE_FILE, json.dumps(vars(self)).encode()
        try:
            write_atomically(path, data, durable=False)
        except OSError:
            # On a full disk, the old file makes room for the one that says so.
            path.unlink(missing_ok=True)
            write_atomically(path, data, durable=False)

    @classmethod
    def read(cls, folder: Path) -> Live:
        if not server_is_running(folder):
            return cls("stopped", "the server is not running")
        try:
            return cls(**json.loads((folder / LIVE_FILE).read_bytes()))
        except FileNotFoundError:
            return cls()


@dataclass(frozen=True)
class AgentStatus:
    """`weight` is its share of the newest aggregate. `trust` is as of the last round in which it counted."""

    standing: str
    weight: float = 0.0
    trust: float | None = None
    reasons: Sequence[str] = ()
    evidence: Mapping[str, float] = field(default_factory=dict)
    answer: str | None = None
    missed_rounds: int = 0
    pardon_rounds: int = 0


@dataclass(frozen=True)
class Stored:
    """What the state folder says. `measures` are those of `measured_round`, since evaluation runs behind."""

    round: int = 0
    committed_at: float | None = None
    measures: Mapping[str, float] | None = None
    measured_round: int | None = None
    agents: Mapping[str, AgentStatus] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store) -> Stored:
        with store.database.transaction(writing=False):
            agents = _agents(store)
            if not store.history.started():
                return cls(agents=agents)
            head = store.history.head()
            measured = head if head.measures or head.parent is None else store.history.entry(head.parent)
        measured_round = measured.round if measured.measures else None
        return cls(head.round, head.committed_at, measured.measures, measured_round, agents)


def status_json(stored: Stored, live: Live) -> dict[str, object]:
    """The document that `status --json` prints."""
    connected = set(live.connected)
    agents = {name: vars(agent) | {"connected": name in connected} for name, agent in stored.agents.items()}
    return vars(stored) | asdict(live) | {"agents": agents}


def _agents(store: Store) -> dict[str, AgentStatus]:
    records = store.history.latest_records()
    newest = max((record.entry for record in records.values()), default=0)
    agents = {}
    for name, agent in store.agents.all().items():
        if (record := records.get(name)) is None:
            agents[name] = AgentStatus(agent.standing, pardon_rounds=agent.pardon_rounds)
            continue
        verdict = record.verdict
        agents[name] = AgentStatus(
            agent.standing,
            weight=verdict.weight if record.entry == newest else 0.0,
            trust=verdict.trust,
            reasons=verdict.reasons,
            evidence=verdict.evidence,
            answer=record.answer,
            missed_rounds=record.streak,
            pardon_rounds=agent.pardon_rounds,
        )
    return agents
