"""The strategy in Flower's own simulation runtime: real ServerApp, ClientApp, grid and messages.

Only the pool that runs ClientApps is swapped, from Ray to this process, so that no socket is opened.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server.superlink.fleet.vce.backend import Backend
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from flwr.supercore import telemetry

from trustfed.flower import TrustWeighted
from trustfed_common.errors import TrustFedError
from trustfed_server.offline import Aggregator

# Flower read the variable on import, and sends events from a thread that outlives a run. So this stays off.
telemetry.FLWR_TELEMETRY_ENABLED = "0"

SHAPES = {"q.lora_A.weight": (4, 64), "q.lora_B.weight": (64, 4), "score.weight": (3, 64)}
START, TARGET = (
    [
        np.random.default_rng([seed, *shape]).normal(0, 0.1, shape).astype(np.float32)
        for shape in SHAPES.values()
    ]
    for seed in (0, 1)
)
NODES = 13
GARBAGE = Array(dtype="float32", shape=(3, 64), stype="numpy.ndarray", data=b"not an array")


class InProcess(Backend):
    num_workers = 1

    def build(self, app_fn):
        self.app = app_fn()

    def is_worker_idle(self):
        return True

    def terminate(self):
        pass

    def process_message(self, message, context):
        return self.app(message, context), context


def reply_of(site, behaviour, arrays, round_number):
    """An honest site moves a third of the way to the target, with noise."""
    generator = np.random.default_rng([site, round_number])
    now = arrays.to_numpy_ndarrays()
    changes = [
        (goal - each) / 3 + generator.normal(0, 0.04, each.shape)
        for goal, each in zip(TARGET, now, strict=True)
    ]
    factor = {"reversed": -10, "nan": np.nan}.get(behaviour, 1)
    tuned = [
        Array((each + factor * change).astype(np.float32)) for each, change in zip(now, changes, strict=True)
    ]
    if behaviour == "garbage":
        tuned[-1] = GARBAGE
    if behaviour == "crash":
        raise RuntimeError("out of memory")
    metrics = {"num-examples": 100 + site, "loss": 1.0 if behaviour == "honest" else 1000.0}
    metrics |= {"no-rows": {"num-examples": 0}, "odd-metrics": {"loss": [1.0]}}.get(behaviour, {})
    record = ArrayRecord(dict(zip(arrays, tuned[: -1 if behaviour == "short" else None], strict=False)))
    return RecordDict({"arrays": record, "metrics": MetricRecord(metrics)})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Several runs on one set of nodes. A run's configuration says how the first sites behave."""
    client, server, nodes, results = ClientApp(), ServerApp(), {}, {}

    def answer(message, context):
        site, config = context.node_config["partition-id"], message.content["config"]
        nodes[site] = str(context.node_id)
        behaviour = dict(enumerate(behaviours)).get(site, "honest")
        return Message(
            reply_of(site, behaviour, message.content["arrays"], config["server-round"]), reply_to=message
        )

    client.train()(answer)
    client.evaluate()(answer)
    named = ArrayRecord({name: Array(each) for name, each in zip(SHAPES, START, strict=True)})
    everyone = {"min_train_nodes": NODES, "min_available_nodes": NODES, "fraction_evaluate": 0.0}
    attack = ["reversed"] * 3
    faults = ["nan", "garbage", "crash", "no-rows", "short", "odd-metrics"]
    plans = {
        "fedavg": (FedAvg(**everyone), named, attack, 3),
        "mean": (TrustWeighted(Aggregator("mean"), **everyone), named, attack, 3),
        "default": (TrustWeighted(Aggregator(probe="none", secret=1), **everyone), named, attack, 3),
        "list": (
            TrustWeighted(Aggregator(probe="none", secret=1), names=list(SHAPES), **everyone),
            ArrayRecord(START),
            attack,
            3,
        ),
        "faults": (
            TrustWeighted(Aggregator("mean"), **everyone | {"fraction_evaluate": 1.0}),
            named,
            faults,
            1,
        ),
        "minority": (TrustWeighted(Aggregator("mean"), **everyone), named, ["nan"] * 7, 1),
    }
    behaviours = []

    @server.main()
    def main(grid, context):
        for name, (strategy, arrays, behaviours[:], rounds) in plans.items():
            results[name] = SimpleNamespace(
                strategy=strategy, result=strategy.start(grid, arrays, rounds), nodes=nodes
            )

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLWR_TELEMETRY_ENABLED", "0")
        patch.setenv("FLWR_DISABLE_UPDATE_CHECK", "1")
        patch.setenv("FLWR_HOME", str(tmp_path_factory.mktemp("flower")))
        pool = SimpleNamespace(RayBackend=InProcess)
        patch.setitem(sys.modules, "flwr.server.superlink.fleet.vce.backend.raybackend", pool)
        run_simulation(server, client, NODES, backend_name="in-process")
    return results


def flat(arrays):
    return np.concatenate([each.ravel() for each in arrays])


def final(run):
    return flat(run.result.arrays.to_numpy_ndarrays())


def test_the_mean_is_flowers_own(runs):
    np.testing.assert_allclose(final(runs["mean"]), final(runs["fedavg"]), atol=1e-5)


def test_the_default_rule_learns_where_fedavg_is_driven_away(runs):
    start = np.linalg.norm(flat(START) - flat(TARGET))
    assert np.linalg.norm(final(runs["fedavg"]) - flat(TARGET)) > 2 * start
    assert np.linalg.norm(final(runs["default"]) - flat(TARGET)) < 0.5 * start
    run = runs["default"]
    for metrics in run.result.train_metrics_clientapp.values():
        assert sum(metrics[f"trustfed-weight/{run.nodes[site]}"] for site in range(3)) < 0.01
        assert metrics["loss"] == pytest.approx(1)
    assert run.strategy.aggregator.agents == set(run.nodes.values())


def test_a_list_of_arrays_with_names_gives_the_same_result(runs):
    assert list(runs["list"].result.arrays) == ["0", "1", "2"]
    np.testing.assert_array_equal(final(runs["list"]), final(runs["default"]))


def test_bad_replies_cost_only_their_own_weight(runs):
    run = runs["faults"]
    reasons = [run.strategy.verdicts[1][run.nodes[site]].reasons for site in range(6)]
    expected = ["not_finite", "unreadable", "failed", "rows", "names"]
    assert reasons == [*((f"refused: {each}",) for each in expected), ()]
    assert np.isfinite(final(run)).all()
    assert run.result.train_metrics_clientapp[1]["loss"] == pytest.approx(1)
    assert run.result.evaluate_metrics_clientapp[1]["loss"] == pytest.approx(1)


def test_a_usable_minority_changes_nothing(runs):
    assert np.array_equal(final(runs["minority"]), flat(START))
    assert not runs["minority"].strategy.verdicts


@pytest.mark.parametrize(
    ("aggregator", "names", "said"),
    [("mean", None, "have no names"), ("mean", ["a", "b"], "There are 3 arrays"), ("krum", SHAPES, "faulty")],
)
def test_a_mistake_in_the_setup_is_named_before_any_node_trains(aggregator, names, said):
    with pytest.raises(TrustFedError, match=said):
        TrustWeighted(Aggregator(aggregator), names=names).configure_train(1, ArrayRecord(START), {}, None)
