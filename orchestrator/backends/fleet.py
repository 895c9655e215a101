"""The agents of many hosts, reached at once and kept for the length of a command."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Generic, TypeVar

from orchestrator.backends import bundle
from orchestrator.backends.remote import Remote
from orchestrator.config.ranges import fold
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.job import Host
from orchestrator.core.patience import patience
from orchestrator.core.value import dataclass
from orchestrator.transport.dialer import Dialer
from orchestrator.transport.pipe import Prompts
from orchestrator.transport.threads import await_done

T = TypeVar("T")


@dataclass(frozen=True)
class Answers(Generic[T]):
    """By host name, in the order of the hosts."""

    results: dict[str, T]
    errors: dict[str, OrchestratorError]

    def all(self) -> dict[str, T]:
        if self.errors:
            raise folded(self.errors)
        return self.results


class Fleet:
    def __init__(self, prompts: Prompts | None, may_write: bool) -> None:
        self.dialer, self._may_write = Dialer(prompts), may_write
        self._remotes: dict[tuple[object, ...], Remote] = {}
        self._lock = threading.Lock()

    def reach(self, hosts: Sequence[Host], others_to_come: int = 0) -> list[Remote]:
        """Returns at once. A host whose connection has failed is dialled again."""
        with self._lock:
            known = [self._remotes.get(_key(host)) for host in hosts]
            new = [
                host
                for host, remote in zip(hosts, known, strict=True)
                if not remote or remote.failure
            ]
            pipes = self.dialer.open_all(new, bundle.command) if new else {}
            for host in new:
                self._remotes[_key(host)] = Remote(
                    host, pipes[host.name], self._may_write, patience(len(hosts) + others_to_come)
                )
            return [self._remotes[_key(host)] for host in hosts]

    def one(self, host: Host) -> Remote:
        return self.reach([host])[0]

    def ask(self, hosts: Sequence[Host], work: Callable[[Remote], T]) -> Answers[T]:
        return each(self.reach(hosts), work)

    def close(self) -> None:
        for remote in self._remotes.values():
            remote.close()
        self.dialer.close()


def each(remotes: Iterable[Remote], work: Callable[[Remote], T]) -> Answers[T]:
    """One host's failure does not stop the others."""
    futures = {remote.host.name: in_background(work, remote) for remote in remotes}
    return gather({name: partial(result_of, future) for name, future in futures.items()})


def gather(waits: Mapping[str, Callable[[], T]]) -> Answers[T]:
    """The results of calls that are on their way, by host."""
    answers: Answers[T] = Answers({}, {})
    for name, result in waits.items():
        try:
            answers.results[name] = result()
        except OrchestratorError as error:
            answers.errors[name] = error
    return answers


def in_background(work: Callable[..., T], *args: object) -> Future[T]:
    """On a daemon thread, so that Ctrl-C never waits for a host."""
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


def folded(errors: Mapping[str, OrchestratorError]) -> OrchestratorError:
    """One error for all, with equal messages under one host range."""
    hosts: dict[str, list[str]] = {}
    for name, error in errors.items():
        hosts.setdefault(error.message.removeprefix(f"{name}: "), []).append(name)
    kinds = {type(error) for error in errors.values()}
    kind = kinds.pop() if len(kinds) == 1 else OrchestratorError
    hints = dict.fromkeys(errors[names[0]].hint for names in hosts.values())
    lines = (f"{fold(names)}: {message}" for message, names in hosts.items())
    return kind("\n".join(lines), "\n".join(filter(None, hints)))


def _key(host: Host) -> tuple[object, ...]:
    return host.name, host.destination, host.local, host.root, host.python
