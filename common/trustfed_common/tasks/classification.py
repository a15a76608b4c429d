"""Text classification. The head is trained and shared along with the LoRA factors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForSequenceClassification

from trustfed_common.batches import Batch, Example
from trustfed_common.errors import TrustFedError
from trustfed_common.rows import Row
from trustfed_common.tasks.base import Task

FIT_SPREAD = 0.022


class Classification(Task):
    auto_class = AutoModelForSequenceClassification
    peft_type = "SEQ_CLS"
    best_by = ("accuracy", 1)

    def config_options(self) -> dict[str, Any]:
        labels = self.recipe.model.labels
        if len(labels) < 2:
            raise TrustFedError(
                "Classification needs at least two labels. List them in `labels` under [model]."
            )
        return super().config_options() | {
            "id2label": dict(enumerate(labels)),
            "label2id": {label: number for number, label in enumerate(labels)},
        }

    def encode(self, rows: Sequence[Row]) -> list[Example]:
        texts = [row.text for row in rows]
        encoded = self.tokenizer(texts, truncation=True, max_length=self.recipe.training.max_length)
        # A tokenizer may drop every character of a text, and a model can't read no tokens.
        pairs = zip(encoded["input_ids"], rows, strict=True)
        return [Example(tokens or [self.tokenizer.pad_token_id], (row.label,)) for tokens, row in pairs]

    def read_tokens(self, batch: Batch) -> Tensor:
        """An encoder's head reads the first token, and a decoder's the last that is not the pad token."""
        positions = torch.arange(batch.tokens.shape[1], device=batch.tokens.device)
        last = (positions * (batch.tokens != self.tokenizer.pad_token_id)).amax(1, keepdim=True)
        return (positions == 0).logical_or(positions == last)

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        logits: Tensor = network(input_ids=batch.tokens, attention_mask=batch.mask).logits
        return logits

    def probe_view(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return logits, targets

    def probe_scores(self, before: Tensor, shift: Tensor, targets: Tensor, decoy_falls: Tensor) -> Tensor:
        """Fit is what half of the shift adds to the cosine with the one-hot labels, with class biases taken out.

        Skew is the size of the shift's bias over that of the rest. A site with few classes sends mostly bias.
        """
        truth = _centred(functional.one_hot(targets, before.shape[1]).float())
        old, new = (
            functional.cosine_similarity(_centred(logits).flatten(), truth.flatten(), dim=0)
            for logits in (before, before + shift / 2)
        )
        rest = _centred(shift)
        skew = (shift - shift.mean(1, keepdim=True) - rest).norm() / rest.norm().clamp_min(1e-12)
        # The spread holds up to four classes. With more, both the cosine and its spread shrink.
        narrowing = max(1, before.shape[1] / 4) ** (1 / 3)
        # An untrained model can't tell rows apart, so any site raises its labels on all of them.
        aim = old.clamp_min(0).square() * _aim(shift, targets)
        return torch.stack([(new - old) * narrowing / FIT_SPREAD, skew, aim])

    def predict(self, network: nn.Module, text: str, max_new_tokens: int) -> str:
        batch = Batch.of(self.encode([Row(text)]), 0, str(network.device))
        return self.recipe.model.labels[int(self.logits(network, batch).argmax())]


def _aim(shift: Tensor, targets: Tensor) -> Tensor:
    """What the labels gain on their own rows, as a share of the most that they gain on any label's rows.

    A site that lacks a label and one that relabels it both raise another label on its rows. Only the first also
    raises that other label where it belongs.
    """
    labels = shift.shape[1]
    sums = shift.new_zeros(labels, labels).index_add_(0, targets, shift - shift.mean(1, keepdim=True))
    gains = sums / targets.bincount(minlength=labels).clamp_min(1)[:, None]
    most = gains.amax(0).clamp_min(0)
    return most.dot(gains.diagonal()) / most.dot(most).clamp_min(1e-12)


def _centred(values: Tensor) -> Tensor:
    """With the mean of every row and of every column at zero."""
    return values - values.mean(0) - values.mean(1, keepdim=True) + values.mean()
