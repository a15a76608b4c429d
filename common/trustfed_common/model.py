"""A base model with a LoRA adapter on it, loaded once and used for every round."""

import threading
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from trustfed_common import base_model, blocks, kernels, packing
from trustfed_common.batches import Batch, Example, packed_passes, padded_passes
from trustfed_common.errors import TrustFedError
from trustfed_common.hardware import Hardware
from trustfed_common.lora import FlatAdapter
from trustfed_common.recipe import Recipe, TrainingSpec
from trustfed_common.seeds import derive_seed
from trustfed_common.tasks import make_task

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
CPU_PASS_TOKENS = 1024
GPU_PASS_TOKENS = 8192
_LOADING = threading.Lock()


class TunedModel:
    """Dropout is always off, so the same rows and adapter give the same update.

    `recipe` is the given one with the model's revision and fingerprint filled in. `folder` overrides where the
    base model is read from. Hold `lock` from `load` to the last forward pass if threads share the model.
    """

    def __init__(self, recipe: Recipe, hardware: Hardware | None = None, folder: Path | None = None) -> None:
        transformers.logging.set_verbosity_error()
        kernels.keep_freed_memory()
        self.lock = threading.Lock()
        self.folder, revision = (folder, recipe.model.revision) if folder else base_model.locate(recipe.model)
        transformers.logging.disable_progress_bar()
        self.hardware = (hardware or Hardware()).resolved(suits_bf16=base_model.suits_bf16(self.folder))
        self.tokenizer = base_model.load_tokenizer(self.folder)
        found = base_model.fingerprint(self.folder, self.tokenizer)
        if recipe.fingerprint not in ("", found):
            raise TrustFedError(
                f"The base model in {self.folder} is not the federation's: its weights or vocabulary differ.\n"
                f"Use the files of {recipe.model.name}, revision {recipe.model.revision or 'as on the server'}."
            )
        pinned = recipe.model.model_copy(update={"revision": revision})
        self.task = make_task(
            recipe.model_copy(update={"model": pinned, "fingerprint": found}), self.tokenizer
        )
        with _LOADING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(recipe.training.seed, "adapter"))
            kernels.import_bitsandbytes_offline()
            self.network, new_modules = self._load_network()
            self._longest_packed = blocks.prepare(self.network) if self.hardware.device == "cpu" else 0
            self.peft = get_peft_model(self.network, self._lora_config(new_modules)).eval()
        self.peft.to(self.hardware.device)
        kernels.fuse_norms(self.network)
        self.adapter = FlatAdapter(self.peft, self.hardware.device, DTYPES[self.hardware.precision])
        self.layout = self.adapter.layout
        self.initial = self.adapter.values.to("cpu", copy=True)
        self._pass_cost = self._estimate_pass_cost()
        self._set_modes()

    @property
    def recipe(self) -> Recipe:
        return self.task.recipe

    def follow(self, training: TrainingSpec) -> None:
        """Take up new training settings, which need no new model."""
        self.task.recipe = self.recipe.model_copy(update={"training": training})

    def load(self, adapter: Tensor) -> None:
        self.adapter.load(adapter)

    def forward(self, examples: Sequence[Example]) -> Iterator[tuple[Tensor, Batch]]:
        """fp32 logits [targets, classes] with their batch, one forward pass at a time, in no set order."""
        return ((logits.float(), batch) for logits, batch in self.passes(examples))

    def passes(self, examples: Sequence[Example]) -> Iterator[tuple[Tensor, Batch]]:
        """Like `forward`, with the logits in the model's own precision."""
        short = [example for example in examples if len(example.tokens) <= self._longest_packed]
        long = [example for example in examples if len(example.tokens) > self._longest_packed]
        max_rows = self.hardware.micro_batch or len(examples)
        on_cpu = self.hardware.device == "cpu"
        limits = (CPU_PASS_TOKENS, self._pass_cost) if on_cpu else (GPU_PASS_TOKENS, GPU_PASS_TOKENS)
        for members in packed_passes(_lengths(short), max_rows, CPU_PASS_TOKENS):
            yield self._run([short[member] for member in members], packed=True)
        for members in padded_passes(_lengths(long), max_rows, *limits):
            yield self._run([long[member] for member in members], packed=False)

    def _run(self, examples: Sequence[Example], *, packed: bool) -> tuple[Tensor, Batch]:
        batch = Batch.of(examples, self.network.config.pad_token_id, self.hardware.device)
        if not packed:
            return self.task.logits(self.network, batch), batch
        with packing.Packing(_lengths(examples), self.task.read_tokens(batch)).applied_to(self.network):
            return self.task.logits(self.network, batch), batch

    def _estimate_pass_cost(self) -> int:
        """A pass has a cost that its tokens don't explain: reading each weight, and calling each layer."""
        width = self.network.get_input_embeddings().weight.shape[1]
        return int(32 + 4e6 / width**2)

    def _load_network(self) -> tuple[Any, set[str]]:
        """The Transformers model, and those of its modules that the checkpoint has no weights for."""
        options: dict[str, Any] = {"dtype": DTYPES[self.hardware.precision]}
        if self.hardware.four_bit:
            if find_spec("bitsandbytes") is None:
                raise TrustFedError(
                    "A 4-bit base needs bitsandbytes. Install TrustFed with the `4bit` extra."
                )
            options["device_map"] = self.hardware.device
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=options["dtype"]
            )
        task_options = self.task.config_options()
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            config.update(task_options | {"use_cache": False})
            network, report = self.task.auto_class.from_pretrained(
                self.folder,
                config=config,
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **options,
            )
        except (OSError, ValueError) as error:
            spec = self.recipe.model
            raise TrustFedError(
                f"Cannot load {spec.name} for {spec.task}: {str(error).splitlines()[0]}"
            ) from error
        longest = getattr(config, "max_position_embeddings", None)
        if longest and self.recipe.training.max_length > longest:
            raise TrustFedError(
                f"{self.recipe.model.name} reads at most {longest} tokens. Lower `max_length`."
            )
        new_keys = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        return network, {key.rpartition(".")[0] for key in new_keys}

    def _lora_config(self, new_modules: set[str]) -> LoraConfig:
        """LoRA goes on the projections of the repeated blocks. Modules with no weights yet are trained whole."""
        lora = self.recipe.lora
        projections = {
            name: module
            for name, module in self.network.named_modules()
            if isinstance(module, nn.Linear | Conv1D) and any(part.isdigit() for part in name.split("."))
        }
        known = sorted({name.rpartition(".")[2] for name in projections})
        if unknown := set(lora.targets) - set(known):
            raise TrustFedError(f"The model has no projection {min(unknown)!r}. It has {', '.join(known)}.")
        head = {
            name if name.startswith(self.network.base_model_prefix) else name.split(".")[0]
            for name in new_modules
        }
        return LoraConfig(
            task_type=self.task.peft_type,
            r=lora.rank,
            lora_alpha=lora.alpha,
            target_modules=rf".*\.\d+\.(.*\.)?({'|'.join(lora.targets or known)})",
            modules_to_save=sorted(head) or None,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in projections.values()),
        )

    def _set_modes(self) -> None:
        """Only single modules go into training mode, never their children, which keeps dropout off."""
        if self.hardware.gradient_checkpointing:
            self.network.activation_checkpointing_enable()
        for module in self.network.modules():
            recomputes = self.hardware.gradient_checkpointing and isinstance(
                module, GradientCheckpointingLayer
            )
            # Out of training mode, a 4-bit layer on a CPU repacks its weights into a form with no backward pass.
            module.training = recomputes or hasattr(module, "quant_state")


def _lengths(examples: Sequence[Example]) -> list[int]:
    return [len(example.tokens) for example in examples]
