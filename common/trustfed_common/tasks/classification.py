"""Text classification. The head is trained and shared along with the LoRA factors."""

import math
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

FIT_SPREAD = 0.045
LESSON_SPREAD = 0.13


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
        return (positions == 0) | (positions == last)

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        logits: Tensor = network(input_ids=batch.tokens, attention_mask=batch.mask).logits
        return logits

    def probe_view(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return logits, targets

    def probe_scores(self, before: Tensor, shift: Tensor, targets: Tensor) -> Tensor:
        """Both are cosines with the one-hot labels, once each class's bias is taken out.

        The lesson looks only at the classes that the shift favours. An honest site with few classes forgets the
        others, but it raises its own most on their own rows.
        """
        truth = _centred(functional.one_hot(targets, before.shape[1]).float())
        fit = functional.cosine_similarity(_centred(before + shift).flatten(), truth.flatten(), dim=0)
        favoured = functional.normalize((shift.mean(0) - shift.mean()).clamp_min(0), p=1, dim=0)
        lesson = favoured @ functional.cosine_similarity(_centred(shift), truth, dim=0)
        # The spreads hold up to four classes. With more, both cosines and their spreads shrink.
        narrowing = math.sqrt(max(1, before.shape[1] / 4))
        return torch.stack([fit / FIT_SPREAD, lesson / LESSON_SPREAD]) * narrowing

    def predict(self, network: nn.Module, text: str, max_new_tokens: int) -> str:
        batch = Batch.of(self.encode([Row(text)]), 0, str(network.device))
        return self.recipe.model.labels[int(self.logits(network, batch).argmax())]


def _centred(values: Tensor) -> Tensor:
    """With the mean of every row and of every column at zero."""
    return values - values.mean(0) - values.mean(1, keepdim=True) + values.mean()
