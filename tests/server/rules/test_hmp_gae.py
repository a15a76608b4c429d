from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from trustfed_common.layout import Layout
from trustfed_lab.adversary import deviation, disguised
from trustfed_lab.synthetic import LAYOUTS, noise
from trustfed_server.rules import make_rule
from trustfed_server.rules.base import RuleContext, Update
from trustfed_server.rules.hmp_gae.autoencoder import RESIDUAL_BOUND, Autoencoder, Graph
from trustfed_server.rules.hmp_gae.history import History
from trustfed_server.rules.hmp_gae.prior import prior
from trustfed_server.rules.hmp_gae.shares import Mix, fitted
from trustfed_server.rules.hmp_gae.sketch import Sketcher

LAYOUT = Layout(LAYOUTS["small"]().shapes | {"classifier.weight": (4, 64)})
BASE = 0.05 * noise(LAYOUT.size, "base")


def rule(**context):
    return make_rule("hmp-gae", RuleContext(LAYOUT, **context))


def honest(agents=5, number=0):
    shared = noise(LAYOUT.size, "shared", number)
    return {f"honest-{at}": 1e-3 * (shared + noise(LAYOUT.size, at, number)) for at in range(agents)}


def weigh(changes, state=None, using=None, rows=None):
    updates = [Update.of(name, (rows or {}).get(name, 100), change) for name, change in changes.items()]
    return (using or rule()).aggregate(BASE, updates, state or {})


def untrained(state):
    return {key: value for key, value in state.items() if not key.startswith("network/")}


def gauged(change, factor=4.0):
    tuned = BASE + change
    for a, b in LAYOUT.factors(tuned):
        a /= factor
        b *= factor
    return tuned - BASE


