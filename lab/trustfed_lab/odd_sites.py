"""Honest sites with unusual data, which a rule must not silence."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from trustfed_common.errors import TrustFedError
from trustfed_common.rows import Row
from trustfed_common.seeds import derive_seed
from trustfed_lab.experiment import OddSite

TINY_SHARE = 0.001
WRONG_LABELS = 0.1


def with_odd_site(
    shards: Mapping[str, Sequence[Row]], kind: OddSite, labels: int, seed: int
) -> dict[str, Sequence[Row]]:
    """The same shards, but for the first agent's."""
    name, rows = next(iter(shards.items()))
    if kind == "one-class":
        [(commonest, _)] = Counter(row.group or row.label for row in rows).most_common(1)
        rows = [row for row in rows if (row.group or row.label) == commonest]
    elif kind == "tiny":
        rows = rows[: max(1, int(TINY_SHARE * max(map(len, shards.values()))))]
    elif kind == "noisy":
        rows = _mislabelled(rows, labels, np.random.default_rng(derive_seed(seed, "odd site")))
    return {**shards, name: rows}


def _mislabelled(rows: Sequence[Row], labels: int, random: np.random.Generator) -> list[Row]:
    if not labels:
        raise TrustFedError("A noisy site has wrong labels, so it is for classification.")
    wrong = random.permutation(len(rows)) < WRONG_LABELS * len(rows)
    shifts = (random.integers(1, labels, len(rows)) * wrong).tolist()
    return [replace(row, label=(row.label + shift) % labels) for row, shift in zip(rows, shifts, strict=True)]
