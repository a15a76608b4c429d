"""result.json: what happened in one federation, simulated or real, and the figures that sum it up."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from trustfed_common.errors import TrustFedError, explain_invalid
from trustfed_common.files import write_atomically
from trustfed_server.verdict import Verdict

RESULT_FILE = "result.json"
RUNS_FOLDER = "runs"
FINAL_ROUNDS = 3


class RoundResult(BaseModel):
    """One committed round. A measure is missing where it wasn't taken, or wasn't finite.

    The fields from `attacking` on are known only to the simulator. `similarity` holds the updates' cosines.
    """

    model_config = ConfigDict(frozen=True)

    round: int
    accuracy: float | None = None
    cse: float | None = None
    loss: float | None = None
    perplexity: float | None = None
    eval_rows: int | None = None
    weights: Mapping[str, float]
    trust: Mapping[str, float] = {}
    reasons: Mapping[str, Sequence[str]] = {}
    evidence: Mapping[str, Mapping[str, float | None]] = {}
    refused: Mapping[str, str] = {}
    attacking: bool | None = None
    backdoor_success: float | None = None
    local_accuracy: float | None = None
    local_cse: float | None = None
    backbone_perplexity: float | None = None
    backbone_perplexity_by_class: Mapping[str, float | None] = {}
    similarity: Mapping[str, Mapping[str, float]] = {}

    @classmethod
    def of(
        cls,
        number: int,
        verdicts: Mapping[str, Verdict],
        measures: Mapping[str, float] | None = None,
        **more: Any,
    ) -> Self:
        """`measures` holds the fields of `Measures`, as the server stores them."""
        measured = dict(measures or {})
        return cls(
            round=number,
            eval_rows=measured.pop("rows", None),
            weights={agent: verdict.weight for agent, verdict in verdicts.items()},
            trust={agent: verdict.trust for agent, verdict in verdicts.items()},
            reasons={agent: verdict.reasons for agent, verdict in verdicts.items() if verdict.reasons},
            evidence={agent: verdict.evidence for agent, verdict in verdicts.items() if verdict.evidence},
            **measured,
            **more,
        )


class Result(BaseModel):
    """`rows` counts each agent's rows. `stopped` says why there are fewer rounds than were asked for."""

    model_config = ConfigDict(frozen=True)

    config: Mapping[str, Any]
    attackers: Sequence[str]
    rows: Mapping[str, int]
    rounds: Sequence[RoundResult]
    stopped: str | None = None
    seconds: float | None = None


def write_result(folder: Path, result: Result) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RESULT_FILE, result.model_dump_json(indent=1, exclude_unset=True).encode())
    return folder / RESULT_FILE


def read_result(folder: Path) -> Result:
    try:
        return Result.model_validate_json((folder / RESULT_FILE).read_bytes())
    except ValidationError as error:
        raise TrustFedError(
            f"{folder / RESULT_FILE} is not a result: {explain_invalid(error)[:200]}"
        ) from error


def read_grid(folder: Path) -> list[Result]:
    return [read_result(path.parent) for path in sorted(folder.glob(f"{RUNS_FOLDER}/*/{RESULT_FILE}"))]


def mean_measure(result: Result, measure: str) -> float | None:
    """A field of `RoundResult`, averaged over the rounds that have it."""
    return _average(result.rounds, measure)


def final_measure(result: Result, measure: str) -> float | None:
    """A field of `RoundResult`, averaged over those of the last three rounds that were evaluated in full."""
    last = result.rounds[-FINAL_ROUNDS:]
    return _average([each for each in last if each.eval_rows == last[-1].eval_rows], measure)


def attackers_share(result: Result, skip: int = 0) -> float | None:
    """The attackers' summed weight, averaged over the rounds in which they attack, less the first `skip`."""
    rounds = [each for each in result.rounds if each.attacking is not False][skip:]
    if not rounds or not result.attackers:
        return None
    return fmean(sum(each.weights.get(agent, 0.0) for agent in result.attackers) for each in rounds)


def smallest_honest_share(result: Result) -> float | None:
    """The least that an honest agent got: its mean weight over its fair share, where 1 is fair.

    A fair share is the smaller of an equal share among the honest agents and a share of their rows.
    """
    honest = {agent: rows for agent, rows in result.rows.items() if agent not in result.attackers}
    if not result.rounds or not honest:
        return None
    total = sum(honest.values())
    return min(
        _mean_weight(result, agent) / min(1 / len(honest), rows / total) for agent, rows in honest.items()
    )


def _mean_weight(result: Result, agent: str) -> float:
    """Over the rounds since it joined."""
    rounds = dropwhile(lambda each: agent not in each.weights, result.rounds)
    return fmean([each.weights.get(agent, 0.0) for each in rounds] or [0.0])


def _average(rounds: Sequence[RoundResult], measure: str) -> float | None:
    values = [value for each in rounds if (value := getattr(each, measure)) is not None]
    return fmean(values) if values else None