FORGERIES = {
    "noise": (lambda good: 0.1 * noise(LAYOUT.size, "forged"), "larger or smaller"),
    "nothing": (lambda good: torch.zeros(LAYOUT.size), "larger or smaller"),
    "gauge": (lambda good: gauged(good[0]), "larger or smaller"),
    "opposite": (lambda good: -1.3 * good.mean(0), "points against"),
    "shifted": (lambda good: good.mean(0) - good.std(0), "same way"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forgeries_are_screened_out_in_their_first_round(forgery):
    forge, reason = FORGERIES[forgery]
    changes = honest()
    forged = forge(torch.stack(list(changes.values())))
    verdicts = weigh(changes | {"bad-0": forged, "bad-1": forged}).verdicts
    assert verdicts["bad-0"].weight + verdicts["bad-1"].weight < 0.02
    assert reason in " ".join(verdicts["bad-0"].reasons)
    assert all(verdicts[name].trust > 0.99 for name in changes)


@pytest.mark.parametrize("forgery", FORGERIES)
def test_agents_who_are_shut_out_change_nothing_whatever_rows_they_claim(forgery):
    changes, rows = honest(), {"honest-0": 900, "honest-1": 7, "bad-0": 10**9, "bad-1": 10**9}
    forged = FORGERIES[forgery][0](torch.stack(list(changes.values())))
    attacked = weigh(changes | {"bad-0": forged, "bad-1": forged}, rows=rows)
    assert torch.equal(attacked.change, weigh(changes, rows=rows).change)


def test_a_large_minority_that_opposes_does_not_make_the_honest_look_opposed():
    changes = {f"honest-{at}": 1e-3 * noise(LAYOUT.size, at) for at in range(4)}
    against = -2 * torch.stack(list(changes.values())).mean(0)
    verdicts = weigh(changes | dict.fromkeys(["bad-0", "bad-1", "bad-2"], against)).verdicts
    assert [verdicts[name].evidence["opposition_screen"] for name in changes] == [0] * 4
    assert verdicts["bad-0"].weight == 0


def test_a_head_that_amplifies_itself_is_shut_out_though_it_agrees_with_the_others():
    changes = honest(7)
    for name in ("honest-0", "honest-1"):
        changes[name][LAYOUT.head] += 0.016 * BASE[LAYOUT.head]
    verdicts = weigh(changes).verdicts
    assert [each.weight == 0 for each in verdicts.values()] == [True] * 2 + [False] * 5
    assert verdicts["honest-0"].reasons == ("makes the classifier surer of its mistakes",)


def test_colluders_cannot_hide_their_opposition_in_private_noise():
    changes = honest()
    against = -torch.stack(list(changes.values())).mean(0)
    forged = {f"bad-{at}": disguised(against, 1.7, np.random.default_rng(at)) for at in range(2)}
    verdicts = weigh(changes | forged).verdicts
    assert verdicts["bad-0"].weight == verdicts["bad-1"].weight == 0


@pytest.mark.parametrize("agents", [1, 2, 3, 4, 40])
def test_a_clean_federation_of_any_size_has_no_scapegoat(agents):
    using, state = rule(), {}
    for number in range(4):
        outcome = weigh(honest(agents, number), state, using)
        state = outcome.state
        assert [each.weight for each in outcome.verdicts.values()] == pytest.approx([1 / agents] * agents)
        assert not any(each.reasons for each in outcome.verdicts.values())


def test_a_site_that_has_learned_its_rows_is_not_punished_for_small_updates():
    changes = honest()
    changes["honest-0"] /= 3
    assert weigh(changes).verdicts["honest-0"].trust > 0.99


def test_by_epochs_a_site_with_more_rows_may_send_more():
    changes, rows = honest(), {"honest-0": 1000, "honest-1": 5}
    changes["honest-0"] *= 6
    changes["honest-1"] /= 12
    by_epochs = weigh(changes, using=rule(equal_steps=False), rows=rows).verdicts
    assert min(each.trust for each in by_epochs.values()) > 0.99
    assert weigh(changes, rows=rows).verdicts["honest-0"].trust < 0.05


def test_copies_share_one_vote_and_keep_their_trust():
    changes = honest()
    verdicts = weigh(changes | dict.fromkeys(["mimic-0", "mimic-1"], changes["honest-0"])).verdicts
    assert sum(verdicts[name].weight for name in ("honest-0", "mimic-0", "mimic-1")) == pytest.approx(0.2)
    assert verdicts["honest-0"].trust == 1


def test_a_pardon_restores_weight_and_keeps_clipping():
    updates = [Update.of(name, 100, change) for name, change in honest().items()]
    huge = replace(Update.of("huge", 100, noise(LAYOUT.size, "huge")), pardoned=True)
    outcome = rule().aggregate(BASE, [*updates, huge], {})
    assert outcome.verdicts["huge"].weight == pytest.approx(1 / 6)
    assert outcome.change.norm() < updates[0].change().norm()


def test_absence_clears_nothing():
    using, state = rule(), weigh(honest() | {"bad": noise(LAYOUT.size, "forged")}).state
    record = state["agent/bad"]
    for number in range(1, 4):
        state = weigh(honest(4, number), state, using).state
    assert torch.equal(state["agent/bad"], record)
    returned = honest(4, 9) | {"bad": honest(5, 9)["honest-4"]}
    assert weigh(returned, state, using).verdicts["bad"].weight < 0.01


def test_each_offence_takes_longer_to_live_down():
    history, recoveries = History(*torch.zeros(4, 1)), []
    for _ in range(3):
        for _ in range(3):
            history = history.judged(torch.tensor([6.0]))
        recoveries.append(0)
        while history.log_trust() < 0:
            history = history.judged(torch.zeros(1))
            recoveries[-1] += 1
    assert recoveries == [5, 10, 14]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 10**10), st.integers(1, 30)), min_size=1, max_size=25))
def test_no_minority_holds_half_the_prior_whatever_it_claims(agents):
    shares = prior(*torch.tensor(agents, dtype=torch.float32).T)
    assert shares.sum() == pytest.approx(1, abs=1e-5)
    assert shares.sort(descending=True).values[: (len(agents) - 1) // 2].sum() < 0.5


def test_a_newcomer_starts_near_an_equal_share():
    shares = prior(torch.full([5], 5000.0), torch.tensor([30.0, 30, 30, 30, 1]))
    assert shares[-1] == pytest.approx(0.2)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 999), st.integers(3, 32))
