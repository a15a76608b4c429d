"""One try at one round: the answers so far, and the updates that wait on disk."""

import asyncio
import hashlib
import secrets
import shutil
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Literal

from torch import Tensor

from trustfed_common.errors import Refusal
from trustfed_common.files import private_folder
from trustfed_common.recipe import Encoding, Recipe
from trustfed_common.wire import codec
from trustfed_common.wire import federation_pb2 as pb
from trustfed_server.admission import check_rows, check_values
from trustfed_server.publication import Publication
from trustfed_server.rounds import Tally
from trustfed_server.rules.base import Rule, State, Update
from trustfed_server.store.agents import Agent

MEMORY_FOR_UPDATES = 256 * 2**20
"""Decoded updates stay in memory up to this many bytes. The rest are read from the spool when needed."""


@dataclass(frozen=True)
class Accepted:
    """A usable update. `described` finishes when the rule has measured it."""

    secret_hash: str | None
    checksum: str
    update: Update
    described: Future[Update]


@dataclass(frozen=True)
class Unusable:
    answer: Literal["refused", "failed"]
    detail: str


class Attempt:
    """`gate` is held while the round is weighed, so that no update is acknowledged and then left out."""

    def __init__(
        self, base: Publication, recipe: Recipe, encoding: Encoding, rule: Rule, state: State, spool: Path
    ) -> None:
        self.id = secrets.token_hex(16)
        self.number = base.entry.round + 1
        self.base, self.recipe, self.encoding = base, recipe, encoding
        self.opened_at = time.time()
        self.open = True
        self.gate = asyncio.Lock()
        self.accepted: dict[str, Accepted] = {}
        self.unusable: dict[str, Unusable] = {}
        self.changed: Callable[[], None] = lambda: None
        self._rule, self._state = rule, state
        self._spool = private_folder(spool / self.id)
        self._room = MEMORY_FOR_UPDATES // (4 * rule.context.layout.size)

    def tally(self, roster: set[str]) -> Tally:
        return Tally(roster, self.accepted.keys() | self.unusable.keys(), self.accepted.keys())

    def check_header(self, header: pb.UploadHeader) -> None:
        """All that can be refused before a byte of the update is read."""
        manifest, limit = header.manifest, codec.size_limit(self._rule.context.layout, self.encoding)
        if manifest.base != self.base.entry.adapter:
            raise Refusal("stale", "it was trained from another adapter than this round's")
        if manifest.encoding != self.encoding:
            raise Refusal("dtype", f"its encoding is {manifest.encoding[:16]!a}, not {self.encoding}")
        if not 0 < manifest.size <= limit:
            raise Refusal("size", f"it declares {manifest.size} bytes, and the limit is {limit}")
        check_rows(header.rows)

    def spool_file(self, agent: str, manifest: pb.Manifest) -> Path:
        """Where an upload goes. Each agent has one, and only the same manifest finds its earlier bytes."""
        folder = self._spool / agent
        folder.mkdir(exist_ok=True)
        path = folder / hashlib.sha256(f"{manifest.size} {manifest.sha256}".encode()).hexdigest()
        for other in folder.iterdir():
            if other != path:
                other.unlink()
        return path

    async def admit(
        self, agent: Agent, header: pb.UploadHeader, path: Path, checker: Executor, describer: Executor
    ) -> None:
        """Check a complete upload off the event loop, count it, and have the rule start on it."""
        try:
            update = await asyncio.wrap_future(checker.submit(self._check, agent.name, header, path))
        except Refusal, FileNotFoundError:
            path.unlink(missing_ok=True)
            self.require_open()
            raise
        async with self.gate:
            self.require_open()
            described = describer.submit(self._rule.described, self.base.adapter, update, self._state)
            self.accepted[agent.name] = Accepted(agent.secret_hash, header.manifest.sha256, update, described)
            self.unusable.pop(agent.name, None)
        self.changed()

    def drop_void(self, agents: Mapping[str, Agent]) -> None:
        """Forget the updates that came under a credential which has since been revoked or reissued."""
        self.accepted = {
            name: each for name, each in self.accepted.items() if agents[name].still_holds(each.secret_hash)
        }

    def give_up(self, agent: str, unusable: Unusable) -> None:
        """Note an answer that is not an update. A usable one may still replace it."""
        if agent not in self.accepted:
            self.unusable[agent] = unusable
            self.changed()

    def updates(self, pardoned: dict[str, bool]) -> list[Update]:
        """Wait for the rule's notes on the named agents' updates. Where taking them failed, it tries again."""
        chosen = {agent: self.accepted[agent] for agent in pardoned}
        return [
            replace(
                each.update if each.described.exception() else each.described.result(),
                pardoned=pardoned[agent],
            )
            for agent, each in chosen.items()
        ]

    def require_open(self) -> None:
        if not self.open:
            raise Refusal("stale", f"round {self.number} has closed")

    def close(self) -> None:
        """Single updates are not kept."""
        self.open = False
        for each in self.accepted.values():
            each.described.cancel()
        self.accepted.clear()
        shutil.rmtree(self._spool, ignore_errors=True)

    def _check(self, agent: str, header: pb.UploadHeader, path: Path) -> Update:
        layout, encoding = self._rule.context.layout, self.encoding
        data = _mapped(path)
        if hashlib.sha256(data).hexdigest() != header.manifest.sha256:
            raise Refusal("checksum", "its bytes don't match the declared checksum")
        change = codec.decode(layout, data, encoding)
        check_values(change)

        def reread() -> Tensor:
            return codec.decode(layout, _mapped(path), encoding)

        keep = len(self.accepted) < self._room
        return Update.of(agent, header.rows, change) if keep else Update(agent, header.rows, reread)


def _mapped(path: Path) -> mmap:
    """A spooled file's bytes with no copy. They are unmapped with the last reference."""
    with path.open("rb") as file:
        return mmap(file.fileno(), 0, access=ACCESS_READ)
