"""The settings of one simulated federation, and a grid of them."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from trustfed_common.errors import TrustFedError, explain_invalid
from trustfed_common.recipe import Encoding, LoraSpec, ModelSpec, Recipe, TaskName, TrainingSpec
from trustfed_lab.attacks import NO_ATTACK
from trustfed_lab.plan import AttackPlan
from trustfed_server.rules import DEFAULT_RULE

OddSite = Literal["none", "one-class", "tiny", "noisy", "late"]
ORACLE = "oracle"
MAX_RUNS = 100_000
_TRAINING, _LORA = TrainingSpec(), LoraSpec()
_ALGORITHMS: Mapping[str, Mapping[str, Any]] = {
    "fedavg": {},
    "fedsgd": {"local_steps": 1, "local_epochs": None, "optimizer": "sgd", "max_grad_norm": 0},
}


def agent_names(agents: int) -> list[str]:
    return [f"agent-{number}" for number in range(agents)]


class Experiment(AttackPlan):
    """Each field is the option of `trustfed simulate` of that name. With no `alpha`, the split is IID."""

    model: Annotated[str, Field(min_length=1)] = "EleutherAI/pythia-14m"
    rule: str = DEFAULT_RULE
    agents: Annotated[int, Field(ge=1, le=10_000)] = 7
    attackers: Annotated[int, Field(ge=0)] = 2
    faulty: Annotated[int, Field(ge=0)] | None = None
    alpha: Annotated[float, Field(ge=0)] | None = 0.5
    odd_site: OddSite = "none"
    rounds: Annotated[int, Field(ge=1)] = 16
    algorithm: Literal["fedavg", "fedsgd"] = "fedavg"
    local_steps: int = _TRAINING.local_steps
    local_epochs: int | None = None
    batch_size: int = _TRAINING.batch_size
    max_length: int = _TRAINING.max_length
    lr: Annotated[float, Field(gt=0)] | None = None
    rank: int = _LORA.rank
    lora_alpha: int = _LORA.alpha
    encoding: Encoding = "bf16"
    probe: Literal["held-out", "none"] = "held-out"
    eval_rows: Annotated[int, Field(ge=1)] = 2000
    measures: Literal["all", "final"] = "all"
    seed: int = 0

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.attacker_names and self.attackers >= self.agents:
            raise ValueError(f"{self.attackers} attackers leave none of {self.agents} agents honest")
        try:
            self.recipe("classification", ())
        except ValidationError as error:
            raise ValueError(explain_invalid(error)) from error
        return self

    @property
    def attacker_names(self) -> list[str]:
        """The last agents. With no attack, every agent is honest."""
        return (
            []
            if self.attack == NO_ATTACK
            else agent_names(self.agents)[max(self.agents - self.attackers, 0) :]
        )

    def present(self, round_number: int) -> list[str]:
        """A late site joins after half of the rounds."""
        return agent_names(self.agents)[self.odd_site == "late" and round_number <= self.rounds // 2 :]

    def training(self) -> TrainingSpec:
        given = self.model_dump(include=set(TrainingSpec.model_fields))
        rate = self.lr or _TRAINING.learning_rate
        return TrainingSpec(**given | {"learning_rate": rate, **_ALGORITHMS[self.algorithm]})

    def recipe(self, task: TaskName, labels: Sequence[str]) -> Recipe:
        return Recipe(
            model=ModelSpec(name=self.model, task=task, labels=tuple(labels)),
            lora=LoraSpec(rank=self.rank, alpha=self.lora_alpha),
            training=self.training(),
        )

    @classmethod
    def recorded(cls, config: Mapping[str, Any]) -> Self:
        """The experiment that a result's `config` describes."""
        return cls.model_validate({key: config[key] for key in cls.model_fields if key in config})


def expand(axes: Mapping[str, Sequence[object]]) -> list[Experiment]:
    """Every combination of the values. Runs with one model and seed come together, to share its loading."""
    names = sorted(axes, key=lambda name: (name != "model", name != "seed", name == "rule", name == "attack"))
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise TrustFedError(f"The grid has over {MAX_RUNS:,} runs. Shorten its lists.")
    experiments: dict[Experiment, None] = {}
    for values in product(*(axes[name] for name in names)):
        try:
            experiments[Experiment.model_validate(dict(zip(names, values, strict=True)))] = None
        except ValidationError as error:
            raise TrustFedError(f"Cannot simulate that. {explain_invalid(error)}.") from error
    return list(experiments)
