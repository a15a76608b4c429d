"""One experiment from start to end, with its measures."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor
from transformers import MODEL_FOR_MASKED_LM_MAPPING

from trustfed_common.errors import TrustFedError
from trustfed_common.evaluation import evaluate
from trustfed_common.hardware import Hardware
from trustfed_common.model import TunedModel
from trustfed_common.recipe import Recipe, TrainingSpec
from trustfed_common.rows import Row
from trustfed_lab import measures
from trustfed_lab.corpus import Corpus
from trustfed_lab.experiment import Experiment
from trustfed_lab.federation import Commit, Federation, Stalled
from trustfed_lab.odd_sites import with_odd_site
from trustfed_lab.result import FINAL_ROUNDS, Result, RoundResult
from trustfed_lab.splits import split_rows
from trustfed_server.probe import split_held_out

QUICK_ROWS = 200
"""The evaluation rows for all but the last rounds, and for the measures that cost most."""


@dataclass(frozen=True)
class Simulation:
    """`model` is shared with the process's next simulation."""

    result: Result
    model: TunedModel
    adapter: Tensor


def simulate(
    experiment: Experiment,
    corpus: Corpus,
    hardware: Hardware | None = None,
    on_round: Callable[[RoundResult], object] = lambda _: None,
) -> Simulation:
    """A federation that stalls gives the rounds that it committed, and the cause in `stopped`."""
    started = time.monotonic()
    recipe = experiment.recipe(corpus.task, corpus.labels)
    dealt = split_rows(corpus.training, experiment.agents, experiment.alpha, experiment.seed)
    shards = with_odd_site(dealt, experiment.odd_site, len(corpus.labels), experiment.seed)
    held_out = split_held_out(corpus.held_out, recipe, with_probe=experiment.probe != "none")
    model = _load(_as_loaded(recipe, experiment.seed), hardware)
    model.follow(recipe.training)
    federation = Federation(experiment, model, shards, held_out)
    recorder = _Recorder(experiment, federation, model, held_out.evaluation)
    rounds: list[RoundResult] = []
    commit, stopped = None, None
    try:
        for number in range(1, experiment.rounds + 1):
            commit = federation.step()
            rounds.append(recorder.record(commit, rounds_left=experiment.rounds - number))
            on_round(rounds[-1])
    except Stalled as stall:
        stopped = str(stall)
        if commit:
            rounds[-1] = recorder.record(commit, rounds_left=0)
    result = Result(
        config=experiment.model_dump() | corpus.config() | {"recipe": model.recipe.model_dump(mode="json")},
        attackers=experiment.attacker_names,
        rows={agent: len(rows) for agent, rows in shards.items()},
        rounds=rounds,
        stopped=stopped,
        seconds=round(time.monotonic() - started, 1),
    )
    return Simulation(result, model, federation.adapter)


@dataclass(frozen=True)
class _Recorder:
    experiment: Experiment
    federation: Federation
    model: TunedModel
    evaluation: Sequence[Row]

    def record(self, commit: Commit, rounds_left: int) -> RoundResult:
        full = self.evaluation[: self.experiment.eval_rows]
        rows = full if rounds_left < FINAL_ROUNDS else full[:QUICK_ROWS]
        more: dict[str, Any] = {
            "attacking": self.experiment.attacks_in(commit.number),
            "refused": commit.refused,
        }
        if self.experiment.measures == "final" and rounds_left >= FINAL_ROUNDS:
            return RoundResult.of(commit.number, commit.verdicts, **more)
        if goals := self.federation.adversary.attack.goals(rows):
            more["backdoor_success"] = measures.success_rate(self.model, commit.adapter, goals)
        if self.experiment.measures == "all" and (commit.number == 1 or not rounds_left):
            more["similarity"] = measures.similarity(commit.changes)
        if self.experiment.measures == "all" and not rounds_left:
            more |= self._last_measures(commit, full[:QUICK_ROWS])
        return RoundResult.of(
            commit.number, commit.verdicts, asdict(evaluate(self.model, commit.adapter, rows)), **more
        )

    def _last_measures(self, commit: Commit, rows: Sequence[Row]) -> dict[str, object]:
        recipe, factors = self.model.recipe, commit.adapter[: self.model.layout.head.start]
        honest = [commit.changes[agent] for agent in self.federation.honest if agent in commit.changes]
        found: dict[str, object] = {**measures.local_measures(self.model, commit.base, honest, rows)}
        is_encoder = type(self.model.network.config) in MODEL_FOR_MASKED_LM_MAPPING
        if recipe.model.labels and not is_encoder:
            backbone = _load_backbone(_as_loaded(recipe, 0), self.model.hardware)
            if backbone and backbone.layout.size == len(factors):
                found |= measures.backbone_perplexity(backbone, factors, rows, recipe.model.labels)
        return found


def _as_loaded(recipe: Recipe, seed: int) -> Recipe:
    """Only what loading depends on, so that runs which differ in the rest share a model."""
    return recipe.model_copy(
        update={"training": TrainingSpec(seed=seed, max_length=recipe.training.max_length)}
    )


@lru_cache(maxsize=1)
def _load(recipe: Recipe, hardware: Hardware | None) -> TunedModel:
    return TunedModel(recipe, hardware)


@lru_cache(maxsize=1)
def _load_backbone(recipe: Recipe, hardware: Hardware) -> TunedModel | None:
    """A classifier's base as the language model that it was, if it can be loaded as one."""
    generating = recipe.model.model_copy(update={"task": "causal-lm", "labels": ()})
    try:
        return TunedModel(recipe.model_copy(update={"model": generating, "fingerprint": ""}), hardware)
    except TrustFedError:
        return None
