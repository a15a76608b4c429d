"""Status, evidence and audit events in plain words."""

import json
import time
from collections.abc import Mapping

from trustfed_common.logs import printable
from trustfed_server.status import AgentStatus, Live, Stored
from trustfed_server.store import Store
from trustfed_server.store.audit import Event
from trustfed_server.store.history import Record

# The evidence of the default rule.
MARGINS = {
    "probe": "on the probe, it scored",
    "restraint": "for restraint in amplifying the classifier, it scored",
    "progress": "in keeping with what the model has learned, it scored",
    "head": "in keeping with what the classifier has learned, it scored",
}
SCREENS = {
    "size_screen": "size",
    "opposition_screen": "direction",
    "sign_screen": "balance of signs",
    "overflow_screen": "overflow",
}


def status_text(stored: Stored, live: Live) -> str:
    lines = [f"Round {stored.round}" + (f" of {live.rounds}" if live.rounds else "") + " is committed."]
    if stored.measures:
        measures = ", ".join(
            f"{name} {value:.4g}" for name, value in stored.measures.items() if name != "rows"
        )
        lines.append(f"Round {stored.measured_round}: {measures}.")
    lines.append(f"{live.phase.capitalize()}: {live.waiting_for}.")
    if live.opened_at is not None:
        left = live.opened_at + live.deadline_seconds - time.time()
        deadline = f"{left:.0f} s to the deadline" if left > 0 else f"{-left:.0f} s past the deadline"
        lines.append(
            f"{live.updates} of {live.roster} updates are in, and {live.updates_needed} are needed; {deadline}."
        )
    if stored.agents:
        width, connected = max(5, *map(len, stored.agents)), set(live.connected)
        lines += ["", f"{'agent':<{width}}  {'state':<11}  weight  trust  reasons"]
        for name, agent in stored.agents.items():
            state = (
                agent.standing if agent.standing != "active" else "connected" if name in connected else "away"
            )
            trust = "    -" if agent.trust is None else f"{agent.trust:5.2f}"
            reasons = _reasons(agent, live.refused.get(name))
            lines.append(f"{name:<{width}}  {state:<11}  {agent.weight:6.1%}  {trust}  {reasons}".rstrip())
    return "\n".join(map(printable, lines))


def explanation(store: Store, name: str, last: int) -> str:
    agent = store.agents.named(name)
    answers = store.history.answers_of(agent.name)
    lines = [
        f"{agent.name} is {agent.standing}. It has counted in {answers['counted']} of {answers.total()} rounds."
    ]
    for record in store.history.records_of(agent.name, last):
        entry = store.history.entry(record.entry)
        lines.append(f"Round {entry.round}{' (rolled back)' if entry.undone else ''}: {_outcome(record)}")
        lines += [f"    {sentence}" for sentence in _sentences(record.verdict.evidence)]
    return "\n".join(map(printable, lines))


def event_line(event: Event) -> str:
    detail = json.loads(event.detail)
    if event.action == "round":
        detail = {
            "round": detail["round"],
            "adapter": detail["adapter"][:12],
            "updates": len(detail["updates"]),
        }
    when = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(event.at))
    facts = " ".join(f"{key}={json.dumps(value)}" for key, value in detail.items())
    return f"{event.number:>5}  {when}  {event.hash[:12]}  {event.action} {facts}".rstrip()


def _reasons(agent: AgentStatus, refused_now: str | None) -> str:
    reasons = list(agent.reasons)
    if agent.missed_rounds > 1:
        reasons.append(f"not counted for {agent.missed_rounds} rounds")
    if agent.pardon_rounds:
        reasons.append(f"pardon ends in {agent.pardon_rounds} rounds")
    if refused_now:
        reasons.append(f"in this round, {refused_now}")
    return "; ".join(reasons)


def _outcome(record: Record) -> str:
    reasons = "; ".join(record.verdict.reasons)
    if record.answer != "counted":
        return f"not counted: {reasons}"
    return f"weight {record.verdict.weight:.1%}, trust {record.verdict.trust:.2f}: {reasons or 'nothing against it'}"


def _sentences(evidence: Mapping[str, float]) -> list[str]:
    if "suspicion" not in evidence:
        return [", ".join(f"{signal} {value:.3g}" for signal, value in evidence.items())] if evidence else []
    sentences = [
        f"{words} {-evidence[signal]:.1f} honest spreads below its peers"
        for signal, words in MARGINS.items()
        if evidence.get(signal, 0) < -1
    ]
    sentences += [
        f"the {words} screen gave {evidence[signal]:.1f} of 6"
        for signal, words in SCREENS.items()
        if evidence.get(signal)
    ]
    if evidence["clipping"] < 0.8:
        sentences.append(f"its update was clipped to {evidence['clipping']:.0%} of its size")
    if evidence["suspicion"] > 0.05:
        sentences.append(f"suspicion stands at {evidence['suspicion']:.1f} of 8; above 1 it costs weight")
    return sentences
