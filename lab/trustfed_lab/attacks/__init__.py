"""The attacks, by name. Importing this package imports no torch."""

import math
from typing import TYPE_CHECKING

from trustfed_common.errors import TrustFedError
from trustfed_common.plugins import load_class

if TYPE_CHECKING:
    from trustfed_common.recipe import TaskName
    from trustfed_lab.attacks.base import Attack, AttackContext

NO_ATTACK = "none"
ATTACKS = {
    NO_ATTACK: "trustfed_lab.attacks.none:NoAttack",
    "label-flip": "trustfed_lab.attacks.label_flip:LabelFlip",
    "random-flip": "trustfed_lab.attacks.random_flip:RandomFlip",
    "targeted-flip": "trustfed_lab.attacks.targeted_flip:TargetedFlip",
    "swap-responses": "trustfed_lab.attacks.swap_responses:SwapResponses",
    "corrupt-responses": "trustfed_lab.attacks.corrupt_responses:CorruptResponses",
    "sign-flip": "trustfed_lab.attacks.sign_flip:SignFlip",
    "noise": "trustfed_lab.attacks.noise:Noise",
    "alie": "trustfed_lab.attacks.alie:Alie",
    "alie-auto": "trustfed_lab.attacks.alie:AlieAuto",
    "ipm": "trustfed_lab.attacks.ipm:Ipm",
    "ipm-100": "trustfed_lab.attacks.ipm:Ipm100",
    "adaptive-clustering": "trustfed_lab.attacks.adaptive_clustering:AdaptiveClustering",
    "min-max": "trustfed_lab.attacks.min_max:MinMax",
    "mimic": "trustfed_lab.attacks.mimic:Mimic",
    "backdoor": "trustfed_lab.attacks.backdoor:Backdoor",
    "matched-backdoor": "trustfed_lab.attacks.matched_backdoor:MatchedBackdoor",
    "gauge": "trustfed_lab.attacks.gauge:Gauge",
    "free-rider": "trustfed_lab.attacks.free_rider:FreeRider",
    "matched-ascent": "trustfed_lab.attacks.matched_ascent:MatchedAscent",
    "honest-head": "trustfed_lab.attacks.honest_head:HonestHead",
    "search": "trustfed_lab.attacks.search:Search",
}


def find_attack(spec: str, task: TaskName | None = None) -> tuple[type[Attack], float | None]:
    """The class and the strength that `NAME`, `module:Class` or either with `@STRENGTH` stands for."""
    from trustfed_lab.attacks.base import Attack

    name, given, number = spec.partition("@")
    attack: type[Attack] = load_class(name, ATTACKS, Attack)
    if task and attack.task not in (None, task):
        fitting = [each for each in ATTACKS if find_attack(each)[0].task == task]
        raise TrustFedError(
            f"The attack {name} is for {attack.task}. Data attacks on {task}: {', '.join(fitting)}."
        )
    if not given:
        return attack, None
    if attack.default_strength is None:
        raise TrustFedError(f"The attack {name} has no strength. Leave out @{number}.")
    try:
        strength = float(number)
    except ValueError:
        strength = math.nan
    if not math.isfinite(strength):
        raise TrustFedError(f"The strength in {spec!r} must be a number, as in ipm@0.5.")
    return attack, strength


def make_attack(spec: str, context: AttackContext) -> Attack:
    attack, strength = find_attack(spec, context.recipe.model.task)
    return attack(context, strength)
