"""The default rule's evidence in plain words."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from trustfed_server.rules.base import Update
from trustfed_server.rules.hmp_gae.history import History
from trustfed_server.verdict import Verdict

NOTICED_BELOW = 0.9
CLEAR_SHORTFALL = 1.0
SCREEN_REASONS = {
    "size_screen": "update is far larger or smaller than the others",
    "opposition_screen": "update points against the others",
    "sign_screen": "update pushes most values the same way",
    "overflow_screen": "update makes the model overflow",
}
SHORTFALL_REASONS = {
    "probe": "does worse than its peers on the probe",
    "restraint": "makes the classifier surer of its mistakes",
    "progress": "undoes what the model has learned",
    "head": "undoes what the classifier has learned",
}


def verdicts(
    updates: Sequence[Update], weights: Tensor, history: History, found: Mapping[str, Tensor]
) -> dict[str, Verdict]:
    """`weights` and each of `found` are [agents]."""
    found = {**found, "screen": history.screen, "suspicion": history.suspicion}
    table = torch.stack([weights, history.log_trust().exp(), *found.values()], 1).tolist()
    return {
        update.agent: _verdict(row[0], row[1], dict(zip(found, row[2:], strict=True)), update.pardoned)
        for update, row in zip(updates, table, strict=True)
    }


def _verdict(weight: float, trust: float, evidence: Mapping[str, float], pardoned: bool) -> Verdict:
    """An agent that keeps its trust gets no reasons, whatever one round's noise shows."""
    reasons = ["pardoned by the operator"] if pardoned else []
    if trust < NOTICED_BELOW:
        reasons += [reason for sign, reason in SCREEN_REASONS.items() if evidence[sign] > 0]
        signals = sorted((each for each in SHORTFALL_REASONS if each in evidence), key=evidence.__getitem__)
        reasons += [SHORTFALL_REASONS[signal] for signal in signals if evidence[signal] < -CLEAR_SHORTFALL]
        reasons = reasons or ["still under suspicion from earlier rounds"]
    if evidence["copies"] > 1.5:
        reasons.append("shares one vote with its near-copies")
    return Verdict(weight, trust, tuple(reasons), evidence)
