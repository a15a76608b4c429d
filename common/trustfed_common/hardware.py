"""A site's own choices about how to compute. None of them changes the recipe's effective batch."""

from typing import Annotated, Literal

from pydantic import Field

from trustfed_common.errors import TrustFedError
from trustfed_common.recipe import Settings


class Hardware(Settings):
    """`micro_batch` caps the rows in one forward pass. By default their tokens are capped instead."""

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    micro_batch: Annotated[int, Field(ge=1)] | None = None
    gradient_checkpointing: bool = False
    four_bit: bool = False

    def resolved(self, *, suits_bf16: bool = True) -> Hardware:
        """Replace `auto` with the best device present, and with bf16 where it is fast and suits the model."""
        import torch

        accelerator = torch.accelerator.current_accelerator(check_available=True)
        present = dict.fromkeys([accelerator.type if accelerator else "cpu", "cpu"])
        device = next(iter(present)) if self.device == "auto" else self.device
        kind = device.partition(":")[0]
        if kind not in present:
            raise TrustFedError(
                f"There is no device {device!r} here. Choose from auto, {', '.join(present)}."
            )
        if kind == "cuda":
            fast_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            fast_bf16 = kind == "cpu" and torch.cpu._is_avx512_bf16_supported()
        precision = self.precision
        if precision == "auto":
            precision = "bf16" if fast_bf16 and suits_bf16 else "fp32"
        return self.model_copy(update={"device": device, "precision": precision})
