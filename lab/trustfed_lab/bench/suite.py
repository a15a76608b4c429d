"""The benchmarks and their targets. Each side runs in processes of its own, one side after the other."""

import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from trustfed_common.errors import TrustFedError
from trustfed_lab.bench import flower_rounds
from trustfed_lab.bench.children import ONE_THREAD, Children
from trustfed_lab.bench.figures import Figure, against, typical_gap
from trustfed_lab.sample import sample_files
from trustfed_server.status import Live
from trustfed_server.store import Store

TRAINERS = {
    ("cpu", "bf16"): {
        "Trainer, bf16 on": ("mixed", "sdpa", 1),
        "Trainer, bf16 weights, eager": ("bf16", "eager", 1),
        "Trainer, bf16 weights, eager, 2 rebalanced micro-batches": ("bf16", "eager", 2),
    },
    ("cpu", "fp32"): {
        "Trainer, fp32": ("fp32", "sdpa", 1),
        "Trainer, fp32, 2 rebalanced micro-batches": ("fp32", "sdpa", 2),
    },
}
"""By TrustFed's device and precision. The first of each has fp32 weights."""
GPU_TRAINERS = {
    "Trainer, bf16 on": ("mixed", "sdpa", 1),
    "Trainer, bf16 weights": ("bf16", "sdpa", 1),
}
ROUNDS = 8
SLOW_ROUNDS = 3


@dataclass(frozen=True)
class Options:
    model: str = "HuggingFaceTB/SmolLM2-135M"
    data: tuple[str, ...] = (str(sample_files("classification")[0]), str(sample_files("causal-lm")[0]))
    steps: int = 6
    layout: str = "qwen2.5-0.5b"


@dataclass(frozen=True)
class Run:
    """A federation's typical round after the first, and its server's peak memory."""

    seconds: float
    gigabytes: float


def training(options: Options) -> Iterator[Figure]:
    for data in options.data:
        with Children() as children:
            folder = children.folder / "start"
            ours = children.result(children.call("training:ours", options.model, data, options.steps, folder))
            trainers = TRAINERS.get(tuple(ours["hardware"]), GPU_TRAINERS)
            peers = {
                name: children.result(children.call("training:trainer", folder, *settings))
                for name, settings in trainers.items()
            }
        what = f"{Path(data).name} ({', '.join(ours['hardware'])})"
        for measure, unit, key, times in ("a step", "s", "seconds", 2), ("peak memory", "GB", "gigabytes", 1):
            theirs = {name: peer[key] for name, peer in peers.items()}
            yield from against(f"{what}, {measure}", ours[key], unit, theirs, times)
        for name, run in ({"TrustFed": ours} | peers).items():
            yield Figure(f"{what}, mean loss, {name}", sum(run["losses"]) / len(run["losses"]), "")
        exact = next(iter(peers.values()))["losses"]
        gap = max(abs(mine - theirs) for mine, theirs in zip(ours["losses"], exact, strict=True))
        yield Figure(f"{what}, largest gap to the loss curve with fp32 weights", gap, "")


def probe(options: Options) -> Iterator[Figure]:
    for data in options.data:
        found = _alone("training:probe", options.model, data)
        yield Figure(f"{Path(data).name}, {found['rows']} rows, for each update", found["seconds"], "s")


def weighing(options: Options) -> Iterator[Figure]:
    for agents, from_last, in_all in (7, 1, None), (50, 10, 5):
        with Children() as children:
            ours = children.result(
                children.call(
                    "weighing:ours", options.layout, agents, children.folder, environment=os.environ
                )
            )
        peers = _alone("weighing:flower", options.layout, agents)
        yield from against(f"{agents} updates, from the last upload", ours["last"], "s", peers, from_last)
        yield from against(f"{agents} updates, all the work", ours["whole"], "s", peers, in_all)


def rounds(options: Options, agents: int = 7) -> Iterator[Figure]:
    ours = _federation(options.layout, agents, ROUNDS)
    grpc = _flower(flower_rounds.over_grpc, options.layout, agents, ROUNDS)
    peers = {"Flower start_server": typical_gap(grpc["moments"])}
    yield from against(f"a round with {agents} agents", ours.seconds, "s", peers, 3)
    for encoding, size in _alone("weighing:sizes", options.layout).items():
        yield Figure(f"bytes for each agent, {encoding}", 2 * size / 1e6, "MB", "Flower", grpc["bytes"] / 1e6)


