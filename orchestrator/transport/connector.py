"""Reach hosts as `ssh HOST` would, all at once, each by the transport that suits it."""

import random
import resource
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TypeVar

from orchestrator.core.errors import Unreachable
from orchestrator.core.model.job import Host
from orchestrator.transport import handovers, local, tunnel
from orchestrator.transport.failures import Dropped, LoginRejected, NeedsOpenssh
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.openssh import Openssh
from orchestrator.transport.pipe import Pipe, Prompts
from orchestrator.transport.prompter import Prompter
from orchestrator.transport.sockets import open_socket
from orchestrator.transport.ssh_config import Route, check_for_loop, last_jump, resolve
from orchestrator.transport.threads import spawn

T = TypeVar("T")

_JUMP_KEEPALIVE = 10  # ssh applies it to the login too, which may wait for a second factor.
_TUNNEL_KEEPALIVE = 3
_FILES_PER_HOST = 10


@dataclass
class _SharedGateway:
    """Holds a gateway for many users, or the error from the last attempt to open it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    gateway: Gateway | None = None
    failure: Unreachable | None = None
    failed_at: float = 0

    def get(self, since: float, connect: Callable[[], Gateway]) -> Gateway:
        """Return the gateway. A rejection, or a failure after `since`, is raised again."""
        with self.lock:
            if self.gateway and self.gateway.alive:
                return self.gateway
            if self.failure and (self.failed_at > since or isinstance(self.failure, LoginRejected)):
                raise self.failure
            self.close()
            try:
                self.gateway = connect()
            except Unreachable as failure:
                self.failure = failure
                self.failed_at = time.monotonic()
                raise
            return self.gateway

    def close(self) -> None:
        if self.gateway:
            self.gateway.close()


class Connector:
    def __init__(self, prompts: Prompts | None) -> None:
        """Without prompts nothing is ever asked, and what needs an answer is refused."""
        self._prompter = None if prompts is None else Prompter(prompts)
        self._openssh = Openssh(self._prompter)
        self._jump_hosts: dict[str, _SharedGateway] = {}
        self._last_login: dict[str, float] = {}
        self._closed = False

    def __enter__(self) -> "Connector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def last_asked(self) -> float:
        """Return when the user was last being asked something, on the monotonic clock."""
        return self._prompter.last_busy if self._prompter else 0

    def close(self) -> None:
        self._closed = True
        self._openssh.close()
        for shared in self._jump_hosts.copy().values():
            shared.close()

    def open_all(
        self, hosts: Sequence[Host], command: Callable[[Host], list[str]]
    ) -> dict[str, Future[Pipe]]:
        """Start `command(host)` on each host, and return the future pipes by host name."""
        _allow_open_files(256 + _FILES_PER_HOST * len(hosts))
        hosts = list(hosts)
        since = time.monotonic()
        futures: dict[str, Future[Pipe]] = {host.name: Future() for host in hosts}

        def connect(host: Host, future: Future[Pipe]) -> None:
            try:
                with _prefix_errors(host.name):
                    pipe = self._open(host, command(host), since, len(hosts))
                if self._closed:
                    pipe.close()
                future.set_result(pipe)
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._expect(-1)

        # Starting a thread waits for the busy ones, so the caller does not do it itself.
        def start() -> None:
            for host in hosts:
                spawn(connect, host, futures[host.name])

        for future in futures.values():
            future.set_running_or_notify_cancel()
        self._expect(len(hosts))
        spawn(start)
        return futures

    def terminal(self, host: Host, argv: list[str]) -> int:
        with _prefix_errors(host.name):
            if host.local:
                code = local.terminal(argv)
            else:
                route = resolve(host.destination)
                code = self._openssh.terminal(route, self._via(route, time.monotonic()), argv)
        return code if code >= 0 else 128 - code

    @contextmanager
    def tunnel(
        self, host: Host, local_port: int, remote_port: int, address: str = tunnel.LOOPBACK
    ) -> Iterator[None]:
        """Forward a local port. The next client restores a lost connection, unless rejected."""
        if host.local and (tunnel.LOOPBACK, local_port) == (address, remote_port):
            yield
            return
        if host.local:
            with tunnel.listening(
                local_port, lambda c: tunnel.carry_locally(c, remote_port, address)
            ):
                yield
            return
        shared = _SharedGateway()

        def gateway() -> Gateway:
            since = time.monotonic()
            return shared.get(
                since, lambda: self._gateway(resolve(host.destination), _TUNNEL_KEEPALIVE, since)
            )

        try:
            with tunnel.listening(
                local_port, lambda c: tunnel.carry_over(gateway(), c, remote_port, address)
            ):
                with _prefix_errors(host.name):
                    gateway()
                yield
        finally:
            shared.close()

    def _open(self, host: Host, argv: list[str], since: float, host_count: int) -> Pipe:
        if host.local:
            return local.open_pipe(argv)
        route = replace(resolve(host.destination), host_count=host_count)
        outcomes = ""
        if host.transport != "openssh" and _should_try_fabric(route):
            try:
                return self._retry_dropped(
                    route, since, lambda via: self._open_with_fabric(route, via, argv)
                )
            except NeedsOpenssh as handover:
                outcomes = handover.outcomes
        try:
            return self._retry_dropped(
                route, since, lambda via: self._openssh.open_pipe(route, via, argv)
            )
        except Unreachable as error:
            if not outcomes:
                raise
            login = f"{route['user']}@{route['hostname']}"
            raise _reword(error, f"{error.message} (as {login}: {outcomes})") from None

    def _open_with_fabric(self, route: Route, via: Gateway | None, argv: list[str]) -> Pipe:
        """Paramiko is slow to import, so a host where it has worked is dialled meanwhile."""
        with ExitStack() as cleanup:
            sock = None
            if not via and handovers.take_fabric_login(route):
                spawn(import_module, "orchestrator.transport.fabric_pipe")
                sock = cleanup.enter_context(open_socket(route))
            from orchestrator.transport import fabric_pipe

            pipe = fabric_pipe.open_pipe(route, via, argv, self._prompter, sock)
            cleanup.pop_all()
        handovers.note_fabric_login(route)
        return pipe

    def _retry_dropped(
        self, route: Route, since: float, attempt: Callable[[Gateway | None], T]
    ) -> T:
        """Retry dropped connections for as long as the server is busy with our own logins."""
        server = route["proxycommand"] or route.endpoint
        pause = 0.05
        started = None
        while True:
            via = self._via(route, since)
            started = started or time.monotonic()
            try:
                result = attempt(via)
            except Dropped:
                busy = max(started, self.last_asked, self._last_login.get(server, 0))
                if self._closed or time.monotonic() + pause > busy + route.timeout:
                    raise
                time.sleep(random.uniform(pause / 2, pause))
                pause = min(pause * 2, 1)
            else:
                self._last_login[server] = time.monotonic()
                return result

    def _via(self, route: Route, since: float) -> Gateway | None:
        """Return the shared connection to the route's last jump host."""
        if not route.jumps or route.has_live_master():
            return None

        def connect() -> Gateway:
            hop = last_jump(route.jumps)
            check_for_loop(hop)  # The hosts of a loop would wait for each other's locks.
            return self._gateway(hop, _JUMP_KEEPALIVE, since)

        with _prefix_errors(f"jump host {route.jumps.rpartition(',')[2]}"):
            return self._jump_hosts.setdefault(route.jumps, _SharedGateway()).get(since, connect)

    def _gateway(self, route: Route, keepalive: int, since: float) -> Gateway:
        return self._retry_dropped(
            route, since, lambda via: self._openssh.open_gateway(route, via, keepalive)
        )

    def _expect(self, change: int) -> None:
        if self._prompter:
            self._prompter.expect(change)


def _should_try_fabric(route: Route) -> bool:
    return route.suits_fabric and not route.has_live_master() and not handovers.is_remembered(route)


def _reword(error: Unreachable, message: str) -> Unreachable:
    """Return the error with a new message. A rejected login keeps its type."""
    if isinstance(error, LoginRejected):
        return LoginRejected(message, error.hint)
    return Unreachable(message, error.hint)


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise _reword(error, f"{name}: {error.message}") from error
    except OSError as error:
        raise Unreachable(f"{name}: {error}", "Fix that on this machine, and retry.") from error


def _allow_open_files(count: int) -> None:
    """Raise the soft limit on open files, which is only 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
