"""From a config to everything that rounds need of the model, and the check that a state folder matches it."""

import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass

from torch import Tensor

from trustfed_common.errors import TrustFedError
from trustfed_common.layout import Layout, adapter_hash
from trustfed_common.logs import log
from trustfed_common.recipe import Recipe, TrainingSpec
from trustfed_server.config import Config
from trustfed_server.rules import make_rule
from trustfed_server.rules.base import Probe, Rule
from trustfed_server.rules.context import rule_context
from trustfed_server.store import Store


@dataclass(frozen=True)
class Setup:
    """`evaluate` takes an adapter and the most rows to use. `follow` passes on new training settings."""

    recipe: Recipe
    layout: Layout
    initial: Tensor
    probe: Probe | None = None
    evaluate: Callable[[Tensor, int | None], dict[str, float]] | None = None
    follow: Callable[[TrainingSpec], None] = lambda _: None
    best_by: tuple[str, int] = ("loss", -1)
    device: str = "cpu"


def stored_recipe(store: Store) -> Recipe | None:
    saved = store.database.get("recipe")
    return Recipe.model_validate(saved) if saved else None


def load_setup(config: Config, store: Store) -> Setup:
    """Load the model, at the revision that the federation began with, and the server's own rows."""
    from trustfed_common.data.reader import read_rows
    from trustfed_common.evaluation import evaluate
    from trustfed_common.model import TunedModel
    from trustfed_server.probe import HeldOut, split_held_out

    recipe, earlier = _pinned(config, store), stored_recipe(store)
    if earlier:
        _require_same(store, earlier, recipe.model_copy(update={"fingerprint": earlier.fingerprint}))
    held_out = HeldOut([], [])
    if source := config.trust.source():
        table = read_rows(source, recipe.model.task, recipe.model.labels)
        for remark in table.remarks():
            log.warning(remark)
        # The split keeps its first seed, or a new one would show the rule rows that rounds were evaluated on.
        seed = store.database.get("split_seed", recipe.training.seed)
        seeded = recipe.model_copy(update={"training": TrainingSpec(seed=seed)})
        held_out = split_held_out(table.rows, seeded, with_probe=config.trust.probe != "none")
        log.info(f"{len(held_out.probe)} rows for the probe and {len(held_out.evaluation)} for evaluation")
    try:
        model = TunedModel(recipe, config.hardware)
    except TrustFedError as error:
        # Another name may be the same model in another place, so only now is it known to be a mistake.
        if earlier and earlier.model.name != recipe.model.name:
            raise TrustFedError(
                f"The model in {store.folder} was {earlier.model.name} and is now {recipe.model.name}.\n{error}"
            ) from error
        raise
    log.info(f"loaded {recipe.model.name} on {model.hardware.device} in {model.hardware.precision}")

    def measure(adapter: Tensor, rows: int | None) -> dict[str, float]:
        return asdict(evaluate(model, adapter, held_out.evaluation[:rows]))

    fresh = not store.history.started()
    return Setup(
        model.recipe,
        model.layout,
        _starting_adapter(config, model.layout) if config.model.adapter and fresh else model.initial,
        probe=held_out.probe_for(model),
        evaluate=measure if held_out.evaluation else None,
        follow=model.follow,
        best_by=model.task.best_by,
        device=model.hardware.device,
    )


def build_rule(config: Config, setup: Setup, store: Store) -> Rule:
    with store.database.transaction():
        store.database.set("secret", store.database.get("secret", secrets.randbits(128)))
    secret = store.database.get("secret") if config.trust.secret is None else config.trust.secret
    context = rule_context(
        setup.recipe,
        setup.layout,
        probe=setup.probe,
        faulty=config.trust.faulty,
        secret=secret,
        device=setup.device,
    )
    rule = make_rule(config.trust.rule, context)
    if rule.min_updates() > config.rounds.min_agents:
        raise TrustFedError(
            f"The rule {config.trust.rule} needs at least {rule.min_updates()} agents, and min_agents is "
            f"{config.rounds.min_agents}. Raise min_agents, lower `faulty`, or choose another rule."
        )
    return rule


def adopt(store: Store, config: Config, setup: Setup) -> None:
    """Begin a federation in a new state folder, or check that this config continues the one that is there."""
    if earlier := stored_recipe(store):
        _require_same(store, earlier, setup.recipe)
        if store.database.get("shapes") != json.loads(json.dumps(setup.layout.shapes)):
            raise TrustFedError(
                f"The model's layers are named or shaped otherwise than in {store.folder}. "
                "Run the versions of Transformers and PEFT that the federation began with."
            )
        return record_config(store, config, setup.recipe)
    # A first start that was cut short leaves one checkpoint. More are a federation's, which pruning would delete.
    if len(store.checkpoints.names()) > 1:
        raise TrustFedError(
            f"{store.folder} holds checkpoints, but its database is empty. Restore a backup, or use a new folder."
        )
    store.checkpoints.write_adapter(adapter_hash(setup.initial), setup.initial.numpy())
    with store.database.transaction():
        record_config(store, config, setup.recipe)
        store.database.set("best_by", setup.best_by)
        store.database.set("split_seed", setup.recipe.training.seed)
        store.database.set("shapes", setup.layout.shapes)
        store.history.commit("start", adapter_hash(setup.initial), "", "", [])
    return None


def record_config(store: Store, config: Config, recipe: Recipe) -> None:
    """Save the settings in force, and audit those that changed."""
    with store.database.transaction():
        before, now = store.database.get("config", {}), config.flattened()
        if changed := {
            key: now.get(key) for key in before.keys() | now.keys() if before.get(key) != now.get(key)
        }:
            store.audit.append("config", changed=changed)
        store.database.set("config", now)
        store.database.set("recipe", recipe.model_dump())


def _require_same(store: Store, earlier: Recipe, recipe: Recipe) -> None:
    if difference := earlier.incompatibility(recipe):
        raise TrustFedError(
            f"{store.folder} holds another federation: {difference}.\nRestore the setting, or use a new state folder."
        )


def _pinned(config: Config, store: Store) -> Recipe:
    recipe, earlier, before = config.recipe(), stored_recipe(store), store.database.get("config", {})
    if earlier and (before.get("model.name"), before.get("model.revision")) == (
        config.model.name,
        config.model.revision,
    ):
        model = recipe.model.model_copy(update={"revision": earlier.model.revision})
        return recipe.model_copy(update={"model": model})
    return recipe


def _starting_adapter(config: Config, layout: Layout) -> Tensor:
    from trustfed_common.export import fit_adapter, read_recipe
    from trustfed_server.admission import check_values

    assert config.model.adapter
    theirs = read_recipe(config.model.adapter)
    if (theirs.lora.rank, theirs.lora.alpha) != (config.lora.rank, config.lora.alpha):
        raise TrustFedError(
            f"{config.model.adapter} has rank {theirs.lora.rank} and alpha {theirs.lora.alpha}. Set those under [lora]."
        )
    if theirs.model.labels not in ((), config.model.labels) and config.model.labels:
        raise TrustFedError(
            f"{config.model.adapter} has the labels {list(theirs.model.labels)}. Set those, in order."
        )
    adapter = fit_adapter(config.model.adapter, layout)
    check_values(adapter)
    return adapter
