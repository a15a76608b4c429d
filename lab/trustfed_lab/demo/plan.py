"""What the demo runs: its settings, its federation.toml and each agent's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from trustfed_common.data.reader import read_rows
from trustfed_common.data.source import DataSource
from trustfed_common.errors import TrustFedError
from trustfed_common.files import anchored
from trustfed_common.recipe import Settings, TaskName
from trustfed_common.rows import Row
from trustfed_lab.sample import sample_files
from trustfed_lab.splits import split_rows
from trustfed_server.config import Config
from trustfed_server.rules import DEFAULT_RULE

AGENTS = 7
ATTACKERS = ("agent-5", "agent-6")
ALPHA = 0.5


@dataclass(frozen=True)
class TaskDefaults:
    model: str
    attack: str
    sample_groups: str | None
    training: dict[str, Any]
    eval_rows: int


DEFAULTS = {
    "classification": TaskDefaults(
        "sentence-transformers/all-MiniLM-L6-v2", "label-flip", None, {"rounds": 8, "max_length": 64}, 1000
    ),
    "causal-lm": TaskDefaults(
        "HuggingFaceTB/SmolLM2-135M",
        "swap-responses",
        "category",
        {"rounds": 5, "local_steps": 4, "batch_size": 8, "max_length": 96},
        100,
    ),
}


class DemoOptions(Settings):
    """What is None follows the task. `training` holds keys of federation.toml's [training]."""

    data: DataSource | None = None
    eval: str | None = None
    eval_split: str | None = None
    task: TaskName | None = None
    group_column: str | None = None
    model: str | None = None
    rule: str = DEFAULT_RULE
    attack: str | None = None
    training: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """`shards` holds each agent's rows as a site's own file would. `remarks` are for the user."""

    config: Config
    attack: str
    shards: dict[str, list[dict[str, object]]]
    remarks: Sequence[str]


def make_plan(options: DemoOptions) -> Plan:
    source, held_out = _sources(options)
    table = read_rows(source, options.task)
    defaults = DEFAULTS[table.task]
    model = options.model or defaults.model
    columns = source.model_dump(include={"text_columns", "label_column", "response_column"})
    config = Config.model_validate(
        {
            "model": {"name": anchored(model), "task": table.task, "labels": table.labels},
            "training": defaults.training | options.training,
            "rounds": {"min_agents": AGENTS, "deadline_seconds": 86_400},
            "trust": columns
            | {
                "rule": options.rule,
                "eval_data": anchored(held_out),
                "eval_split": options.eval_split,
                "eval_rows": defaults.eval_rows,
                "faulty": len(ATTACKERS),
            },
            "server": {"listen": "127.0.0.1:0", "metrics": "127.0.0.1:0"},
        }
    )
    shards = split_rows(table.rows, AGENTS, ALPHA, config.training.seed)
    records = {name: [as_record(row, table.labels) for row in rows] for name, rows in shards.items()}
    return Plan(config, options.attack or defaults.attack, records, table.remarks())


def as_record(row: Row, labels: Sequence[str]) -> dict[str, object]:
    """A row in a form that reads back as the same row."""
    if labels:
        return {"text": row.text, "label": labels[row.label]}
    if not row.text and not row.history:
        return {"text": row.response}
    turns = [*row.history, ("user", row.text), ("assistant", row.response)]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def _sources(options: DemoOptions) -> tuple[DataSource, str]:
    if options.data and options.eval:
        return options.data.model_copy(update={"group_column": options.group_column}), options.eval
    if options.data or options.eval:
        raise TrustFedError("Give --data and --eval together: the agents' rows, and the server's.")
    task = options.task or "classification"
    training, held_out = sample_files(task)
    return DataSource(path=str(training), group_column=DEFAULTS[task].sample_groups), str(held_out)
