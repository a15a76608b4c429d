"""Many experiments in one folder. Each finished run is a file, so a grid resumes, and can grow."""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

from trustfed_common.errors import TrustFedError
from trustfed_lab.attacks import find_attack
from trustfed_lab.corpus import Corpus
from trustfed_lab.experiment import ORACLE, Experiment
from trustfed_lab.plan import AttackPlan
from trustfed_lab.progress import describe_result
from trustfed_lab.result import RUNS_FOLDER, Result, read_grid, write_result
from trustfed_lab.workers import Finished

Runner = Callable[[Sequence[Experiment]], Generator[Finished]]


def run_grid(
    experiments: Sequence[Experiment],
    corpus: Corpus,
    folder: Path,
    runner: Runner,
    say: Callable[[str], object],
) -> None:
    """Run the experiments that `folder` has no result for."""
    earlier = read_grid(folder)
    if any(result.config.get("data_digest") != corpus.digest for result in earlier):
        raise TrustFedError(f"{folder} holds runs on other rows or labels. Choose another --out.")
    (folder / RUNS_FOLDER).mkdir(parents=True, exist_ok=True)
    done = {Experiment.recorded(result.config): result for result in earlier}
    known = {_computation(experiment): result for experiment, result in done.items()}
    waiting: defaultdict[object, list[Experiment]] = defaultdict(list)
    for experiment in experiments:
        if experiment in done:
            continue
        if twin := known.get(_computation(experiment)):
            _save(folder, experiment, twin)
        else:
            waiting[_computation(experiment)].append(experiment)
    kept = len(experiments) - sum(map(len, waiting.values()))
    say(f"The grid has {len(experiments)} runs: {kept} are done, and {len(waiting)} are to be computed.")
    if not waiting:
        return

    varied = [key for key in Experiment.model_fields if len({getattr(each, key) for each in experiments}) > 1]
    started, failures = time.monotonic(), 0
    with closing(runner([alike[0] for alike in waiting.values()])) as runs:
        for count, finished in enumerate(runs, 1):
            if finished.result:
                for experiment in waiting[_computation(finished.experiment)]:
                    _save(folder, experiment, finished.result)
            failures += not finished.result
            name = " ".join(f"{key}={getattr(finished.experiment, key)}" for key in varied)
            minutes = (time.monotonic() - started) / count * (len(waiting) - count) / 60
            outcome = describe_result(finished.result) if finished.result else f"failed: {finished.error}"
            say(f"[{count}/{len(waiting)}, {minutes:.0f} min left] {name}: {outcome}")
    if failures:
        raise TrustFedError(
            f"{failures} of {len(waiting)} runs failed. The same command tries only those again."
        )


def _computation(experiment: Experiment) -> object:
    """Equal where the work is the same. `oracle` meets no attack, but is scored on a targeted one."""
    from trustfed_lab.attacks.base import Attack

    if experiment.rule != ORACLE or find_attack(experiment.attack)[0].goals is not Attack.goals:
        return experiment
    return experiment.model_dump_json(exclude=set(AttackPlan.model_fields)), tuple(experiment.attacker_names)


def _save(folder: Path, experiment: Experiment, result: Result) -> None:
    """Save `result`, which may be that of an equal computation, as the experiment's own."""
    rounds = [
        each.model_copy(update={"attacking": experiment.attacks_in(each.round)}) for each in result.rounds
    ]
    own = result.model_copy(update={"config": {**result.config, **experiment.model_dump()}, "rounds": rounds})
    name = re.sub(r"[^\w.@-]", "_", f"{experiment.rule[:60]}_{experiment.attack[:60]}_seed{experiment.seed}")
    digest = hashlib.sha256(experiment.model_dump_json().encode()).hexdigest()[:10]
    write_result(folder / RUNS_FOLDER / f"{name}_{digest}", own)
