"""The options of `trustfed simulate`, as typed, turned into experiments and their data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from trustfed_common.data.source import DataSource
from trustfed_common.errors import TrustFedError, explain_invalid
from trustfed_common.recipe import TaskName
from trustfed_lab.experiment import Experiment, expand
from trustfed_lab.presets import with_preset

_FREE_TEXT = {"trigger", "target"}
_UNSET = {"alpha": "iid", "attack_bound": "none", "attack_rows": "none", "local_epochs": "none"}


@dataclass(frozen=True)
class Request:
    experiments: Sequence[Experiment]
    training: DataSource
    held_out: DataSource
    task: TaskName | None
    labels: Sequence[str]


def parse_request(given: Mapping[str, str]) -> Request:
    """`given` holds only the options that were typed, by their names with underscores."""
    options = with_preset(given["preset"], given) if "preset" in given else given
    experiments = expand(
        {key: _values(key, options[key]) for key in Experiment.model_fields if key in options}
    )
    if "data" not in options:
        raise TrustFedError("Give the rows to train on with --data, and the rows to evaluate on with --eval.")
    if "eval" not in options and "eval_split" not in options:
        raise TrustFedError(
            "Give the rows to evaluate on with --eval, or a split of --data with --eval-split."
        )
    columns = {key: options.get(key) for key in ("label_column", "response_column")}
    shared = {"text_columns": _items(options.get("text_column", "")), **columns}
    training = {"path": options["data"], "split": options.get("split"), "limit": options.get("rows")}
    held_out = {"path": options.get("eval", options["data"]), "split": options.get("eval_split")}
    try:
        return Request(
            experiments,
            DataSource.model_validate(shared | training | {"group_column": options.get("group_column")}),
            DataSource.model_validate(shared | held_out),
            TypeAdapter(TaskName | None).validate_python(options.get("task")),
            _items(options.get("labels", "")),
        )
    except ValidationError as error:
        raise TrustFedError(f"Cannot use the data options. {explain_invalid(error)}.") from error


def _values(key: str, text: str) -> Sequence[str | None]:
    if key in _FREE_TEXT:
        return [text]
    if not (items := _items(text)):
        raise TrustFedError(f"--{key.replace('_', '-')} needs a value.")
    return [None if item.lower() == _UNSET.get(key) else item for item in items]


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
