"""Local training by TrustFed and by the Transformers Trainer: the same adapter, batches and optimiser."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from torch.nn import functional

from trustfed_common.data.reader import Table, read_rows
from trustfed_common.data.source import DataSource
from trustfed_common.export import read_recipe, write_adapter
from trustfed_common.model import TunedModel
from trustfed_common.recipe import ModelSpec, Recipe, TrainingSpec
from trustfed_common.training import draw, train
from trustfed_lab.bench.children import peak_gigabytes
from trustfed_server.probe import ModelProbe, split_held_out

SEED = 100
WARM_STEPS = 1
IGNORED = -100


@dataclass(frozen=True)
class _Form:
    """How the Trainer is told of a task."""

    auto_class: Any
    collator: Callable[..., Any]
    labels: Callable[[list[int], list[int]], object]


FORMS = {
    "classification": _Form(
        transformers.AutoModelForSequenceClassification,
        transformers.DataCollatorWithPadding,
        lambda _, targets: targets[0],
    ),
    "causal-lm": _Form(
        transformers.AutoModelForCausalLM,
        transformers.DataCollatorForSeq2Seq,
        lambda tokens, targets: [IGNORED] * (len(tokens) - len(targets)) + targets,
    ),
}


class _Steps(transformers.TrainerCallback):
    """Each step's loss, and when it ended."""

    def __init__(self) -> None:
        self._losses: list[float] = []
        self._ends: list[float] = []

    def note(self, loss: float) -> None:
        self._losses.append(loss)
        self._ends.append(time.perf_counter())

    def on_log(self, *_: Any, **event: Any) -> None:
        if "loss" in event["logs"]:
            self.note(event["logs"]["loss"])

    def report(self) -> dict[str, Any]:
        seconds = (self._ends[-1] - self._ends[WARM_STEPS - 1]) / (len(self._ends) - WARM_STEPS)
        memory = torch.cuda.max_memory_reserved() / 1e9 if torch.cuda.is_available() else peak_gigabytes()
        return {"seconds": seconds, "losses": self._losses, "gigabytes": memory}


def ours(name: str, data: str, steps: int, folder: str) -> dict[str, Any]:
    """Tokenising is timed too. The starting adapter and the tokens are left in `folder` for `trainer`."""
    model, table = _load(name, data, WARM_STEPS + steps)
    batches, timer = draw(model.recipe.training, "bench", table.rows, 0), _Steps()
    write_adapter(Path(folder), model, model.initial)
    examples = [(each.tokens, each.targets) for batch in batches for each in model.task.encode(batch)]
    (Path(folder) / "examples.json").write_text(json.dumps([str(model.folder), examples]))
    train(model, model.initial, batches, on_step=timer.note)
    return timer.report() | {"hardware": [model.hardware.device, model.hardware.precision]}


def trainer(folder: str, precision: str, attention: str, micro_batches: int) -> dict[str, Any]:
    """`precision` is fp32, mixed, or bf16 for the weights too.

    Several `micro_batches` cut each batch by length with the `batch_rebalance` sampler, to save padding.
    """
    recipe, bf16_weights = read_recipe(Path(folder)), precision == "bf16"
    torch.backends.cuda.enable_cudnn_sdp(False)
    base_folder, examples = json.loads((Path(folder) / "examples.json").read_bytes())
    form, training, timer = FORMS[recipe.model.task], recipe.training, _Steps()
    base = form.auto_class.from_pretrained(
        base_folder,
        config=transformers.AutoConfig.from_pretrained(folder),
        dtype=torch.bfloat16 if bf16_weights else torch.float32,
        attn_implementation=attention,
    )
    model = PeftModel.from_pretrained(base, folder, is_trainable=True)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    arguments = transformers.TrainingArguments(
        str(Path(folder) / "trainer"),
        bf16=precision != "fp32",
        use_cpu=not torch.cuda.is_available(),
        per_device_train_batch_size=training.batch_size // micro_batches,
        gradient_accumulation_steps=micro_batches,
        train_sampling_strategy="batch_rebalance" if micro_batches > 1 else "sequential",
        num_train_epochs=1,
        optim="adamw_torch_fused",
        learning_rate=training.learning_rate,
        lr_scheduler_type="constant",
        max_grad_norm=training.max_grad_norm,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    runner = _InOrder(
        model,
        arguments,
        form.collator(transformers.AutoTokenizer.from_pretrained(folder), pad_to_multiple_of=4),
        [{"input_ids": tokens, "labels": form.labels(tokens, targets)} for tokens, targets in examples],
        compute_loss_func=_mean_over_batch if recipe.model.labels else None,
        callbacks=[timer],
    )
    with disable_input_dtype_casting(model) if bf16_weights else nullcontext():
        runner.train()
    return timer.report()


def probe(name: str, data: str) -> dict[str, Any]:
    """What the probe costs for one update. The first call also reads the base, which a round does once."""
    model, table = _load(name, data, 1)
    rows = split_held_out(table.rows, model.recipe).probe
    scorer, seconds = ModelProbe(model, rows, {}), []
    for _ in range(2):
        started = time.perf_counter()
        scorer.respond(model.initial, 0.01 * model.initial)
        seconds.append(time.perf_counter() - started)
    return {"seconds": seconds[-1], "rows": len(rows)}


class _InOrder(transformers.Trainer):
    """The rows are shuffled already."""

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        sampler: Any = super()._get_train_sampler(train_dataset)
        sampler.shuffle = False
        return sampler


def _mean_over_batch(outputs: Any, labels: Tensor, num_items_in_batch: Tensor) -> Tensor:
    """A classifier's own loss is a mean over the micro-batch, and micro-batches differ in size."""
    return functional.cross_entropy(outputs.logits.float(), labels, reduction="sum") / num_items_in_batch


def _load(name: str, data: str, steps: int) -> tuple[TunedModel, Table]:
    table = read_rows(DataSource(path=data))
    model = ModelSpec(name=name, task=table.task, labels=table.labels)
    return TunedModel(Recipe(model=model, training=TrainingSpec(local_steps=steps, seed=SEED))), table
