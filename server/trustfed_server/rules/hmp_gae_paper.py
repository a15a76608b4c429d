"""HMP-GAE as published (Algorithm 1), and its two ablations. docs/rules.md lists the open choices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from trustfed_common.seeds import derive_seed
from trustfed_server.rules.base import Outcome, Rule, RuleContext, State, Update, weighted_sum
from trustfed_server.rules.geometry import NEGLIGIBLE, median
from trustfed_server.rules.hmp_gae import hypergraph, network
from trustfed_server.rules.hmp_gae.network import WIDTH, Encoder
from trustfed_server.rules.hmp_gae.sketch import DESCRIPTOR_WIDTH, Sketcher
from trustfed_server.rules.shares import verdicts

STEPS = 20  # J
LEARNING_RATE = 0.01
SMOOTHNESS_WEIGHT = 0.1  # λ_sm; λ_H and λ_A are 1
HISTORY_WEIGHT = 0.5  # λ_hist
DECAY = 1e-5  # λ_reg
TEMPERATURE = 1.0  # τ
EPSILON = 1e-6
SATURATION = 1e3


@dataclass(frozen=True)
class Checkpoint:
    """C of equation 32: a round's descriptors beside their histories [n, width], and its links [n, n]."""

    inputs: Tensor
    links: Tensor


@dataclass(frozen=True)
class Past:
    """The last checkpoint, and for each returning agent: its index now and then, and its resilience."""

    checkpoint: Checkpoint
    now: list[int]
    then: list[int]
    resilience: Tensor


class GraphEncoder(Encoder):
    """The same feature network, with graph convolutions in place of hypergraph message passing."""

    def propagate(self, nodes: Tensor, incidence: Tensor) -> tuple[Tensor, Tensor]:
        """Node embeddings, from pairwise links [n, n] with a loop at each node. There are no hyperedges."""
        scale = incidence.sum(1).rsqrt()
        for layer, weights in enumerate(self.node_weights):
            nodes = (incidence * scale.outer(scale)) @ (nodes.relu() if layer else nodes) @ weights
        return nodes, nodes[:0]


