"""`hmp-gae` with one part left out, as in `--rule trustfed_lab.ablations:NoLearning`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from trustfed_server.rules.base import State, Update
from trustfed_server.rules.hmp_gae.autoencoder import EVIDENCE_RANGE, Graph
from trustfed_server.rules.hmp_gae.history import History
from trustfed_server.rules.hmp_gae.rule import HmpGae
from trustfed_server.rules.hmp_gae.shares import Mix


class NoLearning(HmpGae):
    """Message passing with fixed weights: everyone is expected to match the hyperedges' consensus."""

    def expect(self, graph: Graph, state: State) -> tuple[Tensor, State]:
        return torch.zeros_like(graph.deviation), {}


class NoMessagePassing(NoLearning):
    """No hypergraph either: everyone is expected to match the median."""

    def graph(self, descriptors: Tensor, signals: Tensor, history: History) -> Graph:
        deviation = signals - signals[history.unscreened()].quantile(0.5, dim=0)
        graph = super().graph(descriptors, signals, history)
        return replace(graph, deviation=deviation.clamp(-EVIDENCE_RANGE, EVIDENCE_RANGE))


class NoHistory(HmpGae):
    """Each round is judged by itself."""

    def recall(self, updates: Sequence[Update], state: State) -> History:
        return replace(super().recall(updates, {}), rounds=super().recall(updates, state).rounds)


class NoScreens(HmpGae):
    def screen(self, *arguments: Any, **options: Any) -> dict[str, Tensor]:
        return {name: 0 * each for name, each in super().screen(*arguments, **options).items()}


class NoAim(HmpGae):
    """Only skew earns leeway on the probe."""

    def leeway(self, scores: Tensor, convicted: Tensor) -> Tensor:
        return super().leeway(scores, torch.ones_like(convicted))


class NoFittedShares(HmpGae):
    def fit_shares(self, mix: Mix, start: Tensor) -> Tensor:
        return start


class _NoSignal(HmpGae):
    signal: ClassVar[str]

    def signals(self, *arguments: Any, **options: Any) -> dict[str, Tensor]:
        return {
            name: each for name, each in super().signals(*arguments, **options).items() if name != self.signal
        }


class NoFit(_NoSignal):
    signal = "fit"


class NoRestraint(_NoSignal):
    signal = "restraint"


class NoHead(_NoSignal):
    signal = "head"


class NoProgress(_NoSignal):
    signal = "progress"
