"""Any trust rule on plain state dicts, with no server and no network."""

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trustfed_common.errors import Refusal, TrustFedError
from trustfed_common.files import write_atomically
from trustfed_common.layout import Layout
from trustfed_server.admission import check_rows, check_values
from trustfed_server.rules import DEFAULT_RULE, make_rule
from trustfed_server.rules.base import Probe, Rule, RuleContext, State, Update
from trustfed_server.verdict import Verdict

StateDict = Mapping[str, Tensor]
Tuned = StateDict | Callable[[], StateDict]
"""An agent's tuned tensors, or a function that reads them when they are needed and may raise `Refusal`."""


@dataclass(frozen=True)
class Aggregate:
    """One round's result. Every agent has a verdict, and `left_out` says what was wrong with a bad update."""

    state_dict: dict[str, Tensor]
    verdicts: Mapping[str, Verdict]
    left_out: Mapping[str, str]

    @property
    def weights(self) -> dict[str, float]:
        return {agent: verdict.weight for agent, verdict in self.verdicts.items()}


class Aggregator:
    """Runs one rule round after round, and keeps what it remembers about each agent by name.

    The default rule needs a `probe`, or `probe="none"`. `faulty` is the attacker count, for rules that need
    one. `lora_scale` is alpha ÷ rank. Set `equal_steps` only if every agent takes the same number of local
    steps. `secret` seeds the rule's randomness: agents must not learn it.
    """

    def __init__(
        self,
        rule: str = DEFAULT_RULE,
        *,
        probe: Probe | Literal["none"] | None = None,
        faulty: int | None = None,
        lora_scale: float = 2.0,
        equal_steps: bool = False,
        secret: int | None = None,
    ) -> None:
        if rule == DEFAULT_RULE and probe is None:
            raise TrustFedError(f'{rule} is far stronger with a probe. Pass `probe`, or choose probe="none".')
        if isinstance(probe, str | Path) and probe != "none":
            raise TrustFedError('`probe` is "none" or an object. `open_probe` makes one from a file.')
        self.name = rule
        self.agents: frozenset[str] = frozenset()
        """Every agent whose update has been weighed so far."""
        self._probe = None if isinstance(probe, str) else probe
        self._faulty, self._lora_scale, self._equal_steps = faulty, lora_scale, equal_steps
        self._secret = secrets.randbits(63) if secret is None else secret
        self._rule: Rule | None = None
        self._state: State = {}

    def min_updates(self, base: StateDict) -> int:
        """The fewest usable updates that a round on `base` needs."""
        return self._rule_for(base).min_updates()

    def aggregate(
        self, base: StateDict, tuned: Mapping[str, Tuned], rows: Mapping[str, int] | None = None
    ) -> Aggregate:
        """One round. `tuned` holds each agent's tensors after it trained from `base`. No input is changed.

        With no `rows`, agents count equally. The result is fp32 on the CPU; integer tensors keep the
        base's values. A round needs usable updates from a majority, and leaves no trace if it fails.
        """
        rows = dict.fromkeys(tuned, 1) if rows is None else rows
        if unmatched := rows.keys() ^ tuned.keys():
            raise TrustFedError(f"Give one row count for each agent. That fails for {min(unmatched)!r}.")
        rule = self._rule_for(base)
        layout = rule.context.layout
        start = layout.flatten(_floating(base)).cpu()
        if not start.isfinite().all():
            raise TrustFedError("The base holds NaN or infinity.")
        fixed = {name: tensor for name, tensor in base.items() if name not in layout.shapes}

        updates, refusals = [], {}
        for agent, source in tuned.items():
            read = _change_reader(source, layout, start, fixed)
            try:
                change = read()
                check_rows(rows[agent])
                check_values(change)
            except Refusal as refusal:
                refusals[agent] = refusal.with_traceback(None)
            else:
                notes = rule.describe(start, Update.of(agent, rows[agent], change), self._state)
                updates.append(Update(agent, rows[agent], read, notes=notes))
        if len(updates) < (needed := max(rule.min_updates(), len(tuned) // 2 + 1)):
            causes = "".join(f"\n{agent!r}: {refusal}." for agent, refusal in list(refusals.items())[:3])
            found = f"{len(updates)} of {len(tuned)}"
            raise TrustFedError(f"{self.name} needs {needed} usable updates here, and has {found}.{causes}")

        outcome = rule.aggregate(start, updates, self._state)
        self._state, self.agents = outcome.state, self.agents | outcome.verdicts.keys()
        result = {**fixed, **layout.unflatten(start + outcome.change)}
        refused = {agent: Verdict(0.0, 0.0, (f"refused: {each.reason}",)) for agent, each in refusals.items()}
        return Aggregate(
            state_dict={name: result[name].to("cpu", copy=True) for name in base},
            verdicts={agent: refused.get(agent) or outcome.verdicts[agent] for agent in tuned},
            left_out={agent: str(refusal) for agent, refusal in refusals.items()},
        )

    def save(self, path: str | Path) -> None:
        """Write the rule's memory and its secret to one owner-only safetensors file."""
        shapes = self._rule.context.layout.shapes if self._rule else None
        facts = {"rule": self.name, "secret": self._secret, "agents": sorted(self.agents), "shapes": shapes}
        write_atomically(Path(path), safetensors.torch.save(dict(self._state), {"facts": json.dumps(facts)}))

    def load(self, path: str | Path) -> None:
        """Carry on from a file that `save` wrote for the same rule."""
        try:
            with safe_open(path, "pt") as file:
                facts = json.loads(file.metadata()["facts"])
                state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            rule, secret, agents, shapes = (facts[key] for key in ("rule", "secret", "agents", "shapes"))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise TrustFedError(f"Cannot read a rule's state from {path}: {error}") from error
        if rule != self.name:
            raise TrustFedError(f"{path} is the state of the rule {rule}. Start a new one for {self.name}.")
        self._secret, self._state, self.agents = secret, state, frozenset(agents)
        self._rule = self._build(Layout(shapes)) if shapes else None

    def _build(self, layout: Layout) -> Rule:
        context = RuleContext(
            layout,
            probe=self._probe,
            faulty=self._faulty,
            secret=self._secret,
            equal_steps=self._equal_steps,
            lora_scale=self._lora_scale,
        )
        return make_rule(self.name, context)

    def _rule_for(self, base: StateDict) -> Rule:
        layout = Layout.of(_floating(base))
        if not layout.size:
            raise TrustFedError("The base has no floating-point tensors.")
        if self._rule is None or (not self.agents and self._rule.context.layout.shapes != layout.shapes):
            self._rule = self._build(layout)
        try:
            self._rule.context.layout.check(layout.shapes)
        except Refusal as refusal:
            raise TrustFedError(
                f"The rule's state is of another adapter than this base: {refusal}."
            ) from None
        return self._rule


def _floating(tensors: StateDict) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


def _change_reader(source: Tuned, layout: Layout, start: Tensor, fixed: StateDict) -> Callable[[], Tensor]:
    """The change is worked out anew at each call, so a rule that takes one at a time holds only one."""

    def read() -> Tensor:
        given = source() if callable(source) else source
        tensors = {name: tensor for name, tensor in given.items() if name not in fixed}
        for name, tensor in tensors.items():
            if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
                raise Refusal("dtype", f"{name[:200]!r} is not a floating-point tensor")
        return layout.flatten(tensors).cpu().sub_(start)

    return read
