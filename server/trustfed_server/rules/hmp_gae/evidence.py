"""Evidence about a round's updates, and the charges that it supports.

Each signal is in units of its spread among honest agents, and more is better.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

SIGNALS = ("fit", "restraint", "head", "progress")
RESTRAINT_SPREAD = 0.06
UNSURE = (-0.3, -0.15)
"""The overconfidence at which restraint counts for nothing, and in full."""
HEAD_SPREAD = 0.08
PROGRESS_SPREAD = 0.035
ENOUGH_AGREEMENT = 0.5
ENOUGH_FIT = 0.25
WIDENING = 0.6
SKEW_LEEWAY = 1.5
AIM_LEEWAY = 50.0
CHANCE_AIM = 0.08
ONLY_BIAS = (3.5, 2.0)
"""The skews at which aim counts for nothing, and in full."""
MOST_LEEWAY = 6.0
DOUBT = 2.5
"""Where a probe can speak, geometry alone must be this many times as clear. Skewed sites have odd geometry."""
LIMIT = 1e4


def agreement(folds: Tensor, learned: Tensor, shares: Tensor) -> Tensor:
    """Each update's cosine [agents] with all that has been learned plus the mean of the other updates.

    `folds` [agents, width] and `learned` [width] are sketches.
    """
    weighted = shares[:, None] * folds
    others = (weighted.sum(0) - weighted) / (shares.sum() - shares).clamp_min(1e-3)[:, None]
    return enough(functional.cosine_similarity(folds, learned + others, dim=1), ENOUGH_AGREEMENT)


def restraint(heads: Tensor, classifier: Tensor) -> Tensor:
    """Low [agents] for changes to the head that amplify the `classifier` as it is. Arguments are sketches.

    Gradient ascent makes the model sure of its mistakes. Honest training has no such drift once it is calibrated.
    """
    return -functional.cosine_similarity(heads, classifier[None], dim=1).clamp_min(0) / RESTRAINT_SPREAD


def need_for_restraint(overconfidence: Tensor) -> Tensor:
    """From 1 to 0. Honest training amplifies a model that is too unsure, and gradient ascent doesn't."""
    return _between(overconfidence, *UNSURE)


def enough(values: Tensor, share: float) -> Tensor:
    """Cap at a share of the median, so that doing less good than the others is no offence in itself."""
    return values.clamp_max(share * values.median().clamp_min(0))


def stacked(signals: Mapping[str, Tensor]) -> Tensor:
    """[agents, SIGNALS]. A signal that can't be had is zero for everyone.

    Where the typical agent does badly, as under extreme skew, honest ones differ more, and the unit grows.
    """
    blank = torch.zeros_like(next(iter(signals.values())))
    table = torch.stack([signals.get(name, blank) for name in SIGNALS], 1).clamp(-LIMIT, LIMIT)
    return table / (-WIDENING * table.quantile(0.5, dim=0)).clamp_min(1)


def forgetting(scores: Tensor, convicted: Tensor) -> Tensor:
    """How much worse [agents] the fit may be, since a site with few classes forgets the others.

    While the model knows little, that shows as skew. Later, such a site is known by its aim. Between the two,
    relabelling has some aim too, so it doesn't clear those already `convicted`. Nor does it count in a shift that is
    nearly all bias, as gradient ascent's is.
    """
    _, skew, aim = scores.unbind(1)
    for_skew = SKEW_LEEWAY * (skew - skew.quantile(0.25)).clamp_min(0)
    for_aim = (
        (AIM_LEEWAY * (aim - CHANCE_AIM)).clamp(0, MOST_LEEWAY) * _between(skew, *ONLY_BIAS) * ~convicted
    )
    return (for_skew + for_aim).clamp_max(MOST_LEEWAY)


def charges(margins: Tensor, leeway: Tensor | None) -> dict[str, Tensor]:
    """Each charge's margin [agents], from the signals' [agents, SIGNALS]. There is no `leeway` with no probe."""
    fit, restrained, head, progress = margins.unbind(1)
    if leeway is None:
        return {"restraint": restrained, "head": head, "progress": progress}
    return {
        "probe": fit + leeway,
        "restraint": restrained,
        "head": head / DOUBT,
        "progress": progress / DOUBT,
    }


def _between(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)
