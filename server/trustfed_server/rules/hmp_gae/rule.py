"""`hmp-gae`: screen for forgeries, weigh the evidence, remember, and combine those who are admitted."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from trustfed_common.seeds import derive_seed
from trustfed_server.rules.base import Outcome, Rule, RuleContext, State, Update, weighted_sum
from trustfed_server.rules.hmp_gae import evidence, network, sample, screens, shares
from trustfed_server.rules.hmp_gae.autoencoder import Autoencoder, Graph
from trustfed_server.rules.hmp_gae.history import MAX_SUSPICION, History
from trustfed_server.rules.hmp_gae.prior import starting_weights
from trustfed_server.rules.hmp_gae.reasons import verdicts
from trustfed_server.rules.hmp_gae.responses import Responses
from trustfed_server.rules.hmp_gae.screens import Geometry
from trustfed_server.rules.hmp_gae.sketch import Sketcher

FEWEST_TO_JUDGE = 3
FURTHEST_REACH = 2.0
TRAINING_STEPS = 8
LEARNING_RATE = 3e-3


class HmpGae(Rule):
    """It assumes that most agents are honest, and is told nothing else about attackers."""

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._sketcher = Sketcher(context)

    def describe(self, base: Tensor, update: Update, state: State) -> Mapping[str, Tensor]:
        change = update.change()
        notes = self._sketcher.notes(base, change)
        if self.context.probe and sample.likely(update.agent, state, self.context.secret):
            notes["shift"], notes["scores"] = self.context.probe.respond(base, change)
        return notes

    def combine(self, base: Tensor, updates: Sequence[Update], state: State) -> Outcome:
        device, probe = self.context.device, self.context.probe
        geometry = Geometry.of([update.notes or {} for update in updates])
        rows = torch.tensor([float(update.rows) for update in updates], device=device)
        responses = Responses.of(probe, base, updates, state, self.context) if probe else None
        judged = responses.probed if responses else torch.arange(len(updates), device=device)
        position = self._sketcher.position(base)
        origin = state.get("origin", position).to(device)

        history = self.recall(updates, state)
        signs = self.screen(geometry, rows, history.admitted(), responses)
        history = history.screened(torch.stack(list(signs.values())).sum(0))
        signals = self.signals(geometry, position, origin, history.admitted(), judged, responses)
        graph = self.graph(geometry.descriptors[judged], evidence.stacked(signals), history.of(judged))
        expected, learned = self.expect(graph, state)
        leeway = self.leeway(responses.scores, history.convicted()[judged]) if responses else None
        found = evidence.charges(graph.deviation - expected, leeway)
        charges = {name: torch.zeros_like(rows).index_copy(0, judged, each) for name, each in found.items()}
        shortfall = torch.stack(list(charges.values())).clamp_max(0).norm(dim=0)
        history = history.judged(shortfall * (len(updates) >= FEWEST_TO_JUDGE), judged)
        history = history.pardoning(torch.tensor([update.pardoned for update in updates], device=device))

        admitted = history.admitted()
        copies, clipping = geometry.likeness @ admitted.sign(), geometry.clipping(admitted > 0)
        weights = starting_weights(rows, history.rounds, admitted / copies.clamp_min(1))
        if responses:
            weights, clipping = self._balance(responses, weights, clipping)
        return Outcome(
            weighted_sum(base.to(device), updates, (weights * clipping).tolist()),
            verdicts(updates, weights, history, signs | charges | {"copies": copies, "clipping": clipping}),
            {
                **state,
                **history.entries(updates),
                **sample.entries(len(updates), state),
                **learned,
                "origin": origin,
            },
        )

    def recall(self, updates: Sequence[Update], state: State) -> History:
        return History.recall(updates, state, self.context.device)

    def screen(
        self, geometry: Geometry, rows: Tensor, trust: Tensor, responses: Responses | None
    ) -> dict[str, Tensor]:
        log_steps = (rows / rows.quantile(0.5)).log() * (not self.context.equal_steps)
        signs = {
            "size_screen": screens.size_screen(geometry, log_steps),
            "opposition_screen": screens.opposition_screen(geometry, trust),
            "sign_screen": screens.sign_screen(geometry),
        }
        # Two agents that disagree have no majority between them.
        signs = {name: each * (len(rows) >= FEWEST_TO_JUDGE) for name, each in signs.items()}
        overflow = torch.zeros_like(rows)
        if responses:
            overflow[responses.probed] = screens.CEILING * responses.overflowed
        return signs | {"overflow_screen": overflow}

    def signals(
        self,
        geometry: Geometry,
        position: Tensor,
        origin: Tensor,
        trust: Tensor,
        judged: Tensor,
        responses: Responses | None,
    ) -> dict[str, Tensor]:
        """Each is [judged]. `position` and `origin` are `Sketcher.position` now and in round 0."""
        clipping = geometry.clipping()[:, None]
        whole, head = (
            evidence.agreement(folds * clipping, learned, trust)[judged]
            for folds, learned in zip((geometry.folds, geometry.heads), position - origin, strict=True)
        )
        found = {
            "progress": whole / evidence.PROGRESS_SPREAD,
            "head": head / evidence.HEAD_SPREAD,
            "restraint": evidence.restraint(geometry.heads[judged], position[1]),
        }
        if responses:
            found["fit"] = evidence.enough(responses.scores[:, 0], evidence.ENOUGH_FIT)
            found["restraint"] *= evidence.need_for_restraint(responses.overconfidence())
        return found

    def graph(self, descriptors: Tensor, signals: Tensor, history: History) -> Graph:
        past = torch.stack([history.suspicion, history.screen], 1) / MAX_SUSPICION
        traits = torch.cat([functional.normalize(descriptors, dim=1), past], 1)
        return Graph.build(traits, signals, history.unscreened(), history.admitted())

    def expect(self, graph: Graph, state: State) -> tuple[Tensor, State]:
        """Go on training the saved autoencoder on this round's graph. Return what it expects, and its state."""
        generator = torch.Generator().manual_seed(derive_seed(self.context.secret, "autoencoder"))
        autoencoder = Autoencoder(graph.traits.shape[1], len(evidence.SIGNALS), generator)
        network.restore(autoencoder, state)
        autoencoder.to(self.context.device)
        losses = network.fit(autoencoder, lambda: autoencoder.loss(graph), TRAINING_STEPS, LEARNING_RATE)
        with torch.no_grad():
            return autoencoder.expected(graph), {
                **network.remember(autoencoder),
                "loss": torch.tensor(losses),
            }

    def leeway(self, scores: Tensor, convicted: Tensor) -> Tensor:
        return evidence.forgetting(scores, convicted)

    def fit_shares(self, mix: shares.Mix, start: Tensor) -> Tensor:
        return shares.fitted(mix, start)

    def _balance(self, responses: Responses, weights: Tensor, clipping: Tensor) -> tuple[Tensor, Tensor]:
        """Clip the probed updates by their reach, and share out their weight again. They stand in for the rest."""
        counted = weights[responses.probed] > 0
        members, shifts = responses.probed[counted], responses.shifts[counted]
        if len(members) < FEWEST_TO_JUDGE:
            return weights, clipping
        reach = responses.reach()[counted] * clipping[members]
        scales = clipping[members] * (FURTHEST_REACH * reach.median() / reach).clamp_max(1)
        total = weights[members].sum()
        mix = shares.Mix(
            responses.before, responses.targets, responses.importance, shifts * scales[:, None, None]
        )
        fitted = total * self.fit_shares(mix, weights[members] / total)
        return weights.index_copy(0, members, fitted), clipping.index_copy(0, members, scales)
