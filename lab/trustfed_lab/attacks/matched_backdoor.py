"""A backdoor that its size doesn't give away."""

from torch import Tensor
from torch.nn.functional import normalize

from trustfed_lab.attacks.backdoor import Backdoor
from trustfed_lab.attacks.base import Attacker, Scene


class MatchedBackdoor(Backdoor):
    """The backdoor's update, at `strength` times the honest median norm."""

    def change(self, scene: Scene, attacker: Attacker) -> Tensor:
        return self.strength * scene.honest_norm() * normalize(super().change(scene, attacker), dim=0)
