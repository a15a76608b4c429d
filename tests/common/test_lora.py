"""The fast paths (flat LoRA, packing, fused norms and loss) against stock Transformers and PEFT."""

import pytest
import torch
from peft import PeftModel
from torch.nn import functional

from tests.support import models
from trustfed_common import blocks, packing
from trustfed_common.export import write_adapter
from trustfed_common.hardware import Hardware
from trustfed_common.model import TunedModel
from trustfed_common.rows import Row
from trustfed_common.training import train

LLAMA = models.ARCHITECTURES["llama"]
MORE_ARCHITECTURES = {
    "qwen3": LLAMA | {"head_dim": 16},
    "mistral": LLAMA | {"sliding_window": 20},
    "roberta": models.ARCHITECTURES["bert"],
    "gemma2": LLAMA | {"head_dim": 8, "attn_logit_softcapping": None},
}
CASES = [(name, "classification") for name in blocks.MODEL_TYPES]
CASES += [(name, "causal-lm") for name in ("qwen2", "gpt_neox", "gpt2", "mistral", "gemma2")]
# Lengths from 3 to about 100 tokens, so that rows attend in several groups.
ROWS = [
    Row(" ".join([row.text] * repeats), row.label, f"{row.response} {row.text}")
    for row, repeats in zip(models.toy_rows(12), [1, 9, 1, 1, 14, 3, 1, 2, 12, 1, 5, 1], strict=True)
]


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """Makes a model, and a random adapter for it."""
    monkeypatch.setattr(models, "ARCHITECTURES", models.ARCHITECTURES | MORE_ARCHITECTURES)

    def make(architecture, task, **hardware):
        folder = models.write_tiny_model(tmp_path / "base", architecture)
        recipe = models.tiny_recipe(folder, task, max_length=100)
        model = TunedModel(recipe, Hardware(**{"device": "cpu", "precision": "fp32"} | hardware))
        return model, model.initial + 0.05 * torch.randn(model.layout.size)

    return make


def ours(model, adapter):
    """Each row's logits, the loss and its gradient."""
    seen, logits = [], {}
    losses = train(model, adapter, [ROWS], on_gradient=lambda gradient: seen.append(gradient.clone())).losses
    model.load(adapter)
    examples = model.task.encode(ROWS)
    with torch.no_grad():
        for found, batch in model.forward(examples):
            parts = found.split([len(example.targets) for example in batch.examples])
            logits |= dict(zip(map(id, batch.examples), parts, strict=True))
    return torch.cat([logits[id(example)] for example in examples]), losses[0], seen[0]


def stock(model, adapter, folder):
    """The same from the export in fp32, one unpadded row at a time."""
    write_adapter(folder, model, adapter)
    base = model.task.auto_class.from_pretrained(
        model.folder, attn_implementation="eager", **model.task.config_options()
    )
    peft = PeftModel.from_pretrained(base, folder, is_trainable=True).eval()
    examples, parts = model.task.encode(ROWS), []
    for example in examples:
        found = peft(input_ids=torch.tensor([example.tokens])).logits
        parts.append(found if found.ndim == 2 else found[0, -len(example.targets) - 1 : -1])
    logits = torch.cat(parts)
    loss = functional.cross_entropy(logits, torch.tensor([at for each in examples for at in each.targets]))
    loss.backward()
    gradients = {
        name.replace(".modules_to_save.default", "").replace(".default", ""): parameter.grad
        for name, parameter in peft.named_parameters()
        if parameter.requires_grad
    }
    return logits.detach(), loss.item(), model.layout.flatten(gradients)


@pytest.mark.parametrize(("architecture", "task"), CASES)
def test_logits_loss_and_gradient_are_stock_pefts(architecture, task, tuned, tmp_path):
    model, adapter = tuned(architecture, task)
    expected = stock(model, adapter, tmp_path / "export")
    torch.testing.assert_close(ours(model, adapter), expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(("architecture", "task"), [("qwen2", "causal-lm"), ("bert", "classification")])
def test_bf16_differs_from_stock_fp32_only_by_rounding(architecture, task, tuned, tmp_path):
    model, adapter = tuned(architecture, task, precision="bf16")
    logits, _, gradient = ours(model, adapter)
    stock_logits, _, stock_gradient = stock(model, adapter, tmp_path / "export")
    assert (logits - stock_logits).norm() < 0.03 * stock_logits.norm()
    assert (gradient - stock_gradient).norm() < 0.05 * stock_gradient.norm()


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_many_passes_packed_or_not_with_checkpointing_give_the_same(
    architecture, tuned, tmp_path, monkeypatch
):
    monkeypatch.setattr("trustfed_common.model.CPU_PASS_TOKENS", 64)
    monkeypatch.setattr(blocks, "LONGEST_ROW", 40)
    model, adapter = tuned(architecture, "classification", gradient_checkpointing=True)
    expected = stock(model, adapter, tmp_path / "export")
    torch.testing.assert_close(ours(model, adapter), expected, atol=2e-5, rtol=1e-3)


def test_the_blocks_compute_no_padding_and_the_last_only_what_the_head_reads(tuned):
    model, adapter = tuned("llama", "classification")
    computed = []
    for block in model.network.base_model.layers:
        block.mlp.up_proj.register_forward_pre_hook(lambda _, inputs: computed.append(inputs[0].shape[1]))
    train(model, adapter, [ROWS])
    tokens = sum(len(example.tokens) for example in model.task.encode(ROWS))
    assert tokens < computed[0] <= tokens + packing.SHAPE_STEP
    assert computed[1] < 2 * len(ROWS) + packing.SHAPE_STEP


def test_a_row_that_ends_in_the_pad_token_is_read_where_stock_reads_it(tuned, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "ROWS", [Row("red0 red1 <eos>", 0), Row("<eos> <eos>", 1), *ROWS])
    model, adapter = tuned("llama", "classification")
    expected = stock(model, adapter, tmp_path / "export")
    torch.testing.assert_close(ours(model, adapter), expected, atol=2e-5, rtol=1e-3)
