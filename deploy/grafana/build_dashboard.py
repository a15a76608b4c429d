"""Write dashboards/trustfed.json. Run `python deploy/grafana/build_dashboard.py` after a change here."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trustfed_server.verdict import DISTRUSTED_BELOW

Json = dict[str, Any]
Line = tuple[int, Sequence[Json]]
"""A height, and panels that share the width in proportion to their `share`."""

OUTPUT = Path(__file__).parent / "dashboards" / "trustfed.json"
SOURCE = {"type": "prometheus", "uid": "${source}"}
COLUMNS = 24
STAT_OPTIONS = {
    "reduceOptions": {"calcs": ["lastNotNull"], "values": False},
    "graphMode": "none",
    "colorMode": "value",
}


def metric(name: str, *matchers: str) -> str:
    return f"trustfed_{name}{{" + ", ".join(['instance="$server"', *matchers]) + "}"


CHOSEN = 'agent=~"$agent"'
TRUST = metric("trust_score")
DISTRUSTED = f"max by (agent) ({TRUST}) < {DISTRUSTED_BELOW}"
# `@ end()` picks the agents once for the whole range. Without it, each step would pick its own.
LEAST_TRUSTED = f"bottomk($shown, avg_over_time({metric('trust_score', CHOSEN)}[$__range] @ end()))"


def thresholds(first: str, *steps: tuple[float, str]) -> Json:
    listed = [{"color": color, "value": value} for value, color in ((None, first), *steps)]
    return {"thresholds": {"mode": "absolute", "steps": listed}, "color": {"mode": "thresholds"}}


def override(name: str, properties: Json) -> Json:
    return {
        "matcher": {"id": "byName", "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def panel(kind: str, title: str, about: str, queries: Mapping[str, str], **target: Any) -> Json:
    """`queries` maps a legend to its PromQL."""
    instant = kind != "timeseries"
    targets = [
        {"refId": letter, "datasource": SOURCE, "expr": query, "legendFormat": legend}
        | {"instant": instant, "range": not instant, **target}
        for letter, (legend, query) in zip("ABCDEFGH", queries.items(), strict=False)
    ]
    return {"type": kind, "title": title, "description": about, "datasource": SOURCE, "targets": targets}


def stat(title: str, about: str, queries: Mapping[str, str], text: str = "auto", **field: Any) -> Json:
    return panel("stat", title, about, queries) | {
        "options": STAT_OPTIONS | {"textMode": text},
        "fieldConfig": {"defaults": thresholds("text") | field, "overrides": []},
    }


def graph(title: str, about: str, queries: Mapping[str, str], *overrides: Json, **field: Any) -> Json:
    style = {"lineInterpolation": "stepAfter", "lineWidth": 2, "showPoints": "never"}
    # A colour follows the name, so an agent looks the same in every panel.
    defaults = {"color": {"mode": "palette-classic-by-name"}, "custom": style} | field
    return panel("timeseries", title, about, queries) | {
        "options": {
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
            "tooltip": {"mode": "multi", "sort": "asc"},
        },
        "fieldConfig": {"defaults": defaults, "overrides": list(overrides)},
    }


def agent_graph(title: str, about: str, series: str, **field: Any) -> Json:
    """The least trusted agents against the median of all, so the lines stay few at any size."""
    # No agent's name has a space.
    median = "median of all"
    queries = {"{{agent}}": f"{series} and on (agent) {LEAST_TRUSTED}", median: f"quantile(0.5, {series})"}
    dashed = {
        "custom.lineStyle": {"fill": "dash", "dash": [6, 6]},
        "color": {"mode": "fixed", "fixedColor": "text"},
    }
    return graph(title, about, queries, override(median, dashed), **field)


def evidence_graph(title: str, about: str, signal: str) -> Json:
    return agent_graph(title, about, metric("trust_evidence", f'signal="{signal}"'), decimals=1)


def table(title: str, about: str, queries: Sequence[str], columns: Mapping[str, str], empty: str) -> Json:
    """`columns` maps each field to its heading, in order. Several queries give `Value #A` and on."""
    arrangement = {
        "indexByName": {name: at for at, name in enumerate(columns)},
        "renameByName": dict(columns),
        "excludeByName": {"Time": True},
    }
    legends = {f"query {at}": query for at, query in enumerate(queries)}
    bar = {"min": 0, "max": 1, "decimals": 2, "custom.cellOptions": {"type": "gauge", "mode": "basic"}}
    overrides = [
        override("Trust", bar | thresholds("red", (DISTRUSTED_BELOW, "green")) | {"custom.width": 150}),
        override("Weight", {"unit": "percentunit", "decimals": 2}),
        override("Agent", {"custom.width": 150}),
    ]
    return panel("table", title, about, legends, format="table") | {
        "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": arrangement}],
        "options": {"showHeader": True, "sortBy": [{"displayName": "Trust", "desc": False}]},
        "fieldConfig": {
            "defaults": {"noValue": empty, "custom": {"filterable": True}},
            "overrides": overrides,
        },
    }


def who_and_why() -> list[Line]:
    reasons = f"max by (agent, reason) ({metric('trust_reason')})"
    why = table(
        "Distrusted now, and why",
        f"One line for each reason that an agent's trust is below {DISTRUSTED_BELOW}.",
        [f"{reasons} * on (agent) group_left () ({DISTRUSTED}) or on (agent) ({DISTRUSTED})"],
        {"agent": "Agent", "Value": "Trust", "reason": "Why"},
        "None",
    )
    alerts = table(
        "Alerts",
        "The alerts that are firing, and for how many agents.",
        ['count by (alertname) (ALERTS{alertname=~"TrustFed.*", alertstate="firing", instance=~"$server|"})'],
        {"alertname": "Alert", "Value": "Count"},
        "None",
    )
    none = f"0 * sum({metric('round')})"
    stats = [
        stat(
            "Distrusted",
            f"Agents whose trust is below {DISTRUSTED_BELOW}.",
            {"agents": f"count({DISTRUSTED}) or {none}"},
            **thresholds("green", (1, "red")),
        ),
        stat(
            "Their weight",
            "The distrusted agents' share of the last aggregate.",
            {"weight": f"sum({metric('trust_weight')} and on (agent) ({DISTRUSTED})) or {none}"},
            unit="percentunit",
            decimals=2,
        ),
        stat("Round", "The last committed round.", {"now": metric("round"), "of": metric("rounds_planned")}),
        stat("Phase", "What the server is doing.", {"{{phase}}": f"{metric('phase')} == 1"}, "name"),
        stat("Connected", "Agents with an open stream.", {"agents": metric("agents_connected")}),
        stat("Accuracy", "On the evaluation set.", {"accuracy": metric("accuracy")}, unit="percentunit"),
    ]
    return [(4, stats), (8, [why | {"share": 2}, alerts])]


def trust() -> list[Line]:
    columns = {
        "trust_score": "Trust",
        "trust_weight": "Weight",
        "agent_connected": "Connected",
        "agent_missed_rounds": "Missed rounds",
        "agent_quarantined": "Quarantined",
    }
    everyone = table(
        "Every agent",
        "The least trusted come first.",
        [f"max by (agent) ({metric(name, CHOSEN)})" for name in columns],
        {"agent": "Agent"}
        | {f"Value #{letter}": name for letter, name in zip("ABCDE", columns.values(), strict=True)},
        "-",
    )
    graphs = [
        agent_graph("Weight", "Share of the aggregate.", metric("trust_weight"), unit="percentunit", min=0),
        agent_graph("Trust", "From 0 to 1, whatever the agent's data size.", TRUST, min=0, max=1),
    ]
    return [(9, graphs), (9, [everyone])]


def evidence() -> list[Line]:
    margin = "Against what its peers lead the rule to expect, in honest spreads. Below -1 counts against it."
    this_round = [
        evidence_graph(signal.title(), f"Low for an agent that {sign}. {margin}", signal)
        for signal, sign in (
            ("probe", "does badly on the server's probe"),
            ("restraint", "makes the classifier surer of its mistakes"),
            ("progress", "undoes what the model has learned"),
            ("head", "undoes what the classifier has learned"),
        )
    ]
    remembered = [
        evidence_graph("Suspicion", "Shortfalls, added up over rounds. Trust falls above 1.", "suspicion"),
        evidence_graph("Screens", "Signs of a forged update. Trust falls above 0.", "screen"),
        evidence_graph("Copies", "How many near-copies share the update's vote, itself included.", "copies"),
    ]
    return [(7, remembered), (7, this_round[:2]), (7, this_round[2:])]


def model() -> list[Line]:
    graphs = [
        graph("Accuracy", "On the evaluation set.", {"accuracy": metric("accuracy")}, unit="percentunit"),
        graph("CSE", "Entropy of the predictions, in nats. Lower is surer.", {"CSE": metric("cse")}, min=0),
        graph("Perplexity", "The exponential of the evaluation loss.", {"perplexity": metric("perplexity")}),
    ]
    return [(7, graphs)]


def rounds() -> list[Line]:
    counts = {
        "on the roster": "agents_on_roster",
        "connected": "agents_connected",
        "updates in": "updates_received",
        "updates needed": "updates_needed",
    }
    participation = graph(
        "Participation",
        "Agents, and the open round's usable updates.",
        {legend: metric(name) for legend, name in counts.items()},
        min=0,
        decimals=0,
    )
    refused = metric("refusals_total")
    refusals = graph(
        "Refusals",
        "Calls and updates refused since the server started. Only reasons that have occurred are drawn.",
        {"all reasons": f"sum({refused})", "{{reason}}": f"{refused} > 0"},
        min=0,
        decimals=0,
    )
    seconds = graph(
        "Where a round's time goes",
        "Each phase of the last round.",
        {"{{phase}}": metric("phase_seconds")},
        unit="s",
        min=0,
    )
    moved = graph(
        "Bytes moved",
        "Adapters sent and updates received, since the server started.",
        {"{{direction}}": metric("transfer_bytes_total")},
        unit="bytes",
        min=0,
    )
    return [(7, [participation, refusals]), (7, [seconds, moved])]


def laid_out(sections: Mapping[str, Sequence[Line]]) -> Iterator[Json]:
    """The first section has no heading, so that it is at the very top."""
    y = 0
    for title, lines in sections.items():
        if y:
            place = {"x": 0, "y": y, "w": COLUMNS, "h": 1}
            yield {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": place}
            y += 1
        for height, panels in lines:
            shares = [each.pop("share", 1) for each in panels]
            unit = COLUMNS // sum(shares)
            for at, each in enumerate(panels):
                place = {"x": unit * sum(shares[:at]), "y": y, "w": unit * shares[at], "h": height}
                yield each | {"gridPos": place}
            y += height


def variables() -> list[Json]:
    looked_up = {"type": "query", "datasource": SOURCE, "refresh": 2, "sort": 1}
    sizes = ["5", "10", "20", "50"]
    return [
        {"name": "source", "label": "Data source", "type": "datasource", "query": "prometheus"},
        looked_up | {"name": "server", "label": "Server", "query": "label_values(trustfed_phase, instance)"},
        looked_up
        | {"name": "agent", "label": "Agents", "query": f"label_values({metric('trust_weight')}, agent)"}
        | {"multi": True, "includeAll": True, "allValue": ".*"}
        | {"current": {"text": "All", "value": "$__all"}},
        {
            "name": "shown",
            "label": "Least trusted to draw",
            "type": "custom",
            "query": ",".join(sizes),
            "options": [{"text": size, "value": size, "selected": size == "10"} for size in sizes],
            "current": {"text": "10", "value": "10"},
        },
    ]


def dashboard() -> Json:
    sections = {
        "Now": who_and_why(),
        "Weight and trust": trust(),
        "Evidence (hmp-gae)": evidence(),
        "Model": model(),
        "Rounds": rounds(),
    }
    return {
        "uid": "trustfed",
        "title": "TrustFed",
        "tags": ["trustfed"],
        "schemaVersion": 41,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "10s",
        "time": {"from": "now-15m", "to": "now"},
        "templating": {"list": variables()},
        "panels": [{"id": number} | each for number, each in enumerate(laid_out(sections), 1)],
    }


if __name__ == "__main__":
    OUTPUT.write_text(json.dumps(dashboard(), indent=1) + "\n")
