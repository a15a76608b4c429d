"""An attack that knows the rule, its state and its probe."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from trustfed_common.errors import TrustFedError
from trustfed_lab.attacks.base import Attack, Scene, Trial
from trustfed_lab.attacks.label_flip import LabelFlip
from trustfed_lab.attacks.sign_flip import SignFlip
from trustfed_lab.attacks.swap_responses import SwapResponses

DATA_ATTACKS = {"classification": LabelFlip, "causal-lm": SwapResponses}
TRIES = 3


class Search(Attack):
    """Each round, the most harmful update that keeps a share `strength` of the weight of an honest one.

    It blends honest training with each of three poisons, at the honest median norm, and bisects for the largest
    dose that the rule lets through. Of the three, it sends the one that leaves the model with the highest loss.
    """

    default_strength = 0.5

    def forge(self, scene: Scene) -> list[Tensor]:
        if scene.rehearse is None:
            raise TrustFedError("The attack search needs to try the rule, which only `simulate` allows.")
        rehearse, size = scene.rehearse, scene.honest_norm()
        cover = [scene.train(attacker.batches) for attacker in scene.attackers]
        plain = rehearse(cover)
        enough = self.strength * min(plain.weight, self.context.attackers / self.context.agents)
        found: list[tuple[list[Tensor], Trial]] = []
        for poison in self._poisons(scene):
            dose, best = 1.0, None
            for halving in range(1, TRIES + 1):
                blend = normalize(torch.stack(cover)).lerp(normalize(torch.stack(list(poison))), dose)
                changes = list(size * normalize(blend))
                trial = rehearse(changes)
                if trial.weight < enough:
                    dose -= 0.5**halving
                    continue
                best, dose = (changes, trial), dose + 0.5**halving
                if dose > 1:
                    break
            found += [best] if best else []
        return max(found, key=lambda each: each[1].loss())[0] if found else cover

    def _poisons(self, scene: Scene) -> list[Sequence[Tensor]]:
        return [
            DATA_ATTACKS[self.context.recipe.model.task](self.context).forge(scene),
            SignFlip(self.context).forge(scene),
            [-scene.honest().mean(0)] * len(scene.attackers),
        ]
