"""Connect to many hosts at once, and keep the connections for the length of a command."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from orchestrator.agent.rpc import clock as clock_rpc
from orchestrator.client import bundle
from orchestrator.client.connection import Connection
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.ranges import fold
from orchestrator.core.wire.timeout import silence_timeout
from orchestrator.transport.connector import Connector
from orchestrator.transport.failures import LoginRejected
from orchestrator.transport.pipe import Prompts
from orchestrator.transport.threads import await_done

T = TypeVar("T")

_STRAGGLER_WAIT = 2.0


@dataclass(frozen=True)
class Answers(Generic[T]):
    """Each host's result or error, by host name and in the order of the hosts."""

    results: dict[str, T]
    errors: dict[str, OrchestratorError]

    def all(self) -> dict[str, T]:
        """Return the results, or raise if any host failed."""
        if self.errors:
            raise combine_errors(self.errors)
        return self.results


class Fleet:
    def __init__(self, prompts: Prompts | None, may_write: bool) -> None:
        self.connector = Connector(prompts)
        self.on_connect: Callable[[Connection], None] = lambda connection: None
        self._may_write = may_write
        self._connections: dict[tuple[object, ...], Connection] = {}
        self._lock = threading.Lock()

    def reach(self, hosts: Sequence[Host], others_to_come: int = 0) -> list[Connection]:
        """Return connections without waiting for the logins. A failed one is opened again.

        One whose login was rejected is not, since servers block an address that keeps failing.
        """
        with self._lock:
            known = [self._connections.get(_key(host)) for host in hosts]
            new = [
                host
                for host, connection in zip(hosts, known, strict=True)
                if not connection or _should_reopen(connection)
            ]
            pipes = self.connector.open_all(new, bundle.command) if new else {}
            for host in new:
                self._connections[_key(host)] = Connection(
                    host,
                    pipes[host.name],
                    self._may_write,
                    silence_timeout(len(hosts) + others_to_come),
                )
                self.on_connect(self._connections[_key(host)])
            return [self._connections[_key(host)] for host in hosts]

    def one(self, host: Host) -> Connection:
        return self.reach([host])[0]

    def ask(self, hosts: Sequence[Host], work: Callable[[Connection], T]) -> Answers[T]:
        return each(self.reach(hosts), work)

    def as_completed(
        self, hosts: Sequence[Host], work: Callable[[Connection], T], awaits_work: bool = False
    ) -> Iterator[Answers[T]]:
        """Yield the answers in batches, so that a dead host does not hold up the others.

        With `awaits_work`, a batch waits for every host that is connected, however long it works.
        """
        connected: set[str] = set()

        def ask(connection: Connection) -> T:
            if awaits_work:
                connection.call(clock_rpc.clock)
                connected.add(connection.host.name)
            return work(connection)

        pending = {
            connection.host.name: in_background(ask, connection) for connection in self.reach(hosts)
        }
        done: list[str] = []
        changed_at = time.monotonic()
        while pending:
            wait(pending.values(), timeout=0.1)
            done_before = done
            done = [name for name, future in pending.items() if future.done()]
            if done != done_before:
                changed_at = time.monotonic()
            late = pending.keys() - done
            is_due = time.monotonic() - changed_at > _STRAGGLER_WAIT and late.isdisjoint(connected)
            if done and (is_due or not late):
                yield gather({name: pending.pop(name).result for name in done})

    def rejections(self, names: Iterable[str]) -> dict[str, OrchestratorError]:
        """Return the errors of those of these hosts that have rejected our login."""
        with self._lock:
            found = {each.host.name: _rejection(each) for each in self._connections.values()}
        return {name: error for name in names if (error := found.get(name))}

    def raise_if_rejected(self, names: Iterable[str]) -> None:
        """Call this before waiting for hosts to come back, since a rejected one never will."""
        if errors := self.rejections(names):
            raise combine_errors(errors)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self.connector.close()


def each(connections: Iterable[Connection], work: Callable[[Connection], T]) -> Answers[T]:
    """Do the work on every connection at once. One host's failure does not stop the others."""
    futures = {connection.host.name: in_background(work, connection) for connection in connections}
    return gather({name: partial(result_of, future) for name, future in futures.items()})


def gather(waits: Mapping[str, Callable[[], T]]) -> Answers[T]:
    """Wait for calls that have been sent, one for each host."""
    answers: Answers[T] = Answers({}, {})
    for name, result in waits.items():
        try:
            answers.results[name] = result()
        except OrchestratorError as error:
            answers.errors[name] = error
    return answers


def in_background(work: Callable[..., T], *args: object) -> Future[T]:
    """Do the work on a daemon thread, so that Ctrl-C never waits for a host."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def result_of(future: Future[T]) -> T:
    await_done(future)
    return future.result()


def combine_errors(errors: Mapping[str, OrchestratorError]) -> OrchestratorError:
    """Return one error for all the hosts, with equal messages under one host range."""
    hosts: dict[str, list[str]] = {}
    for name, error in errors.items():
        hosts.setdefault(error.message.removeprefix(f"{name}: "), []).append(name)
    kinds = {type(error) for error in errors.values()}
    kind = kinds.pop() if len(kinds) == 1 else OrchestratorError
    hints = dict.fromkeys(errors[names[0]].hint for names in hosts.values())
    lines = (f"{fold(names)}: {message}" for message, names in hosts.items())
    return kind("\n".join(lines), "\n".join(filter(None, hints)))


def _should_reopen(connection: Connection) -> bool:
    return bool(connection.failure) and not (connection.is_given_up or _rejection(connection))


def _rejection(connection: Connection) -> LoginRejected | None:
    return connection.failure if isinstance(connection.failure, LoginRejected) else None


def _key(host: Host) -> tuple[object, ...]:
    return host.name, host.destination, host.local, host.root, host.python
