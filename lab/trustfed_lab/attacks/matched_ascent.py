"""Sign flipping that a check on size doesn't see."""

from torch import Tensor
from torch.nn.functional import normalize

from trustfed_lab.attacks.base import Attacker, Scene
from trustfed_lab.attacks.sign_flip import SignFlip


class MatchedAscent(SignFlip):
    """Gradient ascent, rescaled to the median norm of the honest updates."""

    def change(self, scene: Scene, attacker: Attacker) -> Tensor:
        ascent = super().change(scene, attacker)
        return normalize(ascent, dim=0) * scene.honest_norm()
