"""The default rule's network: it reconstructs the hypergraph, and the evidence expected of each node."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustfed_server.rules.hmp_gae import network
from trustfed_server.rules.hmp_gae.hypergraph import adjacency, averaging, incidence

RESIDUAL_BOUND = 0.5
SMOOTHNESS_WEIGHT = 0.1
EVIDENCE_RANGE = 8.0


@dataclass(frozen=True)
class Graph:
    """One round's hypergraph.

    `traits` [nodes, width] holds each node's sketch and history. `deviation` [nodes, signals] is its evidence
    less the consensus: the median, over the eligible nodes' hyperedges, of each hyperedge's mean. Where
    members of a hyperedge typically differ by more than one honest spread, that is the unit.
    """

    traits: Tensor
    deviation: Tensor
    incidence: Tensor
    adjacency: Tensor
    peers: Tensor
    trust: Tensor

    @classmethod
    def build(cls, traits: Tensor, evidence: Tensor, eligible: Tensor, trust: Tensor) -> Graph:
        """Each hyperedge holds a majority of the eligible nodes, so colluders can't form one alone."""
        members = incidence(evidence, int(eligible.sum()) // 2, eligible)
        to_edges = averaging(members.T)
        means = to_edges @ evidence
        centred = evidence - means[eligible].quantile(0.5, dim=0)
        variances = to_edges @ centred.square() - (to_edges @ centred).square()
        spread = variances[eligible].quantile(0.5, dim=0).clamp_min(1).sqrt()
        deviation = (centred / spread).clamp(-EVIDENCE_RANGE, EVIDENCE_RANGE)
        peers = averaging((members @ to_edges * trust).fill_diagonal_(0))
        return cls(traits, deviation, members, adjacency(members), peers, averaging(trust[None])[0])


class Autoencoder(nn.Module):
    """Its reconstruction is a bounded residual on the consensus, and starts at zero."""

    def __init__(self, traits: int, signals: int, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder = network.Encoder(traits + signals, generator)
        self.residual_weights = nn.Parameter(torch.zeros(2 * network.WIDTH, signals))

    def expected(self, graph: Graph) -> Tensor:
        """The deviation [nodes, signals] to expect of each node, from its peers and with its own evidence masked."""
        return self._expected(graph, self._embed(graph, graph.deviation))

    def loss(self, graph: Graph) -> Tensor:
        """Equation 31 plus the error on evidence, weighted by earlier trust so that attackers aren't learned."""
        features = self._embed(graph, graph.deviation)
        nodes, edges = self.encoder.propagate(features, graph.incidence)
        misses = functional.smooth_l1_loss(self._expected(graph, features), graph.deviation, reduction="none")
        errors = (
            network.membership_errors(nodes @ edges.T, graph.incidence)
            + network.adjacency_errors(nodes, graph.adjacency)
            + misses.mean(1)
        )
        return graph.trust @ errors + SMOOTHNESS_WEIGHT * network.smoothness(nodes, graph.adjacency)

    def _embed(self, graph: Graph, deviation: Tensor) -> Tensor:
        return self.encoder.embed(torch.cat([graph.traits, deviation], 1))

    def _expected(self, graph: Graph, features: Tensor) -> Tensor:
        masked = self._embed(graph, torch.zeros_like(graph.deviation))
        return RESIDUAL_BOUND * torch.tanh(
            torch.cat([masked, graph.peers @ features], 1) @ self.residual_weights
        )
