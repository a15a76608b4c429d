"""PEFT's LoRA layers, rewired so that a step is cheap and an adapter is one vector."""

from functools import partial
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from peft.utils import ModulesToSaveWrapper
from torch import Tensor, nn

from trustfed_common.kernels import linear
from trustfed_common.layout import Layout


class FlatAdapter:
    """Makes every trainable tensor of a PEFT model an fp32 view into `values`, with its gradient in `values.grad`.

    Loading an adapter is then one copy, and clipping and the optimiser each touch one tensor.
    """

    def __init__(self, model: PeftModel, device: str, dtype: torch.dtype) -> None:
        trainable = {
            name.replace(".modules_to_save.default", "").replace(".default", ""): parameter
            for name, parameter in model.named_parameters()
            if parameter.requires_grad
        }
        self.layout = Layout.of(trainable)
        self.values = self.layout.flatten(trainable).to(device)
        self.gradient = self.values.grad = torch.zeros_like(self.values)
        self._working = self.values.to(dtype)
        values, gradients, working = map(self.layout.unflatten, (self.values, self.gradient, self._working))
        for name, parameter in trainable.items():
            parameter.data, parameter.grad = values[name], gradients[name]
        for name, module in model.named_modules():
            if isinstance(module, ModulesToSaveWrapper):
                module.register_forward_pre_hook(lambda _, inputs: tuple(each.float() for each in inputs))
            elif isinstance(module, LoraLayer) and type(module.base_layer) is nn.Linear:
                a, b = (f"{name}.lora_{side}.weight" for side in "AB")
                layer = (module.base_layer, working[a], working[b], gradients[a], gradients[b])
                module.forward = partial(_forward, trainable[a], (*layer, module.scaling["default"]))  # type: ignore[attr-defined]

    def load(self, adapter: Tensor) -> None:
        self.values.copy_(adapter)
        self.refresh()

    def refresh(self) -> None:
        """Round the factors to the precision of the base weights, once for all the passes of a step."""
        self._working.copy_(self.values)


def _forward(trainable: Tensor, layer: tuple[Any, ...], inputs: Tensor) -> Tensor:
    outputs: Tensor = _LoraLinear.apply(inputs, trainable, layer)
    return outputs


class _LoraLinear(torch.autograd.Function):
    """x·Wᵀ + scale·x·Aᵀ·Bᵀ with no copy of x or of the result. Factor gradients are summed in fp32."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, trainable: Tensor, layer: tuple[Any, ...]) -> Tensor:
        base, a, b, _, _, scale = layer
        flat = inputs.reshape(-1, inputs.shape[-1]).to(a.dtype)
        low_rank = linear(flat, a)
        context.save_for_backward(flat, low_rank)
        context.layer = layer
        outputs = linear(flat, base.weight, base.bias).addmm_(low_rank, b.T, alpha=scale)
        return outputs.view(*inputs.shape[:-1], -1)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, None, None]:
        base, a, b, a_gradient, b_gradient, scale = context.layer
        flat, low_rank = context.saved_tensors
        flat_upstream = upstream.reshape(-1, upstream.shape[-1])
        through_b = linear(flat_upstream, b.T)
        a_gradient.add_(through_b.T @ flat, alpha=scale)
        b_gradient.add_((low_rank.T @ flat_upstream).T, alpha=scale)
        if not context.needs_input_grad[0]:
            return None, None, None
        downstream = linear(flat_upstream, base.weight.T).addmm_(through_b, a, alpha=scale)
        return downstream.view(*upstream.shape[:-1], -1), None, None
