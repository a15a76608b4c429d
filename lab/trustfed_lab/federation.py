"""A federation with no sockets: the production trainer, codec, admission checks, quorum and rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from trustfed_common.batches import rows_per_round
from trustfed_common.errors import Refusal, TrustFedError
from trustfed_common.evaluation import evaluate
from trustfed_common.model import TunedModel
from trustfed_common.rows import Row
from trustfed_common.training import draw, train
from trustfed_common.wire.codec import round_trip
from trustfed_lab.adversary import Adversary
from trustfed_lab.attacks.base import AttackContext, Batches, Trial
from trustfed_lab.experiment import ORACLE, Experiment
from trustfed_server import admission
from trustfed_server.probe import HeldOut
from trustfed_server.rounds import Tally, may_close
from trustfed_server.rules import make_rule
from trustfed_server.rules.base import Outcome, Rule, State, Update
from trustfed_server.rules.context import rule_context
from trustfed_server.verdict import Verdict


class Stalled(TrustFedError):
    """The federation can't commit its next round. A live server would refuse to start, or wait."""


@dataclass(frozen=True)
class Commit:
    """One round: the adapter before and after, the updates that were admitted, and why others were not."""

    number: int
    base: Tensor
    adapter: Tensor
    changes: Mapping[str, Tensor]
    refused: Mapping[str, str]
    verdicts: Mapping[str, Verdict]


class Federation:
    """Under `oracle`, the attackers are left off the roster and the rule is `mean`."""

    def __init__(
        self,
        experiment: Experiment,
        model: TunedModel,
        shards: Mapping[str, Sequence[Row]],
        held_out: HeldOut,
    ) -> None:
        self._experiment, self._model, self._shards = experiment, model, shards
        attackers = experiment.attacker_names
        self.honest = [name for name in shards if name not in attackers]
        self._attackers = [] if experiment.rule == ORACLE else attackers
        self.adversary = Adversary(
            AttackContext(model.recipe, model.layout, len(shards), len(attackers), experiment)
        )
        self._probe = held_out.probe_for(model)
        self._rule: Rule | None = None
        self._state: State = {}
        self._round = 0
        self.adapter = model.initial

    def step(self) -> Commit:
        """Run the next round."""
        rule = self._rule = self._rule or self._make_rule()
        number, base = self._round + 1, self.adapter
        present = self._experiment.present(number)
        drawn = {agent: self._draw(agent, number) for agent in self.honest if agent in present}
        honest, refused = self._admit({agent: self._train(batches) for agent, batches in drawn.items()})
        updates = honest = [rule.described(base, update, self._state) for update in honest]
        if honest and self._attackers:
            sample = [row for batches in drawn.values() for row in batches[0]]
            forged, also_refused = self._admit(
                self.adversary.changes(
                    number,
                    base,
                    {agent: self._draw(agent, number) for agent in self._attackers},
                    self._train,
                    lambda: torch.stack([update.change() for update in honest]),
                    partial(self._rehearse, rule, honest, sample),
                )
            )
            updates, refused = honest + forged, refused | also_refused

        changes = {update.agent: update.change() for update in updates}
        roster = {*drawn, *self._attackers}
        if not may_close(Tally(roster, roster, changes.keys()), 0, rule.min_updates()).go:
            reasons = ", ".join(sorted(set(refused.values())))
            raise Stalled(f"Round {number} had only {len(changes)} usable updates. Refusals: {reasons}.")
        outcome = self._aggregate(rule, updates)
        self._round, self._state = number, outcome.state
        self.adapter = base + self._through_wire(outcome.change)
        verdicts = {agent: outcome.verdicts.get(agent, Verdict(0.0, 0.0)) for agent in present}
        return Commit(number, base, self.adapter, changes, refused, verdicts)

    def _admit(self, changes: Mapping[str, Tensor]) -> tuple[list[Update], dict[str, str]]:
        """The usable updates, and why the others are not."""
        updates, refused = [], {}
        for agent, change in changes.items():
            claim = self._experiment.attack_rows if agent in self._attackers else None
            update = Update.of(agent, claim or len(self._shards[agent]), self._through_wire(change))
            try:
                admission.check_rows(update.rows)
                admission.check_values(update.change())
                updates.append(update)
            except Refusal as refusal:
                refused[agent] = refusal.reason
        return updates, refused

    def _aggregate(self, rule: Rule, updates: Sequence[Update]) -> Outcome:
        try:
            return rule.aggregate(self.adapter, updates, self._state)
        except TrustFedError as error:
            raise Stalled(f"Round {self._round + 1} failed. {error}") from error

    def _rehearse(
        self, rule: Rule, honest: Sequence[Update], rows: Sequence[Row], changes: Sequence[Tensor]
    ) -> Trial:
        forged, _ = self._admit(dict(zip(self._attackers, changes, strict=True)))
        outcome = self._aggregate(rule, [*honest, *forged])
        return Trial(
            sum(outcome.verdicts[update.agent].weight for update in forged),
            lambda: evaluate(self._model, self.adapter + outcome.change, rows).loss,
        )

    def _make_rule(self) -> Rule:
        experiment, model = self._experiment, self._model
        context = rule_context(
            model.recipe,
            model.layout,
            probe=self._probe,
            faulty=experiment.attackers if experiment.faulty is None else experiment.faulty,
            secret=experiment.seed,
            device=model.hardware.device,
        )
        try:
            rule = make_rule("mean" if experiment.rule == ORACLE else experiment.rule, context)
        except TrustFedError as error:
            raise Stalled(str(error)) from error
        if rule.min_updates() > experiment.agents:
            raise Stalled(f"The rule {experiment.rule} needs {rule.min_updates()} agents.")
        return rule

    def _draw(self, agent: str, number: int) -> Batches:
        training, rows = self._model.recipe.training, self._shards[agent]
        return draw(training, agent, rows, position=(number - 1) * rows_per_round(training, len(rows)))

    def _train(self, batches: Batches, on_gradient: Callable[[Tensor], object] | None = None) -> Tensor:
        return train(self._model, self.adapter, batches, on_gradient=on_gradient).change

    def _through_wire(self, change: Tensor) -> Tensor:
        return round_trip(self._model.layout, change, self._experiment.encoding)
