"""Running a model's blocks on a CPU with no padding.

The model gets the usual padded batch, and does its own embedding and pooling. Its first block lays the rows end to
end and its last pads them again. Between the two, only attention needs to know where a row ends. The last
feed-forward network computes only the tokens that the head reads.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask
from transformers.modeling_layers import GradientCheckpointingLayer

from trustfed_common import attention
from trustfed_common.packing import Packing

MODEL_TYPES = ("bert", "distilbert", "gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "roberta")
"""In these, tokens meet only in plain attention."""

LONGEST_ROW = 512
"""Packed attention keeps length² values for the backward pass, so a longer row goes through the fused kernel."""


def prepare(network: PreTrainedModel) -> int:
    """Choose a network's attention on a CPU. Return the longest row that it can pack, which may be 0."""
    config = network.config
    if config._attn_implementation != "sdpa":
        return 0
    AttentionInterface.register("cpu_sdpa", attention.attend)
    AttentionMaskInterface.register("cpu_sdpa", sdpa_mask)
    network.set_attn_implementation("cpu_sdpa")
    if config.model_type not in MODEL_TYPES:
        return 0
    blocks = [module for module in network.modules() if isinstance(module, GradientCheckpointingLayer)]
    blocks[0].register_forward_pre_hook(_pack, with_kwargs=True)
    blocks[-1].register_forward_hook(_pad, with_kwargs=True)
    _skip_unread_tokens(blocks[-1])
    for block in blocks:
        block.register_forward_pre_hook(_place, with_kwargs=True)
    for module in network.modules():
        if forward := attention.FORWARDS.get(type(module).__name__):
            module.forward = partial(forward, module)
    return min(LONGEST_ROW, getattr(config, "sliding_window", None) or LONGEST_ROW)


def _pack(_: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if packing := options.get("packing"):
        return (inputs[0][packing.rows, packing.positions][None], *inputs[1:]), options
    return None


def _place(_: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Give each packed token the rotary angles of its position in its row."""
    if (packing := options.get("packing")) and (angles := options.get("position_embeddings")):
        placed = tuple(each[0].index_select(0, packing.positions)[None] for each in angles)
        return inputs, options | {"position_embeddings": placed}
    return None


def _pad(_: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any], outputs: Tensor) -> Any:
    if packing := options.get("packing"):
        return outputs[0].index_select(0, packing.tokens.flatten()).unflatten(0, packing.tokens.shape)
    return None


def _skip_unread_tokens(block: Any) -> None:
    """No attention follows the last feed-forward network, so its result for any other token goes nowhere."""
    packing: Packing | None = None

    def note(_: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
        nonlocal packing
        packing = options.get("packing")

    def narrowed(forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        if packing is None:
            return forward(states)
        return torch.zeros_like(states).index_copy(
            1, packing.read, forward(states.index_select(1, packing.read))
        )

    block.register_forward_pre_hook(note, with_kwargs=True)
    if hasattr(block, "feed_forward_chunk"):
        block.feed_forward_chunk = partial(narrowed, block.feed_forward_chunk)
    else:
        network = block.mlp if hasattr(block, "mlp") else block.ffn
        network.forward = partial(narrowed, network.forward)
