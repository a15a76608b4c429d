"""`trustfed aggregate`: one round over PEFT folders."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trustfed_common.errors import TrustFedError
from trustfed_common.plugins import load_class
from trustfed_server.rules import DEFAULT_RULE, RULES

if TYPE_CHECKING:
    from trustfed_server.offline import Aggregate

app = typer.Typer()


@app.command()
def aggregate(
    updates: Annotated[
        list[str],
        typer.Argument(metavar="UPDATE_DIR...", help="Each site's PEFT folder, as DIR or NAME=DIR."),
    ],
    base: Annotated[Path, typer.Option(metavar="DIR", help="The PEFT folder that every site started from.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the new PEFT folder.")],
    rule: Annotated[str, typer.Option(help=f"{', '.join(RULES)}, or module:Class.")] = DEFAULT_RULE,
    faulty: Annotated[
        int | None, typer.Option(min=0, help="Attackers to withstand, if the rule asks.")
    ] = None,
    probe: Annotated[
        str | None, typer.Option(metavar="FILE", help="Clean rows to try each update on, or `none`.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keeps the rule's memory from round to round.")
    ] = None,
    rows: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="A site's row count. Give all or none.")
    ] = None,
    equal_steps: Annotated[
        bool, typer.Option("--equal-steps", help="Every site took the same number of steps.")
    ] = False,
    labels: Annotated[
        str, typer.Option(metavar="A,B,...", help="The probe's labels, in the head's order.")
    ] = "",
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A local base model, for the probe.")
    ] = None,
    max_length: Annotated[
        int | None, typer.Option(min=4, help="The probe's longest input, in tokens.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the weights as JSON.")] = False,
) -> None:
    """Combine PEFT folders by trust, for sites with no network."""
    from trustfed_common.export import read_adapter
    from trustfed_server import offline_folders as folders
    from trustfed_server.offline import Aggregator

    probe_file = None if probe is None or probe.strip().casefold() == "none" else probe
    _check_rule(rule, faulty, probe, probe_file)
    sites, counts = folders.name_folders(updates), _row_counts(rows) if rows else None
    folders.check_places(base, sites, out, state)
    scale, start = folders.lora_scale(base), read_adapter(base)
    opened = None
    if probe_file is not None:
        from trustfed_server.offline_probe import open_probe

        names = [label.strip() for label in labels.split(",") if label.strip()]
        opened = open_probe(base, probe_file, labels=names, model_folder=model, max_length=max_length)

    aggregator = Aggregator(
        rule, probe=opened or "none", faulty=faulty, lora_scale=scale, equal_steps=equal_steps
    )
    if state:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (state / folders.STATE_FILE).exists():
            aggregator.load(state / folders.STATE_FILE)
    newcomers = sites.keys() - aggregator.agents if aggregator.agents else set()
    readers = {name: partial(folders.read_update, folder, base) for name, folder in sites.items()}
    result = aggregator.aggregate(start, readers, counts)
    folders.write_result(out, base, result.state_dict, rule)
    if state:
        aggregator.save(state / folders.STATE_FILE)

    typer.echo(_table(result, newcomers), err=as_json)
    typer.echo(json.dumps({"weights": result.weights}) if as_json else f"Wrote {out}")


def _check_rule(name: str, faulty: int | None, probe: str | None, probe_file: str | None) -> None:
    """Name the missing option before any model is loaded."""
    from trustfed_server.rules.base import Rule

    rule: type[Rule] = load_class(name, RULES, Rule)
    if rule.needs_faulty and faulty is None:
        raise TrustFedError(f"{name} needs the number of attackers to withstand. Add --faulty N.")
    if rule.needs_probe and probe_file is None:
        raise TrustFedError(f"{name} needs a few clean rows. Add --probe FILE.")
    if name == DEFAULT_RULE and probe is None:
        raise TrustFedError(
            f"{name} is far stronger with a few clean rows. Add --probe FILE, or --probe none."
        )


def _row_counts(entries: list[str]) -> dict[str, int]:
    counts = {}
    for entry in entries:
        name, _, count = (part.strip() for part in entry.rpartition("="))
        if not (name and count.isdecimal()) or name in counts:
            raise TrustFedError(f"Cannot use --rows {entry!r}. Write NAME=N once for each site.")
        counts[name] = int(count)
    return counts


def _table(result: Aggregate, newcomers: set[str]) -> str:
    width = max(len(name) for name in ("agent", *result.verdicts))
    lines = [f"{'agent':{width}}  weight  trust"]
    for name, verdict in result.verdicts.items():
        notes = [f"left out: {result.left_out[name]}"] if name in result.left_out else list(verdict.reasons)
        notes += ["no history under this name"] * (name in newcomers)
        lines.append(
            f"{name:{width}}  {verdict.weight:6.3f}  {verdict.trust:5.2f}  {'; '.join(notes)}".rstrip()
        )
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
