"""The life of a round: open, collect, weigh, commit, publish. It all runs on one event loop."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

from trustfed_common.errors import TrustFedError
from trustfed_common.logs import log
from trustfed_common.wire import federation_pb2 as pb
from trustfed_common.wire.protocol import recipe_to_wire
from trustfed_server import rounds, weighing
from trustfed_server.attempt import Attempt
from trustfed_server.config_watch import ConfigWatch
from trustfed_server.evaluator import Evaluator
from trustfed_server.metrics import Metrics
from trustfed_server.publication import Publication
from trustfed_server.roster import Roster
from trustfed_server.setup import Setup, adopt, build_rule, record_config
from trustfed_server.status import Stored
from trustfed_server.store import Store
from trustfed_server.store.retention import prune
from trustfed_server.verdict import DISTRUSTED_BELOW

TICK_SECONDS = 0.1
SAVE_ROSTER_SECONDS = 60
RETRY_SECONDS = 5
IDLE_REASONS = {
    "waiting": "waiting for more agents to join",
    "paused": "the operator has paused the federation",
    "finished": "all rounds are done",
}


class Coordinator:
    """`news` is set, and replaced, whenever agents have something new to be told."""

    def __init__(
        self,
        watch: ConfigWatch,
        setup: Setup,
        store: Store,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config, self.recipe = watch.config, setup.recipe
        self._watch, self._setup, self._store, self._metrics = watch, setup, store, metrics
        self._clock = clock
        self._rule = build_rule(self.config, setup, store)
        adopt(store, self.config, setup)
        self._state = weighing.read_rule_state(store, self.config.trust.rule)
        self.publication = Publication.of_head(store, setup.layout)
        self.attempt: Attempt | None = None
        self.agents = store.agents.all()
        self.roster = Roster(self.agents)
        self.news = asyncio.Event()
        self.rule_thread = ThreadPoolExecutor(1, "rule")
        self._evaluator = Evaluator(setup, store, metrics, self.note_write)
        self._wake = asyncio.Event()
        self._outside_writes: int | None = None
        self._paused, self._idle, self._storage_problem, self._logged = False, "waiting", "", ""
        self._opened = self._ticked = self._roster_saved = self._shown = clock()
        self._written = metrics.live
        shutil.rmtree(store.folder / "spool", ignore_errors=True)
        for leftover in store.folder.glob(".*.partial"):
            leftover.unlink()

    async def run(self) -> None:
        """Never returns. A step that fails commits nothing, is shown to the operator, and is tried again."""
        self._evaluate()
        try:
            while True:
                self._wake.clear()
                try:
                    self._keep_house()
                    await self._advance()
                except Exception as error:
                    await self._fail(error)
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._wake.wait()
        finally:
            self._evaluator.stop()
            self.rule_thread.shutdown(wait=False, cancel_futures=True)
            self._close_attempt()

    @contextmanager
    def attending(self, name: str) -> Iterator[None]:
        """Keep an agent on the roster. Its place is durable at once, so no restart shrinks the quorum."""
        if self.roster.away.get(name, float("inf")) > SAVE_ROSTER_SECONDS:
            self._store.agents.save_absences({name: 0.0})
        self.roster.arrive(name)
        self._wake.set()
        try:
            yield
        finally:
            self.roster.leave(name)

    def announcement(self, name: str) -> pb.AttendResponse:
        if name in self._quarantined():
            return pb.AttendResponse(idle_reason="the operator has put this agent in quarantine")
        entry, attempt = self.publication.entry, self.attempt
        message = pb.AttendResponse(adapter=entry.adapter, committed_round=entry.round)
        if (status := self._metrics.stored.agents.get(name)) and status.answer == "late":
            message.late_rounds = status.missed_rounds
        if attempt is None:
            message.idle_reason, message.finished = IDLE_REASONS[self._idle], self._idle == "finished"
            return message
        message.round.CopyFrom(
            pb.Round(
                number=attempt.number,
                total=self.config.training.rounds,
                attempt=attempt.id,
                seconds_left=self._seconds_left(),
                recipe=recipe_to_wire(attempt.recipe),
                encoding=attempt.encoding,
                received=name in attempt.accepted,
            )
        )
        return message

    def note_write(self) -> None:
        """Have the store read again after a write of the server's own."""
        self._outside_writes = None

    def report_storage(self, problem: str) -> None:
        """Show the operator that the disk failed outside the round loop."""
        self._storage_problem = problem

    def _keep_house(self) -> None:
        now = self._clock()
        if now - self._ticked >= TICK_SECONDS:
            self.roster.pass_time(now - self._ticked)
            self._ticked = now
            self._follow_config()
        if now - self._roster_saved >= SAVE_ROSTER_SECONDS:
            self._store.agents.save_absences(self.roster.away)
            self._roster_saved = now
        self._follow_store()
        if problem := self._storage_problem:
            self._storage_problem = ""
            raise TrustFedError(f"Cannot store what an agent sent: {problem}")

    def _follow_config(self) -> None:
        if config := self._watch.edited():
            recipe = self.recipe.model_copy(update={"training": config.recipe().training})
            record_config(self._store, config, recipe)
            self.config = self._watch.config = config
            self.recipe = recipe
            self._setup.follow(recipe.training)
            log.info("took up the new settings")

    def _follow_store(self) -> None:
        """Take up what operators have done."""
        if (writes := self._store.database.outside_writes()) != self._outside_writes:
            self._read_store()
            self._outside_writes = writes
        if self.attempt:
            self.attempt.drop_void(self.agents)

    def _read_store(self) -> None:
        quarantined, self.agents = self._quarantined(), self._store.agents.all()
        if quarantined != self._quarantined():
            self._announce()
        self._paused = self._store.database.get("paused", False)
        self._metrics.stored = Stored.read(self._store)
        if self._store.history.head().id != self.publication.entry.id:
            self._close_attempt()
            self.publication = Publication.of_head(self._store, self._setup.layout)
            log.warning(f"rolled back to round {self.publication.entry.round}")
            self._evaluate()
            self._announce()

    async def _advance(self) -> None:
        if self.publication.entry.round >= self.config.training.rounds:
            self._close_attempt()
            return self._rest("finished", "more rounds: raise `rounds` in the config to go on")
        if self._paused:
            return self._rest("paused", "`trustfed resume`")
        if self.attempt is None:
            start = rounds.may_start(len(self._members()), self.config.rounds.min_agents)
            if self.publication.entry.round == 0 and not start.go:
                return self._rest("waiting", start.reason)
            self.attempt = self._open_attempt()
        decision = self._decide(self.attempt)
        self._show("weighing" if decision.go else "collecting", decision.reason)
        if decision.go:
            async with self.attempt.gate:
                await self._commit(self.attempt)
            self._wake.set()
        return None

    def _open_attempt(self) -> Attempt:
        encoding, spool = self.config.server.encoding, self._store.folder / "spool"
        attempt = Attempt(self.publication, self.recipe, encoding, self._rule, self._state, spool)
        attempt.changed, self._opened = self._wake.set, self._clock()
        self._announce()
        return attempt

    def _decide(self, attempt: Attempt) -> rounds.Decision:
        return rounds.may_close(
            attempt.tally(self._members()), self._seconds_left(), self._rule.min_updates()
        )

    async def _commit(self, attempt: Attempt) -> None:
        store, loop, seconds = self._store, asyncio.get_running_loop(), self._metrics.seconds
        roster, counted = self._members(), self._counted(attempt)
        seconds.labels("collect").set(self._clock() - self._opened)
        with seconds.labels("weigh").time():
            weighed = await loop.run_in_executor(
                self.rule_thread, weighing.weigh, self._rule, attempt, counted, self._state
            )
        await self._evaluator.idle()
        with seconds.labels("commit").time():
            names = await loop.run_in_executor(
                self.rule_thread, weighing.write_checkpoints, store.checkpoints, weighed
            )
            with store.database.transaction():
                self._follow_store()
                if not attempt.open or self._paused or self._counted(attempt) != counted:
                    return  # An operator acted meanwhile, so the round is weighed again or not at all.
                connected = {name: name in self.roster.connected for name in roster}
                records = weighing.records(attempt, weighed.verdicts, connected, self._metrics.stored.agents)
                entry = store.history.commit(attempt.id, names[0], self.config.trust.rule, names[1], records)
                store.agents.spend_pardons()
        self._state = weighed.state
        self.publication = Publication(entry, self._setup.layout, weighed.adapter, weighed.change)
        self._close_attempt()
        self.note_write()
        self._follow_store()
        self._evaluate()
        log.info(f"round {entry.round} committed with {len(counted)} of {len(roster)} agents")
        for record in records:
            if record.answer != "counted" or record.verdict.trust < DISTRUSTED_BELOW:
                log.warning(f"round {entry.round}: {record.agent}: {'; '.join(record.verdict.reasons)}")
        prune(store, self.config.storage.keep_rounds, self.config.storage.milestone_every)

    def _evaluate(self) -> None:
        last = self.publication.entry.round >= self.config.training.rounds
        self._evaluator.start(self.publication, None if last else self.config.trust.eval_rows)

    def _close_attempt(self) -> None:
        if self.attempt:
            self.attempt.close()
            self.attempt, self._idle = None, "waiting"

    def _rest(self, phase: str, waiting_for: str) -> None:
        if self._idle != phase:
            self._idle = phase
            self._announce()
        evaluating = phase == "finished" and self._evaluator.busy
        self._follow_store()
        self._show(*(("weighing", "the last evaluation") if evaluating else (phase, waiting_for)))

    async def _fail(self, error: Exception) -> None:
        expected = isinstance(error, TrustFedError | OSError)
        problem = str(error) if expected else f"{type(error).__name__}: {error}"
        problem = f"round {self.publication.entry.round + 1} is not committed: {problem}"
        if problem != self._logged:
            log.error(problem, exc_info=not expected)
            self._logged = problem
        self._show("failing", problem)
        await asyncio.sleep(RETRY_SECONDS)

    def _members(self) -> set[str]:
        settings = self.config.rounds
        return self.roster.members(self.agents, max(settings.roster_seconds, settings.deadline_seconds))

    def _quarantined(self) -> set[str]:
        return {name for name, agent in self.agents.items() if agent.quarantined}

    def _counted(self, attempt: Attempt) -> dict[str, bool]:
        """Whose updates go to the rule, and whether each is pardoned."""
        return {
            name: self.agents[name].pardon_rounds > 0 for name in self._members() & attempt.accepted.keys()
        }

    def _seconds_left(self) -> float:
        return self._opened + self.config.rounds.deadline_seconds - self._clock()

    def _announce(self) -> None:
        self.news.set()
        self.news = asyncio.Event()

    def _show(self, phase: str, waiting_for: str) -> None:
        """Bring the metrics and the status file up to date."""
        if phase == "weighing" and self._metrics.live.phase == "failing":
            return
        if phase == self._written.phase and self._clock() - self._shown < TICK_SECONDS:
            return
        attempt, members = self.attempt, self._members()
        live = self._metrics.live = replace(
            self._metrics.live,
            phase=phase,
            waiting_for=waiting_for,
            rounds=self.config.training.rounds,
            connected=sorted(self.roster.connected),
            roster=len(members),
            updates=len(members & attempt.accepted.keys()) if attempt else 0,
            updates_needed=rounds.updates_needed(len(members), self._rule.min_updates()),
            deadline_seconds=self.config.rounds.deadline_seconds,
            opened_at=attempt.opened_at if attempt else None,
            refused={name: each.detail for name, each in attempt.unusable.items()} if attempt else {},
        )
        self._shown = self._clock()
        if live != self._written:
            with suppress(OSError):
                live.write(self._store.folder)
                self._written = live