def superlink(options: Options, agents: int = 7) -> Iterator[Figure]:
    """Flower's other path. It polls, so it is the slower one, and `rounds` claims nothing against it."""
    moments = _flower(flower_rounds.over_superlink, options.layout, agents, SLOW_ROUNDS)
    yield Figure(f"a round of Flower's SuperLink with {agents} nodes", typical_gap(moments), "s")


def scale(options: Options) -> Iterator[Figure]:
    few, many = (_federation(options.layout, agents, SLOW_ROUNDS, crowd=True) for agents in (20, 200))
    yield Figure("200 agents, the server's peak memory", many.gigabytes, "GB", limit=2)
    yield Figure("20 agents, a round", few.seconds, "s")
    yield Figure("200 agents, a round", many.seconds, "s")
    yield Figure("time for each agent, 200 against 20", many.seconds / few.seconds / 10, "", limit=1.5)


def crowd(options: Options, agents: int = 1000) -> Iterator[Figure]:
    """From before the first agent enrols to the last commit, `status` and /metrics are asked in turn."""
    statuses, scrapes = [], []

    def watch(state: Path) -> None:
        statuses.append(_timed(lambda: _trustfed("status", "--state", state)))
        scrapes.append(_timed(lambda: _scrape(state)))

    run = _federation("small", agents, SLOW_ROUNDS, crowd=True, watch=watch)
    yield Figure(f"{agents} agents, a round", run.seconds, "s")
    yield Figure(f"{agents} agents, the server's peak memory", run.gigabytes, "GB")
    yield Figure(f"the slowest of {len(statuses)} `status`", max(statuses), "s", limit=1)
    yield Figure(f"the slowest of {len(scrapes)} /metrics", max(scrapes), "s", limit=1)


def commands(options: Options) -> Iterator[Figure]:
    with Children() as children:
        state = ("--state", children.folder / "state")
        _trustfed("invite", "site", *state)
        for words in ("--help",), ("invite", "site", "--reissue", *state), ("status", *state):
            seconds = median(_timed(partial(_trustfed, *words)) for _ in range(5))
            yield Figure(f"trustfed {words[0]}", seconds, "s", limit=0.5)


BENCHMARKS: dict[str, Callable[[Options], Iterator[Figure]]] = {
    each.__name__: each for each in (training, probe, weighing, rounds, superlink, scale, crowd, commands)
}


def _federation(
    layout: str,
    agents: int,
    count: int,
    *,
    crowd: bool = False,
    watch: Callable[[Path], object] = lambda _: None,
) -> Run:
    with Children() as children:
        state = children.folder / "state"
        server = children.call("federation:server", state, layout, agents, count, environment=os.environ)
        children.until(lambda: state.exists() and Live.read(state).listen)
        if crowd:
            children.call("federation:crowd", state, layout, agents, environment=ONE_THREAD)
        for number in range(0 if crowd else agents):
            children.call("federation:agent", state, layout, f"agent-{number}", environment=ONE_THREAD)
        children.until(lambda: watch(state) or Live.read(state).phase == "finished")
        server.process.terminate()
        gigabytes = children.result(server)
        with Store(state) as store:
            entries = [entry for entry in store.history.entries() if entry.round]
            answers = [record.answer for entry in entries for record in store.history.records(entry)]
    if answers.count("counted") != agents * count:
        raise TrustFedError(f"Only {answers.count('counted')} of {agents * count} updates counted.")
    return Run(typical_gap(sorted(entry.committed_at for entry in entries)), gigabytes)


def _flower(run: Callable[[Path, int, int], Any], layout: str, agents: int, count: int) -> Any:
    with Children() as children:
        adapter = children.folder / "adapter.npz"
        children.result(children.call("weighing:write_adapter", layout, adapter))
        return run(adapter, agents, count)


def _alone(function: str, *arguments: object) -> Any:
    with Children() as children:
        return children.result(children.call(function, *arguments))


def _trustfed(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "trustfed", *map(str, words)], check=True, capture_output=True)


def _scrape(state: Path) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{Live.read(state).metrics}/metrics", timeout=60) as reply:
        return str(reply.read().decode())


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
