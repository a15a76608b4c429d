"""The recipe: everything about training that the server decides and every agent follows."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

TaskName = Literal["classification", "causal-lm"]
Encoding = Literal["fp32", "bf16", "int8"]


class Settings(BaseModel):
    """Frozen settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


def label_key(label: str) -> str:
    """The form in which labels are compared: letter case and spacing carry no meaning."""
    return " ".join(label.split()).casefold()


class ModelSpec(Settings):
    """The base model and what it is tuned to do."""

    name: Annotated[str, Field(min_length=1)]
    revision: str | None = None
    task: TaskName = "classification"
    labels: tuple[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)], ...] = ()

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        if len({label_key(label) for label in self.labels}) < len(self.labels):
            raise ValueError("two labels are the same, or differ only in letter case or spacing")
        return self


class LoraSpec(Settings):
    """The adapter's shape. With no `targets`, every attention and feed-forward projection is adapted."""

    rank: Annotated[int, Field(ge=1, le=1024)] = 8
    alpha: Annotated[int, Field(ge=1)] = 16
    targets: tuple[str, ...] = ()


class TrainingSpec(Settings):
    """One agent's work in one round. `local_epochs`, when set, replaces `local_steps`."""

    local_steps: Annotated[int, Field(ge=1, le=10**6)] = 8
    local_epochs: Annotated[int, Field(ge=1, le=1000)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 16
    max_length: Annotated[int, Field(ge=4, le=2**20)] = 128
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    optimizer: Literal["adamw", "sgd"] = "adamw"
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


class Recipe(Settings):
    """`fingerprint` identifies the base model's weights and vocabulary; it is empty until they are read."""

    model: ModelSpec
    lora: LoraSpec = LoraSpec()
    training: TrainingSpec = TrainingSpec()
    fingerprint: str = ""

    def incompatibility(self, other: Recipe) -> str | None:
        """Name the first difference that makes this recipe's adapters meaningless under `other`."""
        for what, mine, theirs in (
            ("task", self.model.task, other.model.task),
            ("label set", list(self.model.labels), list(other.model.labels)),
            ("LoRA rank", self.lora.rank, other.lora.rank),
            ("LoRA alpha", self.lora.alpha, other.lora.alpha),
            ("LoRA target list", sorted(self.lora.targets), sorted(other.lora.targets)),
        ):
            if mine != theirs:
                return f"the {what} was {mine} and is now {theirs}"
        if self.fingerprint != other.fingerprint:
            return (
                f"the model was {self.model.name} (fingerprint {self.fingerprint[:12]}) "
                f"and is now {other.model.name} (fingerprint {other.fingerprint[:12]})"
            )
        return None
