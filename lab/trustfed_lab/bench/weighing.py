"""Weighing and combining one round's updates, from their bytes to the new adapter, with no network."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message
from flwr.common import ndarrays_to_parameters
from flwr.supercore.task_identity import TaskIdentity
from torch import Tensor

from trustfed_common.hardware import Hardware
from trustfed_common.kernels import keep_freed_memory
from trustfed_common.layout import Layout
from trustfed_common.recipe import ModelSpec, Recipe
from trustfed_common.wire import codec
from trustfed_common.wire import federation_pb2 as pb
from trustfed_lab.bench import flower_peer
from trustfed_lab.bench.federation import upload_of
from trustfed_lab.synthetic import LAYOUTS, SyntheticUpdates, synthetic_setup
from trustfed_server import weighing
from trustfed_server.attempt import Attempt
from trustfed_server.publication import Publication
from trustfed_server.rules.base import RuleContext, State
from trustfed_server.rules.hmp_gae.rule import HmpGae
from trustfed_server.store import Store

RECIPE = Recipe(model=ModelSpec(name="synthetic"))
REPEATS = 5
ENOUGH_SECONDS = 4


def ours(layout: str, agents: int, folder: str) -> dict[str, float]:
    """The server's own steps from the spool on: checksum, checks, notes, weights, sum and the encoded change."""
    keep_freed_memory(one_heap=True)
    shapes = LAYOUTS[layout]()
    rule, updates = HmpGae(RuleContext(shapes, device=Hardware().resolved().device)), SyntheticUpdates(shapes)
    with Store(Path(folder) / "state", create=True) as store:
        for number in range(agents):
            store.agents.invite(f"agent-{number}", 60, reissue=False)
        senders, entry = list(store.agents.all().values()), store.history.commit("start", "", "", "", [])
    base = Publication(entry, shapes, synthetic_setup(RECIPE, shapes).initial)
    news = pb.AttendResponse(round=pb.Round(encoding="bf16"))
    state: State = {}

    async def one_round(number: int, thread: ThreadPoolExecutor) -> tuple[float, float]:
        nonlocal state
        attempt, uploads = Attempt(base, RECIPE, "bf16", rule, state, Path(folder) / "spool"), []
        for at, agent in enumerate(senders):
            header, data = upload_of(shapes, updates.of(at, number), news)
            uploads.append((agent, header, attempt.spool_file(agent.name, header.manifest)))
            uploads[-1][2].write_bytes(data)
        arrivals = []
        for upload in uploads:
            arrivals.append(time.perf_counter())
            await attempt.admit(*upload, thread, thread)
            attempt.accepted[upload[0].name].described.result()
        counted = dict.fromkeys(attempt.accepted, False)
        state = thread.submit(weighing.weigh, rule, attempt, counted, state).result().state
        ended = time.perf_counter()
        attempt.close()
        return ended - arrivals[-1], ended - arrivals[0]

    with ThreadPoolExecutor(1) as thread:
        last, whole = zip(*(asyncio.run(one_round(at, thread)) for at in range(REPEATS)), strict=True)
    return {"last": median(last), "whole": median(whole)}


def flower(layout: str, agents: int) -> dict[str, float]:
    """Each strategy's own aggregation call, on replies as they come off the wire."""
    shapes = LAYOUTS[layout]()
    updates = SyntheticUpdates(shapes)
    models = [_arrays(shapes, updates.of(at, 0)) for at in range(agents)]
    results: Any = [(None, flower_peer.fit_result(ndarrays_to_parameters(each))) for each in models]
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    replies = [Message(flower_peer.reply_content(ArrayRecord(each)), 0, "train") for each in models]
    del models
    return {
        "Flower Krum (start_server)": _time(lambda: flower_peer.krum(agents).aggregate_fit(1, results, [])),
        "Flower MultiKrum (SuperLink)": _time(
            lambda: flower_peer.multi_krum(agents).aggregate_train(1, replies)
        ),
    }


def sizes(layout: str) -> dict[str, int]:
    """The bytes of one change. In a round, each agent gets one and sends one."""
    shapes = LAYOUTS[layout]()
    change = SyntheticUpdates(shapes).of(0, 0)
    return {
        "bf16": len(codec.encode(shapes, change, "bf16")),
        "int8": len(codec.encode(shapes, change, "int8")),
    }


def write_adapter(layout: str, path: str) -> None:
    """The starting adapter, for Flower's processes."""
    shapes = LAYOUTS[layout]()
    np.savez(path, *_arrays(shapes, synthetic_setup(RECIPE, shapes).initial))


def _arrays(layout: Layout, flat: Tensor) -> list[Any]:
    return [tensor.numpy() for tensor in layout.unflatten(flat).values()]


def _time(work: Callable[[], object]) -> float:
    seconds: list[float] = []
    while len(seconds) < REPEATS and sum(seconds) < ENOUGH_SECONDS:
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return median(seconds)
