"""What a task owns: how rows become tokens, which logits are scored, and what a prediction is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from trustfed_common.batches import Batch, Example
from trustfed_common.recipe import Recipe
from trustfed_common.rows import Row


class Task(ABC):
    """In every task the loss is the mean cross-entropy of `logits` against the batch's targets."""

    auto_class: ClassVar[Any]
    peft_type: ClassVar[str]
    best_by: ClassVar[tuple[str, int]]
    """The measure that picks the best round, and its sign: 1 if more is better."""

    def __init__(self, recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> None:
        self.recipe = recipe
        self.tokenizer = tokenizer

    def config_options(self) -> dict[str, Any]:
        """What the task sets in the model's Transformers config."""
        return {"pad_token_id": self.tokenizer.pad_token_id}

    @abstractmethod
    def encode(self, rows: Sequence[Row]) -> list[Example]:
        """Tokenise rows within `max_length`. Each keeps at least one target."""

    @abstractmethod
    def read_tokens(self, batch: Batch) -> Tensor:
        """[rows, length]: true at least for the tokens whose final states become logits."""

    @abstractmethod
    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        """[targets, classes], in the order of `batch.targets`."""

    @abstractmethod
    def probe_view(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """One forward pass as logits [targets, few classes] and targets, with the same cross-entropy."""

    def decoys(self, probe: Sequence[Example]) -> list[list[Example]]:
        """Sets of spoiled copies of the probe's rows, which honest training should not favour over the rows."""
        return []

    @abstractmethod
    def probe_scores(self, before: Tensor, shift: Tensor, targets: Tensor, decoy_falls: Tensor) -> Tensor:
        """[3]: how much better the shifted logits fit the probe, how skewed the site's data seems, and its aim.

        `decoy_falls` is the fall in loss on each set of `decoys`. Fit is in units of its usual spread among honest
        agents. Aim is high if a trained model's labels rise on their own rows. With no labels, skew and aim are 0.
        """

    @abstractmethod
    def predict(self, network: nn.Module, text: str, max_new_tokens: int) -> str:
        """The label of a text, or the response to a prompt."""
