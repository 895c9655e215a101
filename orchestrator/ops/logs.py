"""Read and follow processes' logs, from all their hosts at once."""

import queue
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from orchestrator.agent.rpc import logs as logs_rpc
from orchestrator.agent.rpc.logs import LogBatch, LogChunk, Query
from orchestrator.backends import choose
from orchestrator.backends.base import Run
from orchestrator.client.fleet import combine_errors, in_background
from orchestrator.core.errors import BadInput, OrchestratorError, Unreachable
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import TENSORBOARD
from orchestrator.lookup.find import Target
from orchestrator.ops.wait import warn_of_questions
from orchestrator.transport.failures import LoginRejected

LINES_EACH = 20
ALL_LINES = 10**9
_POLL_SECONDS = 2.0


def read(target: Target, lines: int | None, grep: str | None) -> Iterator[LogChunk]:
    """Yield the logs of every host that answers, and then raise if any did not."""
    fleet = target.run.desk.fleet
    query = _query(target, lines, grep, follow=False)
    answers = fleet.ask(_hosts(target), lambda connection: connection.call(logs_rpc.read, query))
    batches = dict(answers.results)
    latest = _host_after_move(target, batches)
    last = {latest: batches.pop(latest)} if latest in batches else {}
    whole = [piece for batch in batches.values() if batch.is_last for piece in batch.pieces]
    yield from sorted(whole, key=lambda piece: logs_rpc.natural_key(piece.process))
    unfinished = {name: batch for name, batch in batches.items() if not batch.is_last}
    for name, batch in (unfinished | last).items():
        connection = fleet.one(target.run.host(name))
        while not batch.is_last:
            yield from batch.pieces
            batch = connection.call(logs_rpc.read, query)
        yield from batch.pieces
    if answers.errors:
        raise combine_errors(answers.errors)
    is_empty = not any(batch.pieces for batch in answers.results.values())
    if is_empty and target.selection.is_of_job and not target.run.entry.places:
        # This raises if there is no such process.
        target.processes(target.run.status(brief=target.brief))


def _host_after_move(target: Target, batches: dict[str, LogBatch]) -> str:
    """Return where a single process ran last, if it has logs on several hosts."""
    if target.selection.is_one and sum(bool(batch.pieces) for batch in batches.values()) > 1:
        with suppress(OrchestratorError):  # Logs can be read even if the status cannot.
            for process in target.processes(target.run.status(brief=target.brief)):
                return process.host or ""
    return ""


def follow(target: Target, lines: int | None, grep: str | None) -> Iterator[LogChunk | None]:
    """Yield new output until the processes have ended, and None while there is none."""
    query = _query(target, lines, grep, follow=True)
    follower = _LogFollower(target.run)
    threads = [in_background(follower.follow, host, query) for host in _hosts(target)]
    for thread in threads:
        thread.add_done_callback(lambda _: follower.wake())
    poll_at = time.monotonic() + _POLL_SECONDS
    was_stalled = False
    watcher = None
    questions: list[str] = []
    try:
        while not all(thread.done() for thread in threads) or not follower.pieces.empty():
            try:
                yield follower.pieces.get(timeout=0.1)
            except queue.Empty:
                yield None
            if watcher is None and time.monotonic() > poll_at and target.selection.is_of_job:
                watcher = in_background(target.run.status, False, target.brief)
            if watcher and watcher.done():
                error = watcher.exception()
                if isinstance(error, LoginRejected) or not isinstance(error, Unreachable):
                    status = watcher.result()
                    ended = all(process.state.has_ended for process in target.processes(status))
                    follower.is_ending |= ended or (status.stalled and was_stalled)
                    was_stalled = status.stalled
                    questions = warn_of_questions(target.run, target.processes(status), questions)
                poll_at = time.monotonic() + _POLL_SECONDS
                watcher = None
    finally:
        follower.is_ending = True
    for thread in threads:
        thread.result()


class _LogFollower:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.pieces: queue.Queue[LogChunk | None] = queue.Queue(maxsize=16)
        self.is_ending = False

    def wake(self) -> None:
        with suppress(queue.Full):
            self.pieces.put_nowait(None)

    def follow(self, host: Host, query: Query) -> None:
        """Follow one host's logs. After a lost connection, reading goes on where it was."""
        desk = self.run.desk
        is_away = False
        offsets: dict[str, int] = {}
        lines = query.lines
        while True:
            if self.is_ending and query.follow:
                query = replace(query, follow=False, lines=lines, offsets=dict(offsets))
            try:
                batch = desk.fleet.one(host).call(logs_rpc.read, query)
            except Unreachable as error:
                # A server may block an address whose logins keep failing.
                if not query.follow or isinstance(error, LoginRejected):
                    raise
                if not is_away:
                    desk.reporter.warning(f"{error.message}; trying again")
                query = replace(query, lines=lines, offsets=dict(offsets))
                is_away = True
                time.sleep(1)
                continue
            is_away = False
            lines = None  # All that comes from now on is new.
            for piece in batch.pieces:
                offsets[piece.process] = piece.offset
                self.pieces.put(piece)
            if batch.is_last:
                return


def _query(target: Target, lines: int | None, grep: str | None, follow: bool) -> Query:
    try:
        re.compile(grep or "")
    except re.error as error:
        hint = "Put a backslash before a character that you mean literally."
        raise BadInput(f"--grep {grep!r} is no regular expression: {error}", hint) from error
    if lines is None and not target.selection.is_one and not grep:
        lines = LINES_EACH
    entry = target.run.entry
    # With no supervisor whose exit ends the logs, `follow` ends them by the run's status.
    follow_forever = not choose.for_run(entry).has_supervisors and target.selection.is_of_job
    trials = list(target.brief.trials) if target.brief else []
    pattern = target.selection.pattern
    return Query(entry.run, pattern, lines, grep, follow, {}, follow_forever, trials)


def _hosts(target: Target) -> list[Host]:
    entry = target.run.entry
    if target.selection.word == TENSORBOARD:
        return [entry.head]
    names = {host for process, host in entry.places.items() if target.selection.covers(process)}
    return [host for host in entry.hosts if host.name in names] or entry.hosts