def test_fitted_shares_stay_within_their_bounds_and_lower_the_loss(seed, agents):
    random = torch.Generator().manual_seed(seed)
    start = (3 * torch.randn(agents, generator=random)).softmax(0)
    shifts = torch.randn(agents, 40, 4, generator=random) + 3 * torch.randn(agents, 1, 4, generator=random)
    mix = Mix(torch.zeros(40, 4), torch.arange(40) % 4, torch.full([40], 1 / 40), shifts)
    shares = fitted(mix, start)
    assert shares.sum() == pytest.approx(1, abs=1e-4)
    assert (shares >= 0.599 * start.clamp_max(1 / agents)).all() and (shares <= 2.001 * start + 1e-6).all()
    old, new = (cross_entropy(torch.tensordot(each, shifts, 1), mix.targets) for each in (start, shares))
    assert new < old + 1e-3


def test_the_sketch_measures_products_and_ignores_the_gauge():
    sketcher, change = Sketcher(RuleContext(LAYOUT, lora_scale=1)), honest()["honest-0"]
    products = sketcher.products(BASE, change)
    assert products.norm() == pytest.approx(deviation(LAYOUT, BASE, change), rel=0.1)
    assert torch.cosine_similarity(products, sketcher.products(BASE, gauged(change)), dim=0) > 0.9999


def test_the_autoencoders_loss_falls_and_its_training_carries_on_in_the_next_round():
    states = [{}]
    for _ in range(3):
        states.append(weigh(honest(), states[-1]).state)
    afresh = weigh(honest(), untrained(states[2])).state
    assert states[3]["loss"][-1] < states[1]["loss"][0]
    assert states[3]["loss"][0] < afresh["loss"][0]


def test_what_the_autoencoder_has_learned_affects_the_weights():
    def changes(number):
        stray = noise(LAYOUT.size, "stray", number) + 0.25 * noise(LAYOUT.size, "shared", number)
        return honest(7, number) | {"honest-0": 1.4e-3 * stray}

    using, state = rule(), {}
    for number in range(3):
        state = weigh(changes(number), state, using).state
    with_it, without = (
        weigh(changes(3), each, using).verdicts["honest-0"].trust for each in (state, untrained(state))
    )
    assert abs(with_it - without) > 0.005 * without


def test_a_nodes_own_evidence_is_masked_and_the_residual_is_bounded():
    generator = torch.Generator().manual_seed(0)
    traits, evidence = torch.randn(7, 5, generator=generator), torch.randn(7, 3, generator=generator)
    graph = Graph.build(traits, evidence, torch.ones(7, dtype=torch.bool), torch.ones(7))
    autoencoder = Autoencoder(5, 3, generator)
    assert not autoencoder.expected(graph).any()
    autoencoder.residual_weights.data.normal_(generator=generator)
    moved = replace(graph, deviation=graph.deviation + 5 * (torch.arange(7) == 0)[:, None])
    assert torch.equal(autoencoder.expected(moved)[0], autoencoder.expected(graph)[0])
    assert not torch.equal(autoencoder.expected(moved)[1:], autoencoder.expected(graph)[1:])
    assert autoencoder.expected(moved).abs().max() <= RESIDUAL_BOUND


def test_the_rule_is_not_told_the_number_of_attackers():
    assert rule(faulty=2).context.faulty is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_gives_the_cpus_weights():
    changes = honest() | {"bad": noise(LAYOUT.size, "forged")}
    on_cpu, on_gpu = (weigh(changes, weigh(changes).state, rule(device=device)) for device in ("cpu", "cuda"))
    assert on_gpu.change.is_cuda
    torch.testing.assert_close(on_gpu.change.cpu(), on_cpu.change, atol=1e-6, rtol=1e-3)