class Autoencoder(nn.Module):
    """Θ: the encoder, and equation 27's decoder [n, WIDTH + 1]: a row for each agent, bias last."""

    def __init__(self, encoder: Encoder, decoder: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = nn.Parameter(decoder)

    def encode(self, checkpoint: Checkpoint) -> Tensor:
        """Z [n, WIDTH]: equations 18, 23 and 24."""
        return self.encoder.propagate(self.encoder.embed(checkpoint.inputs), checkpoint.links)[0]

    def membership_logits(self, nodes: Tensor) -> Tensor:
        """Equation 27 before its sigmoid, [n, n]."""
        return nodes @ self.decoder[:, :-1].T + self.decoder[:, -1]

    def discrepancies(self, nodes: Tensor, past: Past) -> Tensor:
        """χ [returning agents] of equations 32 and 33."""
        with torch.no_grad():
            reference = self.encode(past.checkpoint)[past.then]
        now, then = (
            each / (each.norm(dim=1, keepdim=True) + EPSILON) for each in (nodes[past.now], reference)
        )
        return torch.square(now - then).sum(1)


class HmpGaePaper(Rule):
    """Weighs each update by how well a hypergraph autoencoder reconstructs its place among the others."""

    encoder_class: ClassVar[type[Encoder]] = Encoder
    reconstructs_hyperedges: ClassVar[bool] = True

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._sketcher = Sketcher(context)

    def min_updates(self) -> int:
        return 2

    def links(self, features: Tensor) -> Tensor:
        """H [n, n] of equation 21, with s = ⌊√n⌋."""
        return hypergraph.incidence(features, math.isqrt(len(features)))

    def adjacency(self, links: Tensor) -> Tensor:
        """A [n, n] of equation 25."""
        return hypergraph.adjacency(links)

    def describe(self, base: Tensor, update: Update, state: State) -> Mapping[str, Tensor]:
        change = update.change().to(self.context.device)
        descriptor = self._sketcher.descriptor(self._sketcher.products(base, change), change)
        return {"descriptor": descriptor.nan_to_num().cpu()}

    def combine(self, base: Tensor, updates: Sequence[Update], state: State) -> Outcome:
        model, inputs = self._restore(updates, state), _inputs(updates, state)
        with torch.no_grad():
            current = Checkpoint(inputs, self.links(model.encoder.embed(inputs)))
        adjacency, past = self.adjacency(current.links), _past(updates, state)

        def objective() -> Tensor:  # equations 31, 34 and 35
            nodes = model.encode(current)
            errors = self._errors(model, nodes, current.links, adjacency)
            loss = torch.stack(list(errors.values())).mean(1).sum()
            loss = loss + SMOOTHNESS_WEIGHT * network.smoothness(nodes, adjacency)
            if past:
                drift = past.resilience @ model.discrepancies(nodes, past)
                loss = loss + HISTORY_WEIGHT * drift / (EPSILON + past.resilience.sum())
            return loss + DECAY * nn.utils.parameters_to_vector(model.parameters()).square().sum()

        network.fit(model, objective, STEPS, LEARNING_RATE)
        with torch.no_grad():
            nodes = model.encode(current)
            errors = self._errors(model, nodes, current.links, adjacency)
            errors["discrepancy"] = torch.zeros(len(updates))
            if past:  # An agent with no reference gets the usual discrepancy, so absence gains nothing.
                known = model.discrepancies(nodes, past)
                errors["discrepancy"].fill_(median(known))[past.now] = known

        evidence = {name: each.double() / (EPSILON + median(each)) for name, each in errors.items()}  # 37
        scores = torch.stack(list(evidence.values())).mean(0)  # 38, with equal β
        rows = torch.tensor([update.rows for update in updates], dtype=torch.float64)
        shares = torch.softmax(rows.log() - scores / TEMPERATURE, dim=0)  # 39 and 40
        trust = ((median(scores) - scores) / TEMPERATURE).exp().clamp_max(1)
        return Outcome(
            weighted_sum(base, updates, shares.tolist()),  # 41
            verdicts(updates, shares, "poorly reconstructed", trust, **evidence),
            _next_state(state, updates, model, current, nodes, (-scores / TEMPERATURE).exp().float()),
        )

    def _errors(
        self, model: Autoencoder, nodes: Tensor, links: Tensor, adjacency: Tensor
    ) -> dict[str, Tensor]:
        """Equation 36: each agent's reconstruction errors [n]."""
        errors = {"adjacency_error": network.adjacency_errors(nodes, adjacency)}
        if self.reconstructs_hyperedges:
            errors["membership_error"] = network.membership_errors(model.membership_logits(nodes), links)
        return errors

    def _restore(self, updates: Sequence[Update], state: State) -> Autoencoder:
        generator = torch.Generator().manual_seed(derive_seed(self.context.secret, "paper network"))
        encoder = self.encoder_class(DESCRIPTOR_WIDTH + WIDTH, generator)
        network.restore(encoder, state)
        decoder = [_recall(state, "decoder", update, WIDTH + 1) for update in updates]
        return Autoencoder(encoder, torch.stack(decoder))


class HmpGaePaperNoHyperedgeLoss(HmpGaePaper):
    """The ablation without hyperedge reconstruction: λ_H = β_H = 0."""

    reconstructs_hyperedges = False


class GaePaper(HmpGaePaperNoHyperedgeLoss):
    """The ablation without hyperedges: a graph autoencoder over pairs of nearest neighbours."""

    encoder_class = GraphEncoder

    def links(self, features: Tensor) -> Tensor:
        nearest = super().links(features)
        return nearest.maximum(nearest.T)

    def adjacency(self, links: Tensor) -> Tensor:
        return links.clone().fill_diagonal_(0)


def _recall(state: State, kind: str, update: Update, width: int) -> Tensor:
    """A vector [width] that is kept for the agent. It is zero for a new or pardoned one."""
    key = f"{kind}/{update.agent}"
    return state[key] if key in state and not update.pardoned else torch.zeros(width)


def _inputs(updates: Sequence[Update], state: State) -> Tensor:
    """(u, h) of equation 18, [n, DESCRIPTOR_WIDTH + WIDTH]. The median descriptor's values have unit size."""
    descriptors = torch.stack([(update.notes or {})["descriptor"] for update in updates]).double()
    unit = max(median(descriptors.square().mean(1).sqrt()), NEGLIGIBLE)
    histories = torch.stack([_recall(state, "history", update, WIDTH) for update in updates])
    return torch.cat([(descriptors / unit).clamp(-SATURATION, SATURATION).float(), histories], dim=1)


def _past(updates: Sequence[Update], state: State) -> Past | None:
    keys = {index: f"last/index/{each.agent}" for index, each in enumerate(updates) if not each.pardoned}
    returning = {index: int(state[key]) for index, key in keys.items() if key in state}
    if not returning:
        return None
    now, then = list(returning), list(returning.values())
    return Past(
        Checkpoint(state["last/inputs"], state["last/links"]), now, then, state["last/resilience"][then]
    )


def _next_state(
    state: State,
    updates: Sequence[Update],
    model: Autoencoder,
    checkpoint: Checkpoint,
    nodes: Tensor,
    resilience: Tensor,
) -> State:
    """Line 20 of Algorithm 1. An absent agent keeps its history and its part of the decoder."""
    kept = {key: tensor for key, tensor in state.items() if not key.startswith("last/")}
    for index, update in enumerate(updates):
        kept[f"history/{update.agent}"] = nodes[index].clone()
        kept[f"decoder/{update.agent}"] = model.decoder.detach()[index].clone()
        kept[f"last/index/{update.agent}"] = torch.tensor(index)
    last = {"inputs": checkpoint.inputs, "links": checkpoint.links.contiguous(), "resilience": resilience}
    return kept | network.remember(model.encoder) | {f"last/{name}": each for name, each in last.items()}
