import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from trustfed_common import attention, kernels, packing
from trustfed_common.batches import packed_passes, padded_passes

LENGTHS = st.lists(st.integers(1, 300), max_size=60)


@pytest.mark.parametrize("transposed", [False, True])
def test_linear_is_pytorchs(transposed):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(7, 20), torch.randn(20, 20), torch.randn(20)
    weight = weight.T if transposed else weight
    torch.testing.assert_close(kernels.linear(inputs, weight, bias), functional.linear(inputs, weight, bias))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(5, 3), (23, 60_000)])
def test_the_loss_taken_in_parts_is_pytorchs_and_so_is_its_gradient(shape, dtype):
    torch.manual_seed(0)
    logits, targets = (4 * torch.randn(shape)).to(dtype).requires_grad_(), torch.randint(shape[1], shape[:1])
    expected = functional.cross_entropy(logits.float(), targets, reduction="sum") / 50
    expected.backward()
    gradient = logits.detach().clone()
    torch.testing.assert_close(kernels.cross_entropy_(gradient, targets, 1 / 50), expected)
    torch.testing.assert_close(gradient, logits.grad)


@pytest.mark.parametrize("size", [1e-4, 1.0, 1e3])
def test_the_fused_norm_is_transformers_own(size):
    torch.manual_seed(0)
    norm = LlamaRMSNorm(24).requires_grad_(False)
    norm.weight.normal_()
    inputs, upstream = (size * torch.randn(2, 5, 24)).requires_grad_(), torch.randn(2, 5, 24)
    expected = norm(inputs)
    kernels.fuse_norms(norm)
    found = norm(inputs)
    assert found.grad_fn.name() != expected.grad_fn.name()
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(each, inputs, upstream)[0] for each in (found, expected)]
    assert (gradients[0] - gradients[1]).norm() < 1e-5 * gradients[1].norm()


@settings(derandomize=True, max_examples=60)
@given(LENGTHS, st.integers(1, 64), st.integers(50, 2000))
def test_passes_hold_each_row_once_and_keep_to_their_limits(lengths, max_rows, max_tokens):
    packed = list(packed_passes(lengths, max_rows, max_tokens))
    padded = list(padded_passes(lengths, max_rows, max_tokens, 40))
    for passes in packed, padded:
        assert sorted(row for members in passes for row in members) == list(range(len(lengths)))
        assert all(0 < len(members) <= max_rows for members in passes)
    assert all(sum(lengths[row] for row in members[:-1]) < max_tokens for members in packed)
    assert all(len(members) == 1 or len(members) * lengths[members[-1]] <= max_tokens for members in padded)


def test_attention_in_bf16_tells_apart_scores_that_bf16_cannot_hold():
    """A large bias in the queries and keys, as in Qwen2.5, puts every score near 2,500."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 48, 16).bfloat16()
    query[..., 0] = key[..., 0] = 100
    one_row = packing.Packing([40], torch.ones(1, 40, dtype=torch.bool))
    found = attention._PackedAttention.apply(query, key, value, one_row, True, 0.25)
    exact = functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), is_causal=True)
    assert (found - exact)[:, :, :40].norm() < 0.02 * exact[:, :, :40].norm()
