"""Machines for a test: network namespaces with no route out, and the processes that run on them."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("DEPLOY_TOOLS", Path.home() / ".cache" / "trustfed-deploy"))


def until(condition, seconds, pause=0.5):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(pause)
    return value


def copy_source(folder):
    """What a clone would hold once the working tree is committed."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def copy_model(name, hf_home):
    """Download a model out here, into the cache of a machine that has no route to the hub."""
    from trustfed_common.base_model import download
    from trustfed_common.recipe import ModelSpec

    cached = download(ModelSpec(name=name))[0].parents[1]
    shutil.copytree(cached, hf_home / "hub" / cached.name)


def stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Host(ExitStack):
    """Leaving it stops its processes and removes its network."""

    def __init__(self, folder):
        super().__init__()
        assert (TOOLS / "debian.tar").exists(), "Run tests/deploy/set_up_tools.sh first."
        self.folder, self.name = folder, f"trustfed-{secrets.token_hex(3)}"
        self.environment = {
            "PATH": f"{sys.base_prefix}/bin:{TOOLS}/conda/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
        }
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", self.name], check=True)
        self.run("ip", "link", "set", "lo", "up")

    def attempt(self, *command, cwd=None, stdin=None, **environment):
        options = self._options(command, cwd, environment)
        return subprocess.run(**options, input=stdin, capture_output=True, text=True)

    def run(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done.stdout

    def start(self, *command, log, cwd=None, **environment):
        with (self.folder / log).open("a") as output:
            options = self._options(command, cwd, environment)
            process = subprocess.Popen(**options, stdout=output, stderr=output, start_new_session=True)
        self.callback(stop, process)
        return process

    def _options(self, command, cwd, environment):
        # `ip netns exec` would also remount /sys, and hide the cgroups from podman.
        return {
            "args": ["nsenter", f"--net=/run/netns/{self.name}", *map(str, command)],
            "cwd": cwd or self.folder,
            "env": self.environment | environment,
        }
