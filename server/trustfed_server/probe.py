"""The server's own rows: a small probe for the rule, and a disjoint set for evaluation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trustfed_common.batches import Example
from trustfed_common.errors import TrustFedError
from trustfed_common.model import TunedModel
from trustfed_common.recipe import Recipe
from trustfed_common.rows import Row
from trustfed_common.seeds import derive_seed
from trustfed_common.training import draw, train

MIN_PROBE_ROWS = 64
PROBE_ROWS_PER_LABEL = 4
MAX_HELD_OUT_ROWS = 20_000
MAX_CENSUS_ROWS = 512
CENSUS_SHARE = 0.2
PROBE_STEP = 0.25
"""An update is tried at about the size that it has in an aggregate, where its effect is nearly linear."""


@dataclass(frozen=True)
class HeldOut:
    """`evaluation` is shuffled, so its first rows are a fair sample. `census` counts the labels of other rows."""

    probe: Sequence[Row]
    evaluation: Sequence[Row]
    census: Mapping[int, int] = field(default_factory=dict)

    def probe_for(self, model: TunedModel) -> ModelProbe | None:
        return ModelProbe(model, self.probe, self.census) if self.probe else None


def split_held_out(rows: Sequence[Row], recipe: Recipe, *, with_probe: bool = True) -> HeldOut:
    """Take a probe that is stratified by label. No text of the probe is left in the evaluation rows."""
    order = np.random.default_rng(derive_seed(recipe.training.seed, "held-out")).permutation(len(rows))
    shuffled = [rows[at] for at in order[:MAX_HELD_OUT_ROWS].tolist()]
    if not with_probe:
        return HeldOut([], shuffled)
    size = max(MIN_PROBE_ROWS, PROBE_ROWS_PER_LABEL * len(recipe.model.labels))
    seen: Counter[int] = Counter()
    turns = {}
    for row in dict.fromkeys(shuffled):
        turns[row] = seen[row.label]
        seen[row.label] += 1
    probe = sorted(turns, key=turns.__getitem__)[:size]
    taken = {(row.text, row.response) for row in probe}
    evaluation = [row for row in shuffled if (row.text, row.response) not in taken]
    if not evaluation:
        raise TrustFedError(
            f"The held-out data has {len(turns)} different rows. The probe takes {size}, and evaluation needs more."
        )
    kept = len(evaluation) - min(MAX_CENSUS_ROWS, int(CENSUS_SHARE * len(evaluation))) * bool(
        recipe.model.labels
    )
    return HeldOut(probe, evaluation[:kept], Counter(row.label for row in evaluation[kept:]))


@dataclass(frozen=True)
class _Reading:
    """What an adapter makes of the probe, and its loss on each set of the task's decoys."""

    adapter: Tensor
    logits: Tensor
    targets: Tensor
    decoy_losses: Tensor


class ModelProbe:
    """The probe rows, and the model that reads them. `census` says how common each label really is."""

    def __init__(self, model: TunedModel, rows: Sequence[Row], census: Mapping[int, int]) -> None:
        self._model = model
        self._rows = rows
        self._census = census
        self._examples = model.task.encode(rows)
        self._decoys = model.task.decoys(self._examples)
        self._last_base: _Reading | None = None

    def logits(self, base: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        before = self._read_base(base)
        return before.logits, before.targets, self._importance(before.targets)

    def respond(self, base: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        before = self._read_base(base)
        after = self._read(base.to(change.device).add(change, alpha=PROBE_STEP))
        shift = (after.logits - before.logits) / PROBE_STEP
        decoy_falls = (before.decoy_losses - after.decoy_losses) / PROBE_STEP
        return shift, self._model.task.probe_scores(before.logits, shift, before.targets, decoy_falls)

    def train(self, adapter: Tensor) -> Tensor:
        return train(self._model, adapter, draw(self._model.recipe.training, "probe", self._rows, 0)).change

    def _importance(self, targets: Tensor) -> Tensor:
        """Undo the stratification: each label weighs as its rows do in the census and the probe together."""
        labels = targets.tolist()
        probed = Counter(labels)
        weights = torch.tensor([1 + self._census.get(label, 0) / probed[label] for label in labels])
        return (weights / weights.sum()).to(targets.device)

    def _read_base(self, base: Tensor) -> _Reading:
        if self._last_base is None or not torch.equal(self._last_base.adapter, base):
            self._last_base = self._read(base.clone())
        return self._last_base

    @torch.no_grad()
    def _read(self, adapter: Tensor) -> _Reading:
        with self._model.lock:
            self._model.load(adapter)
            logits, targets = self._view(self._examples)
            losses = [functional.cross_entropy(*self._view(decoys)) for decoys in self._decoys]
        return _Reading(adapter, logits, targets, logits.new_tensor(losses))

    def _view(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        view, passes = self._model.task.probe_view, self._model.forward(examples)
        logits, targets = zip(*(view(each, batch.targets) for each, batch in passes), strict=True)
        return torch.cat(logits), torch.cat(targets)
