"""Adapter folders that stock PEFT loads, and merged folders that stock Transformers loads."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import Tensor

from trustfed_common.errors import Refusal, TrustFedError, explain_invalid
from trustfed_common.files import write_atomically
from trustfed_common.hardware import Hardware
from trustfed_common.layout import Layout
from trustfed_common.recipe import LoraSpec, ModelSpec, Recipe

if TYPE_CHECKING:
    from trustfed_common.model import TunedModel

WEIGHTS = "adapter_model.safetensors"
PEFT_CONFIG = "adapter_config.json"
RECIPE = "trustfed.json"
FORMAT_VERSION = 1
PEFT_TASKS = {"SEQ_CLS": "classification", "CAUSAL_LM": "causal-lm"}
# Each of these changes what the same tensors mean.
UNSUPPORTED = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern")


def write_weights(folder: Path, layout: Layout, adapter: Tensor) -> None:
    write_atomically(folder / WEIGHTS, safetensors.torch.save(layout.unflatten(adapter), {"format": "pt"}))


def write_adapter(folder: Path, model: TunedModel, adapter: Tensor, facts: Mapping[str, object] = {}) -> None:
    """Write a PEFT folder. `facts`, such as the round and its measures, go into the model card."""
    _write_companions(folder, model, facts)
    peft_config = copy.deepcopy(model.peft.peft_config["default"])
    peft_config.base_model_name_or_path = model.recipe.model.name
    peft_config.revision = model.recipe.model.revision
    peft_config.inference_mode = True
    peft_config.save_pretrained(str(folder))
    config = copy.deepcopy(model.network.config)
    config.update({"use_cache": True, "dtype": "float32", "architectures": [type(model.network).__name__]})
    vars(config).pop("quantization_config", None)
    config.save_pretrained(folder)
    write_weights(folder, model.layout, adapter)


def write_merged(folder: Path, model: TunedModel, adapter: Tensor, facts: Mapping[str, object] = {}) -> None:
    """Write a whole model with the adapter added to its weights. This uses `model` up."""
    _write_companions(folder, model, facts)
    model.load(adapter)
    merged: Any = model.peft.merge_and_unload()
    merged.config.use_cache = True
    merged.save_pretrained(
        folder, state_dict={name: each.clone() for name, each in merged.state_dict().items()}
    )


def read_recipe(folder: Path) -> Recipe:
    """The recipe of an export, or what a stock PEFT folder says of its own."""
    try:
        if (folder / RECIPE).exists():
            saved = json.loads((folder / RECIPE).read_bytes())
            if saved["format"] > FORMAT_VERSION:
                raise TrustFedError(f"{folder} was written by a newer TrustFed. Upgrade to read it.")
            return Recipe.model_validate(saved["recipe"])
        peft = json.loads((folder / PEFT_CONFIG).read_bytes())
        if used := [key for key in UNSUPPORTED if peft.get(key)]:
            raise TrustFedError(f"{folder} uses {used[0]}. Only plain LoRA adapters can be run.")
        config = (
            json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").exists() else {}
        )
        labels = sorted(config.get("id2label", {}).items(), key=lambda entry: int(entry[0]))
        targets = peft["target_modules"]
        model = {
            "name": peft["base_model_name_or_path"],
            "revision": peft.get("revision"),
            "task": PEFT_TASKS.get(peft["task_type"], peft["task_type"]),
            "labels": [label for _, label in labels],
        }
        names = [] if isinstance(targets, str) else sorted({each.rpartition(".")[2] for each in targets})
        lora = LoraSpec(rank=peft["r"], alpha=peft["lora_alpha"], targets=tuple(names))
        return Recipe(model=ModelSpec.model_validate(model), lora=lora)
    except FileNotFoundError as error:
        raise TrustFedError(f"{folder} is not an adapter folder: it has no {PEFT_CONFIG}.") from error
    except ValidationError as error:
        raise TrustFedError(f"Cannot use the adapter in {folder}: {explain_invalid(error)}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise TrustFedError(f"The configuration in {folder} is damaged: {error!r}") from error


def read_adapter(folder: Path) -> dict[str, Tensor]:
    """The tensors of a PEFT folder, by name."""
    try:
        return safetensors.torch.load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise TrustFedError(f"Cannot read {folder / WEIGHTS}: {error}") from error


def fit_adapter(folder: Path, layout: Layout) -> Tensor:
    """The adapter in a PEFT folder as one vector, if it has exactly the tensors of `layout`."""
    try:
        return layout.flatten(read_adapter(folder))
    except Refusal as refusal:
        raise TrustFedError(f"The adapter in {folder} doesn't fit this model: {refusal}.") from refusal


def open_adapter(
    folder: Path, hardware: Hardware, model_folder: Path | None = None
) -> tuple[TunedModel, Tensor]:
    """An adapter folder's base model, and its adapter."""
    from trustfed_common.model import TunedModel

    if not (folder / WEIGHTS).exists():
        raise TrustFedError(
            f"{folder} has no {WEIGHTS}. Give a folder from `trustfed export` without --merge."
        )
    model = TunedModel(read_recipe(folder), hardware, model_folder)
    return model, fit_adapter(folder, model.layout)


def _write_companions(folder: Path, model: TunedModel, facts: Mapping[str, object]) -> None:
    recipe = model.recipe
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.save_pretrained(folder)
    (folder / RECIPE).write_text(
        json.dumps({"format": FORMAT_VERSION, "recipe": recipe.model_dump()}, indent=2)
    )
    entries = {
        "Base model": recipe.model.name,
        "Base revision": recipe.model.revision or "a local folder",
        "Base fingerprint": recipe.fingerprint,
        "Task": recipe.model.task,
        "LoRA rank and alpha": f"{recipe.lora.rank}, {recipe.lora.alpha}",
        "Longest input in training": f"{recipe.training.max_length} tokens",
        **facts,
    }
    (folder / "README.md").write_text(
        f"---\nbase_model: {json.dumps(recipe.model.name)}\ntags: [lora, federated-learning, trustfed]\n---\n\n"
        "# A model tuned with TrustFed\n\nThe base model's licence applies.\n\n"
        + "".join(f"- {key}: `{value}`\n" for key, value in entries.items()),
        encoding="utf-8",
    )
