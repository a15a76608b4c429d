"""Runs that differ only in rule, attack and seed, set side by side."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

from scipy.special import stdtrit

from trustfed_lab.attacks import ATTACKS, NO_ATTACK
from trustfed_lab.experiment import ORACLE, Experiment
from trustfed_lab.plan import AttackPlan
from trustfed_lab.report.figures import Figure, figures_of
from trustfed_lab.result import Result
from trustfed_server.rules import RULES

_SETTINGS = [key for key in Experiment.model_fields if key not in ("rule", "seed", *AttackPlan.model_fields)]
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Cell:
    """The mean over seeds and, for several, the sample standard deviation. `alarm` is from 0 to 1."""

    text: str
    alarm: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """`runs` is by (rule, attack). `title` lists the settings that differ from other comparisons'."""

    title: str
    runs: Mapping[tuple[str, str], Sequence[Result]]

    @cached_property
    def results(self) -> list[Result]:
        return [result for seeds in self.runs.values() for result in seeds]

    @cached_property
    def rules(self) -> list[str]:
        return _in_order((rule for rule, _ in self.runs), [ORACLE, *RULES])

    @cached_property
    def attacks(self) -> list[str]:
        return _in_order((attack for _, attack in self.runs), list(ATTACKS))

    @cached_property
    def figures(self) -> dict[str, Figure]:
        return figures_of(self.results)

    @cached_property
    def notes(self) -> list[str]:
        """What the marks in the cells mean."""
        notes = [f"n/a: {each.stopped}" for each in self.results if each.stopped and not each.rounds]
        if any(each.stopped and each.rounds for each in self.results):
            notes.append("†: the federation stalled, and the figure is that of its last committed round.")
        return list(dict.fromkeys(notes))

    @property
    def opening(self) -> tuple[str, str]:
        """The cell that a page shows first: a rule under attack, if there is one."""
        cells = [
            (rule, attack) for rule in self.rules for attack in self.attacks if (rule, attack) in self.runs
        ]
        return min(cells, key=lambda cell: (cell[0] == ORACLE, cell[1] == NO_ATTACK))

    def table(self, figure: Figure) -> dict[str, list[Cell]]:
        """For each rule, a cell for each attack, then its worst shortfall if `has_shortfall`."""
        values = {
            key: [value for result in seeds if (value := figure.of(result)) is not None]
            for key, seeds in self.runs.items()
        }
        means = {key: fmean(each) for key, each in values.items() if each}

        def cell(rule: str, attack: str) -> Cell:
            seeds = self.runs.get((rule, attack), ())
            if (mean := means.get((rule, attack))) is None:
                return Cell("n/a" if any(not each.rounds for each in seeds) else "")
            best = figure.sign * max(figure.sign * each for key, each in means.items() if key[1] == attack)
            spread = f" ± {figure.text(stdev(each))}" if len(each := values[rule, attack]) > 1 else ""
            mark = " †" if any(result.stopped for result in seeds) else ""
            return Cell(figure.text(mean) + spread + mark, min(max(figure.alarm(mean, best), 0), 1))

        table = {rule: [cell(rule, attack) for attack in self.attacks] for rule in self.rules}
        if self.has_shortfall(figure):
            for rule, cells in table.items():
                cells.append(self._worst(figure, rule))
        return table

    def shortfalls(self, figure: Figure) -> dict[str, list[Cell]]:
        """Like `table`, with each cell's shortfall and the half-width of its 95% interval (Student's t)."""

        def cell(gaps: Sequence[float]) -> Cell:
            if len(gaps) < 2:
                return Cell("".join(map(figure.text, gaps)))
            reach = stdtrit(len(gaps) - 1, (1 + _CONFIDENCE) / 2) * stdev(gaps) / math.sqrt(len(gaps))
            return Cell(f"{figure.text(fmean(gaps))} ± {figure.text(float(reach))}")

        return {
            rule: [
                *(cell(self._gaps(figure, rule, each)) for each in self.attacks),
                self._worst(figure, rule),
            ]
            for rule in self.rules
            if rule != ORACLE
        }

    def has_shortfall(self, figure: Figure) -> bool:
        return ORACLE in self.rules and figure is next(iter(self.figures.values()))

    def columns(self, figure: Figure) -> list[str]:
        return self.attacks + ["Worst shortfall"] * self.has_shortfall(figure)

    def _worst(self, figure: Figure, rule: str) -> Cell:
        """A rule that has not met every attack has only a lower bound."""
        known = [fmean(gaps) for attack in self.attacks if (gaps := self._gaps(figure, rule, attack))]
        if rule == ORACLE or not known:
            return Cell("")
        return Cell("≥ " * (len(known) < len(self.attacks)) + figure.text(max(known)))

    def _gaps(self, figure: Figure, rule: str, attack: str) -> list[float]:
        """How far the rule is behind `oracle`, on each seed that both have."""
        oracle, own = (
            {each.config.get("seed"): figure.of(each) for each in self.runs.get((name, attack), ())}
            for name in (ORACLE, rule)
        )
        pairs = [(oracle.get(seed), value) for seed, value in own.items()]
        return [
            figure.sign * (ideal - value) for ideal, value in pairs if ideal is not None and value is not None
        ]


def compare(results: Sequence[Result]) -> list[Comparison]:
    """One comparison for each combination of the other settings."""

    def setting(result: Result, key: str) -> str:
        value = result.config.get(key, Experiment.model_fields[key].default)
        return "iid" if (key, value) == ("alpha", None) else str(value)

    varied = [key for key in _SETTINGS if len({setting(result, key) for result in results}) > 1]
    groups: defaultdict[str, defaultdict[tuple[str, str], list[Result]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in results:
        title = ", ".join(f"{key.replace('_', ' ')} {setting(result, key)}" for key in varied)
        groups[title][str(result.config.get("rule", "")), _attack(result)].append(result)
    return [Comparison(title, dict(groups[title])) for title in sorted(groups, key=_naturally)]


def _attack(result: Result) -> str:
    """The attack's name, with whatever is unusual about its plan, as in `ipm, from 11`."""
    plan = {key: result.config.get(key, each.default) for key, each in AttackPlan.model_fields.items()}
    del plan["attack"]
    unusual = [
        f"{key.removeprefix('attack_')} {value}"
        for key, value in plan.items()
        if value != AttackPlan.model_fields[key].default
    ]
    return ", ".join([str(result.config.get("attack", "")), *unusual])


def _in_order(names: Iterable[str], known: Sequence[str]) -> list[str]:
    """In the registry's order, with users' own last."""
    place = {name: number for number, name in enumerate(known)}
    return sorted(set(names), key=lambda name: (place.get(re.split("[@,]", name)[0], len(known)), name))


def _naturally(title: str) -> list[str]:
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(?<![.\d])(\d+)", title)]
