"""A benchmark's processes. They are stopped when it ends, and stop by themselves if it is killed."""

import json
import os
import pkgutil
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trustfed_common.errors import TrustFedError
from trustfed_lab.bench import ENVIRONMENT

LOOPBACK = "127.0.0.1"
LIFETIME_SECONDS = 1800
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""For the agents of both sides, which share this machine's cores."""


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path


class Children:
    """`folder` is scratch space. It is under the working directory, since /tmp may be memory and not a disk."""

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix=".bench-", dir=Path.cwd())
        self.folder = Path(self._scratch.name)
        self._started: list[Child] = []
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._started:
            with suppress(ProcessLookupError):
                os.killpg(child.process.pid, signal.SIGKILL)
            child.process.wait()
        self._scratch.cleanup()

    def command(self, *words: object, environment: Mapping[str, str] = {}) -> Child:
        """Start a program, looking first beside this Python."""
        log = self.folder / f"{len(self._started)}.log"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with log.open("wb") as file:
            process = subprocess.Popen(
                list(map(str, words)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env={**ENVIRONMENT, "PATH": path, **environment},
                start_new_session=True,
                preexec_fn=lambda: signal.alarm(LIFETIME_SECONDS),
            )
        self._started.append(Child(process, log))
        return self._started[-1]

    def call(self, function: str, *arguments: object, environment: Mapping[str, str] = {}) -> Child:
        """Start `module:function` of this package. Its arguments and its result travel as JSON."""
        answer = self.folder / f"{len(self._started)}.json"
        words = (f"{__package__}.{function}", json.dumps(arguments, default=str), answer)
        return self.command(sys.executable, "-m", __spec__.name, *words, environment=environment)

    def result(self, child: Child) -> Any:
        self.until(lambda: child.process.poll() == 0)
        return json.loads(child.log.with_suffix(".json").read_bytes())

    def until[Found](self, condition: Callable[[], Found | None]) -> Found:
        """The first true value of `condition`. It fails if a child does."""
        deadline = time.monotonic() + LIFETIME_SECONDS
        while not (found := condition()):
            for child in self._started:
                if status := child.process.poll():
                    words = child.log.read_text(errors="replace").strip()[-1500:]
                    raise TrustFedError(f"A benchmark's process stopped with status {status}:\n{words}")
            if time.monotonic() > deadline:
                raise TrustFedError(f"The benchmark took more than {LIFETIME_SECONDS} seconds.")
            time.sleep(0.1)
        return found

    def wait_for_port(self, port: int) -> None:
        def listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, port)) == 0

        self.until(listening)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as holder:
        return int(holder.getsockname()[1])


def peak_gigabytes() -> float:
    """This process's largest resident size so far."""
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        answered = pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))
    except TrustFedError as error:
        sys.exit(str(error))
    Path(sys.argv[3]).write_text(json.dumps(answered))
