"""Where a grid's runs are computed: in this process, or in one process for each core."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from multiprocessing.connection import Connection

from trustfed_common.errors import TrustFedError
from trustfed_common.hardware import Hardware
from trustfed_lab.corpus import Corpus
from trustfed_lab.experiment import Experiment
from trustfed_lab.result import Result

_corpus: Corpus
"""In a worker process, the grid's rows."""


@dataclass(frozen=True)
class Finished:
    """A run's result or, if it raised, the error's text. One faulty run doesn't end a grid."""

    experiment: Experiment
    result: Result | None = None
    error: str = ""


def run_one(experiment: Experiment, corpus: Corpus, hardware: Hardware) -> Finished:
    """On one thread, so that a result doesn't depend on how many run beside it."""
    import torch

    from trustfed_lab.simulator import simulate

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return Finished(experiment, simulate(experiment, corpus, hardware).result)
    except TrustFedError as error:
        return Finished(experiment, error=str(error))
    except Exception:
        return Finished(experiment, error=traceback.format_exc(limit=-3).rstrip())
    finally:
        torch.set_num_threads(threads)


def run_locally(
    experiments: Sequence[Experiment], corpus: Corpus, hardware: Hardware, workers: int | None = None
) -> Generator[Finished]:
    """Yield runs as they finish. By default there is a worker for each core, or one for an accelerator."""
    workers = min(workers or (_cores() if hardware.resolved().device == "cpu" else 1), len(experiments))
    if workers <= 1:
        yield from (run_one(experiment, corpus, hardware) for experiment in experiments)
        return
    spawning = multiprocessing.get_context("spawn")
    lifeline, held = spawning.Pipe(duplex=False)
    with ProcessPoolExecutor(workers, spawning, _start_worker, (corpus, lifeline)) as pool, lifeline, held:
        try:
            for future in as_completed([pool.submit(_run_in_worker, each, hardware) for each in experiments]):
                yield future.result()
        except BrokenProcessPool as error:
            raise TrustFedError(
                "A worker died, perhaps for lack of memory. Finished runs are kept: try fewer --workers."
            ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker(corpus: Corpus, lifeline: Connection) -> None:
    """The worker ends when the lifeline closes, which it does however the parent stops."""
    global _corpus
    _corpus = corpus
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _run_in_worker(experiment: Experiment, hardware: Hardware) -> Finished:
    return run_one(experiment, _corpus, hardware)
