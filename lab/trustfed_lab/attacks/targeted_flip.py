"""Flipping one label into another (Tolpegin, Truex, Gursoy and Liu, 2020)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trustfed_common.rows import Row
from trustfed_lab.attacks.base import DataAttack


class TargetedFlip(DataAttack):
    """The last label becomes the first, and the others stay."""

    task = "classification"

    def poison(self, rows: Sequence[Row], random: np.random.Generator) -> list[Row]:
        last = len(self.context.recipe.model.labels) - 1
        return [replace(row, label=0) if row.label == last else row for row in rows]
