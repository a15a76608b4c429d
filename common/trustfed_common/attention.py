"""Attention on a CPU, within the rows of a packed pass."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from trustfed_common.packing import Packing


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    packing: Packing | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if packing:
        attended = _PackedAttention.apply(query, key, value, packing, module.is_causal, options["scaling"])
        return attended.transpose(1, 2), None
    # The fused kernel's backward pass is several times slower in bf16 than in fp32.
    attended, _ = sdpa_attention_forward(module, query.float(), key.float(), value.float(), mask, **options)
    return attended.to(query.dtype), None


def _llama_forward(module: Any, hidden_states: Tensor, **options: Any) -> Any:
    """The module's own steps, with a rotation that takes three operations each way and not fourteen in all."""
    if not (packing := options.get("packing")):
        return type(module).forward(module, hidden_states, **options)
    query, key, value = (
        projection(hidden_states).unflatten(2, (-1, module.head_dim)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    cosines, sines = _angles(options)
    query, key = (_Rotation.apply(each, cosines, sines) for each in (query, key))
    attended, _ = attend(module, query, key, value, None, packing=packing, scaling=module.scaling)
    return module.o_proj(attended.flatten(2)), None


def _neox_forward(module: Any, hidden_states: Tensor, **options: Any) -> Any:
    """The module's own steps. It turns only a part of each query and key, so that is done where they lie."""
    if not (packing := options.get("packing")):
        return type(module).forward(module, hidden_states, **options)
    joined = module.query_key_value(hidden_states).unflatten(2, (-1, 3, module.head_size))
    query, key, value = _PartRotation.apply(joined, *_angles(options))
    attended, _ = attend(module, query, key, value, None, packing=packing, scaling=module.scaling)
    return module.dense(attended.flatten(2)), None


FORWARDS = {
    "LlamaAttention": _llama_forward,
    "MistralAttention": _llama_forward,
    "Qwen2Attention": _llama_forward,
    "GPTNeoXAttention": _neox_forward,
}
"""Faster forms of attention modules' `forward`, by the name of their class."""


def _angles(options: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The cosines and sines [1, tokens, width], with the first half of the sines negated."""
    cosines, sines = options["position_embeddings"]
    first, second = sines.chunk(2, -1)
    return cosines, torch.cat([-first, second], -1)


class _PartRotation(torch.autograd.Function):
    """[1, tokens, heads, 3, width] to queries, keys and values [1, heads, tokens, width]."""

    @staticmethod
    def forward(context: Any, joined: Tensor, cosines: Tensor, sines: Tensor) -> tuple[Tensor, ...]:
        context.angles = cosines, sines
        apart = joined[0].permute(2, 0, 1, 3).contiguous().transpose(1, 2)
        part = apart[:2, :, :, : cosines.shape[2]]
        part.copy_(_turn(part, cosines, sines, 1))
        return torch.split(apart, 1)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        cosines, sines = context.angles
        joined = torch.stack([each.transpose(1, 2) for each in upstream], 3)
        part = joined[0, :, :, :2, : cosines.shape[2]].permute(2, 1, 0, 3)
        part.copy_(_turn(part, cosines, sines, -1))
        return joined, None, None


class _Rotation(torch.autograd.Function):
    """Rotary position embedding, with the first half of `sines` negated. Its gradient is the opposite turn."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        context.angles = cosines, sines
        return _turn(vectors, cosines, sines, 1)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        cosines, sines = context.angles
        return _turn(upstream, cosines, sines, -1), None, None


def _turn(vectors: Tensor, cosines: Tensor, sines: Tensor, direction: int) -> Tensor:
    swapped = vectors.transpose(1, 2).roll(vectors.shape[3] // 2, 3).transpose(1, 2)
    return (vectors * cosines).addcmul_(swapped, sines, value=direction)


def _scores(query: Tensor, key: Tensor, mask: Tensor, scale: float) -> Tensor:
    """scale·Q·Kᵀ + mask, up to a constant in each row.

    Some models' scores are too large for bf16. A second product, which takes off each row's largest score before
    it rounds, keeps the digits that matter, and two products in bf16 are faster than one in fp32.
    """
    scores = torch.baddbmm(mask, query, key.mT, alpha=scale)
    if scores.dtype == torch.float32:
        return scores
    return torch.sub(mask, scores.amax(2, keepdim=True), out=scores).baddbmm_(query, key.mT, alpha=scale)


class _PackedAttention(torch.autograd.Function):
    """softmax(scale·Q·Kᵀ)·V within each row."""

    @staticmethod
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, packing: Packing, causal: bool, scale: float
    ) -> Tensor:
        heads, shared = query.shape[1], key.shape[1]
        queries, keys, values = (packing.spread(each, shared) for each in (query, key, value))
        groups = zip(queries, keys, packing.masks(causal, heads, shared, query.dtype), strict=True)
        shares = [_scores(*group, scale).softmax(2) for group in groups]
        context.save_for_backward(*queries, *keys, *values, *shares)
        context.call = packing, heads, shared, scale
        return packing.collect(list(zip(shares, values, strict=True)), heads)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        packing, heads, shared, scale = context.call
        saved, count = context.saved_tensors, len(packing.groups)
        to_query, to_key, to_value = [], [], []
        for at, attended in enumerate(packing.spread(upstream, shared)):
            query, key, value, shares = saved[at::count]
            weighed = torch.baddbmm(shares, attended, value.mT, beta=0, alpha=scale)
            scores = torch._softmax_backward_data(weighed, shares, 2, shares.dtype)
            to_query.append((scores, key))
            to_key.append((scores.mT, query))
            to_value.append((shares.mT, attended))
        gradients = map(packing.collect, (to_query, to_key, to_value), (heads, shared, shared), strict=True)
        return *gradients, None, None, None
