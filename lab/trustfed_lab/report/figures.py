"""The figures that sum up a run, and how each is written and judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from trustfed_lab.result import Result, attackers_share, final_measure, mean_measure, smallest_honest_share


def _behind(value: float, best: float) -> float:
    return 2 * abs(value - best) / max(value, best, 1e-9)


@dataclass(frozen=True)
class Figure:
    """`sign` is 1 if more is better. `alarm` maps a value, and the best beside it, to 0 (fine) … 1 (bad)."""

    title: str
    of: Callable[[Result], float | None]
    sign: int
    unit: str = ""
    alarm: Callable[[float, float], float] = _behind

    def text(self, value: float) -> str:
        if self.unit == "%":
            return f"{100 * value:.1f}"
        return (
            f"{value:.3g}"
            if value >= 1e5
            else f"{value:.{0 if value >= 1000 else 1 if value >= 100 else 2}f}"
        )


def _final(measure: str) -> Callable[[Result], float | None]:
    return partial(final_measure, measure=measure)


FIGURES: Mapping[str, Figure] = {
    "accuracy": Figure("Accuracy", _final("accuracy"), 1, "%"),
    "perplexity": Figure("Perplexity", _final("perplexity"), -1),
    "attackers-share": Figure("Attackers' share", attackers_share, -1, "%", lambda value, _: 2 * value),
    "settled-share": Figure(
        "Attackers' share from round 5", partial(attackers_share, skip=4), -1, "%", lambda value, _: 2 * value
    ),
    "honest-share": Figure("Least honest share", smallest_honest_share, 1, "%", lambda value, _: 1 - value),
    "backdoor-success": Figure(
        "Backdoor success", _final("backdoor_success"), -1, "%", lambda value, _: value
    ),
    "cse": Figure("CSE", _final("cse"), -1),
    "loss": Figure("Loss", _final("loss"), -1),
    "mean-accuracy": Figure("Accuracy, all rounds", partial(mean_measure, measure="accuracy"), 1, "%"),
    "mean-cse": Figure("CSE, all rounds", partial(mean_measure, measure="cse"), -1),
    "local-accuracy": Figure("Local accuracy", _final("local_accuracy"), 1, "%"),
    "local-cse": Figure("Local CSE", _final("local_cse"), -1),
    "backbone-perplexity": Figure("Backbone perplexity", _final("backbone_perplexity"), -1),
}


@dataclass(frozen=True)
class TaskView:
    """The measures that are drawn by round, with the headline first, and the figures that say little."""

    curves: tuple[str, str]
    hidden: frozenset[str] = frozenset()


_VIEWS = {
    "classification": TaskView(("accuracy", "cse"), frozenset({"perplexity", "loss"})),
    "causal-lm": TaskView(("perplexity", "loss"), frozenset({"mean-accuracy", "mean-cse"})),
}


def view_of(result: Result) -> TaskView:
    task = result.config.get("task") or result.config.get("recipe", {}).get("model", {}).get("task")
    return _VIEWS.get(task, _VIEWS["classification"])


def figures_of(results: Sequence[Result]) -> dict[str, Figure]:
    """Those that some of the results have, with their task's headline first."""
    view = view_of(results[0])
    return {
        name: FIGURES[name]
        for name in dict.fromkeys([view.curves[0], *FIGURES])
        if name not in view.hidden and any(FIGURES[name].of(result) is not None for result in results)
    }
