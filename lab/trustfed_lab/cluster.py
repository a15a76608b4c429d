"""A grid's runs on a Ray cluster. The rows travel through Ray, and results come back to this process."""

import logging
import os
from collections.abc import Generator, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import Any
from unittest.mock import patch

from trustfed_common.errors import TrustFedError
from trustfed_common.hardware import Hardware
from trustfed_lab.corpus import Corpus
from trustfed_lab.experiment import Experiment
from trustfed_lab.workers import Finished, run_one

LOCAL = "local"


def run_on_ray(
    experiments: Sequence[Experiment],
    corpus: Corpus,
    hardware: Hardware,
    address: str,
    workers: int | None = None,
) -> Generator[Finished]:
    """Yield runs as they finish. Each takes one core and, if the cluster has any, one GPU."""
    ray = _connect(address, workers)
    try:
        on_gpu = hardware.device != "cpu" and ray.cluster_resources().get("GPU", 0) >= 1
        task = ray.remote(num_cpus=1, num_gpus=int(on_gpu))(run_one)
        rows, waiting = ray.put(corpus), iter(experiments)
        running: dict[Any, Experiment] = {}
        while True:
            for experiment in islice(waiting, (workers or len(experiments)) - len(running)):
                running[task.remote(experiment, rows, hardware)] = experiment
            if not running:
                return
            [done], _ = ray.wait(list(running))
            experiment = running.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield Finished(experiment, error=str(error))
    finally:
        ray.shutdown()


def _connect(address: str, workers: int | None) -> Any:
    """A local cluster listens on loopback only, and calls nobody."""
    if find_spec("ray") is None:
        raise TrustFedError("--ray needs Ray. Install TrustFed with the `ray` extra.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        # Despite its name, this keeps Ray on loopback on Linux too. Ray reads it on import.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    options: dict[str, Any] = {"num_cpus": workers, "include_dashboard": False} if address == LOCAL else {}
    try:
        # Ray's API server asks cloud metadata addresses where it runs, even with usage statistics off.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, **options)
    except (ConnectionError, ValueError) as error:
        raise TrustFedError(
            f"Cannot use the Ray cluster at {address}: {str(error).splitlines()[0]}"
        ) from error
    return ray
