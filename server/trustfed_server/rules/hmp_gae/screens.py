"""Screens for forged updates: signs that honest training doesn't leave. Each ramps from 0 to 6."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

CEILING = 6.0
TINY = 1e-30


@dataclass(frozen=True)
class Geometry:
    """A round's updates, as `Sketcher.notes` measures them. Each field is [agents] or [agents, width]."""

    factor_norms: Tensor
    product_norms: Tensor
    mean_signs: Tensor
    folds: Tensor
    heads: Tensor
    descriptors: Tensor

    @classmethod
    def of(cls, notes: Sequence[Mapping[str, Tensor]]) -> Geometry:
        return cls(*(torch.stack([each[field.name[:-1]] for each in notes]) for field in fields(cls)))

    def log_ratios(self, among: Tensor | slice = slice(None)) -> Tensor:
        """[2, agents]: the log of each norm against the median `among` some, for factors and for products."""
        norms = torch.stack([self.factor_norms, self.product_norms]).clamp_min(TINY)
        return (norms / norms[:, among].median(1, keepdim=True).values).log()

    def clipping(self, among: Tensor | slice = slice(None)) -> Tensor:
        """The factor [agents] that brings each update within the median norm on both measures."""
        return (-self.log_ratios(among).amax(0).clamp_min(0)).exp()

    @cached_property
    def cosines(self) -> Tensor:
        directions = functional.normalize(self.folds, dim=1, eps=TINY)
        return (directions @ directions.T).fill_diagonal_(1)

    @cached_property
    def likeness(self) -> Tensor:
        """[agents, agents], from 0 to 1: how far two updates count as copies of each other."""
        return ((self.cosines - 0.8) / 0.15).clamp(0, 1)


def size_screen(geometry: Geometry, log_steps: Tensor) -> Tensor:
    """From twice the median, or a fifth of it: a site that has learned its rows sends small updates.

    An agent that takes k times the median's steps may be 1 to k times as large.
    """
    ratios = geometry.log_ratios()
    large = ratios - log_steps.clamp_min(0) - math.log(2)
    small = log_steps.clamp_max(0) - ratios - math.log(5)
    return _ramp(torch.maximum(large, small).amax(0), 0, math.log(1.2))


def opposition_screen(geometry: Geometry, trust: Tensor) -> Tensor:
    """The cosine with the sum of the others, each clipped and divided by its copies, less the agent's own copies.

    Those who oppose the rest would make the rest look opposed, so a second pass leaves them out of the sum.
    """
    cosines, copies = geometry.cosines, geometry.likeness
    lengths = geometry.factor_norms * geometry.clipping() / copies.sum(1)

    def opposition(shares: Tensor) -> Tensor:
        others = (1 - copies) * shares * lengths / lengths.max().clamp_min(TINY)
        sum_norms = ((others @ cosines) * others).sum(1).clamp_min(1e-6).sqrt()
        return _ramp(-(others * cosines).sum(1) / sum_norms, 0.35, 0.05)

    return opposition(trust * (-opposition(trust)).exp())


def sign_screen(geometry: Geometry) -> Tensor:
    """Honest updates raise about as many values as they lower."""
    return _ramp((geometry.mean_signs - geometry.mean_signs.quantile(0.5)).abs(), 0.08, 0.03)


def _ramp(values: Tensor, start: float, unit: float) -> Tensor:
    return ((values - start) / unit).clamp(0, CEILING)
