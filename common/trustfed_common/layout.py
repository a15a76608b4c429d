"""An adapter as one flat fp32 vector, and the map from that vector to PEFT's named tensors."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from trustfed_common.errors import Refusal

Shape = tuple[int, ...]


class Layout:
    """The order, shapes and offsets of an adapter's tensors.

    LoRA layers of one shape sit side by side, all their A factors and then all their B factors, so that a
    group is one batched tensor with no copy. Everything else (the classifier, for one) is the head, and comes
    last. Names are PEFT's, and the order in which they are given doesn't matter.
    """

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        layers: defaultdict[tuple[Shape, Shape], list[tuple[str, str]]] = defaultdict(list)
        for a_name in sorted(shapes):
            b_name = a_name.replace("lora_A", "lora_B")
            if b_name != a_name and b_name in shapes and len(shapes[a_name]) == len(shapes[b_name]) == 2:
                layers[tuple(shapes[a_name]), tuple(shapes[b_name])].append((a_name, b_name))
        self._groups = [(len(layers[group]), *group) for group in sorted(layers)]
        factors = [pair[side] for group in sorted(layers) for side in (0, 1) for pair in layers[group]]
        names = factors + sorted(shapes.keys() - set(factors))
        self.shapes: dict[str, Shape] = {name: tuple(shapes[name]) for name in names}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self.sizes)
        self.head = slice(sum(self.sizes[: len(factors)]), self.size)

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> Layout:
        return cls({name: tensor.shape for name, tensor in tensors.items()})

    def check(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Refuse tensors whose names or shapes are not exactly this layout's."""
        if missing := sorted(self.shapes.keys() - shapes.keys()):
            raise Refusal("names", f"{len(missing)} tensors are missing, first {missing[0]}")
        if extra := sorted(shapes.keys() - self.shapes.keys()):
            raise Refusal("names", f"{len(extra)} tensors are not in the adapter, first {extra[0][:200]!r}")
        for name, shape in self.shapes.items():
            if tuple(shapes[name]) != shape:
                raise Refusal("shape", f"{name} has shape {list(shapes[name][:8])}, not {list(shape)}")

    def empty(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """A vector [size] on the CPU. NumPy's memory comes in huge pages, and glibc reuses it; PyTorch's, neither."""
        return torch.from_numpy(np.empty(self.size * dtype.itemsize, np.uint8)).view(dtype)

    def flatten(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """A new fp32 vector [size] from named tensors."""
        self.check({name: tensor.shape for name, tensor in tensors.items()})
        return torch.cat([tensors[name].detach().reshape(-1).float() for name in self.shapes])

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Named views into a vector [size]."""
        parts = zip(self.shapes.items(), flat.split(self.sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    def factors(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each group of like layers, views A [layers, rank, in] and B [layers, out, rank]."""
        pairs, start = [], 0
        for count, a_shape, b_shape in self._groups:
            middle = start + count * math.prod(a_shape)
            end = middle + count * math.prod(b_shape)
            pairs.append((flat[start:middle].view(count, *a_shape), flat[middle:end].view(count, *b_shape)))
            start = end
        return pairs


def is_finite(flat: Tensor) -> bool:
    """NaN and infinity both show in the extremes, so this needs no mask as large as the vector."""
    return bool(torch.stack(flat.aminmax()).isfinite().all())


def adapter_hash(adapter: Tensor) -> str:
    """The name of an adapter: the SHA-256 of its fp32 values in layout order."""
    return hashlib.sha256(adapter.cpu().numpy().data).hexdigest()
