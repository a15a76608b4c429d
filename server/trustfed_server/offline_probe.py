"""A probe for an adapter folder, from a file of clean rows. No other offline part loads a model."""

from collections.abc import Sequence
from pathlib import Path

from trustfed_common.data.reader import read_rows
from trustfed_common.data.source import DataSource
from trustfed_common.errors import TrustFedError
from trustfed_common.export import fit_adapter, read_adapter, read_recipe
from trustfed_common.model import TunedModel
from trustfed_common.recipe import Recipe, label_key
from trustfed_server.probe import MIN_PROBE_ROWS, HeldOut, ModelProbe, split_held_out


def open_probe(
    adapter: str | Path,
    data: str | Path,
    *,
    labels: Sequence[str] = (),
    model_folder: Path | None = None,
    max_length: int | None = None,
) -> ModelProbe:
    """A probe for state dicts that have the tensor names of the PEFT folder `adapter`.

    A stock PEFT folder doesn't record its label names. Give them in the head's order, or number the labels in
    `data` from 0. `model_folder` overrides where the base model is read from.
    """
    folder = Path(adapter)
    recipe = _recipe(folder, labels, max_length)
    try:
        rows = read_rows(DataSource(path=str(data)), recipe.model.task, recipe.model.labels).rows
    except TrustFedError as error:
        if "unknown label" in str(error) and not (labels or read_recipe(folder).model.labels):
            raise TrustFedError(
                f"{error}\n{folder} has no label names: give them in order with --labels."
            ) from None
        raise
    try:
        held_out = split_held_out(rows, recipe)
    except TrustFedError:  # Nothing is evaluated here, so the probe may take every row.
        held_out = HeldOut(list(dict.fromkeys(rows)), [])
    if (size := len(held_out.probe)) < MIN_PROBE_ROWS:
        raise TrustFedError(f"{data} has {size} different rows, and a probe needs {MIN_PROBE_ROWS}.")
    model = TunedModel(recipe, folder=model_folder)
    fit_adapter(folder, model.layout)
    return ModelProbe(model, held_out.probe, held_out.census)


def _recipe(folder: Path, labels: Sequence[str], max_length: int | None) -> Recipe:
    recipe = read_recipe(folder)
    if max_length:
        recipe = recipe.model_copy(
            update={"training": recipe.training.model_copy(update={"max_length": max_length})}
        )
    heads = [len(tensor) for name, tensor in read_adapter(folder).items() if "lora_" not in name]
    if recipe.model.task != "classification" or not heads:
        return recipe
    names = tuple(labels) or recipe.model.labels or tuple(map(str, range(min(heads))))
    if not len(names) == len(set(map(label_key, names))) == min(heads):
        raise TrustFedError(
            f"The head in {folder} has {min(heads)} classes. Give that many different labels."
        )
    return recipe.model_copy(update={"model": recipe.model.model_copy(update={"labels": names})})
