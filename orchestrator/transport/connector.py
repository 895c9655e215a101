"""Reaches hosts as `ssh HOST` would, all at once, each by the transport that suits it."""

import random
import resource
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from orchestrator.core.errors import Unreachable
from orchestrator.core.model.job import Host
from orchestrator.transport import local, tunnel
from orchestrator.transport.failures import Dropped, NeedsOpenssh
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.openssh import Openssh
from orchestrator.transport.pipe import Pipe, Prompts
from orchestrator.transport.questions import Questions
from orchestrator.transport.sockets import dialled
from orchestrator.transport.ssh_config import Route, check_for_loop, last_jump, resolve
from orchestrator.transport.threads import spawn

if TYPE_CHECKING:
    from orchestrator.transport.fabric_pipe import Fabric

T = TypeVar("T")

_JUMP_KEEPALIVE = 10  # ssh applies it to the login too, which may wait for a second factor
_TUNNEL_KEEPALIVE = 3
_FILES_PER_HOST = 10


@dataclass
class _Shared:
    """A gateway, or why the last try to open it failed."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    gateway: Gateway | None = None
    failure: Unreachable | None = None
    failed_at: float = 0

    def get(self, since: float, connect: Callable[[], Gateway]) -> Gateway:
        """A failure after `since` stands, so that 32 hosts do not make 32 failed logins."""
        with self.lock:
            if self.gateway and self.gateway.alive:
                return self.gateway
            if self.failure and self.failed_at > since:
                raise self.failure
            self.close()
            try:
                self.gateway = connect()
            except Unreachable as failure:
                self.failure, self.failed_at = failure, time.monotonic()
                raise
            return self.gateway

    def close(self) -> None:
        if self.gateway:
            self.gateway.close()


class Connector:
    def __init__(self, prompts: Prompts | None) -> None:
        """Without prompts nothing is ever asked, and what needs an answer is refused."""
        self._questions = None if prompts is None else Questions(prompts)
        self._openssh = Openssh(self._questions)
        self._fabric: Fabric | None = None
        self._lock = threading.Lock()
        self._jump_hosts: dict[str, _Shared] = {}
        self._last_login: dict[str, float] = {}
        self._closed = False

    def __enter__(self) -> "Connector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._openssh.close()
        for shared in self._jump_hosts.copy().values():
            shared.close()

    def open_all(
        self, hosts: Sequence[Host], command: Callable[[Host], list[str]]
    ) -> dict[str, Future[Pipe]]:
        """A pipe to `command(host)` on each host, by name; a failure is Unreachable."""
        _allow_open_files(256 + _FILES_PER_HOST * len(hosts))
        hosts, since = list(hosts), time.monotonic()
        futures: dict[str, Future[Pipe]] = {host.name: Future() for host in hosts}

        def connect(host: Host, future: Future[Pipe]) -> None:
            try:
                with _naming(host.name):
                    pipe = self._open(host, command(host), since, len(hosts))
                if self._closed:
                    pipe.close()
                future.set_result(pipe)
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._expect(-1)

        def start() -> None:  # each new thread waits its turn behind the busy ones
            for host in hosts:
                spawn(connect, host, futures[host.name])

        for future in futures.values():
            future.set_running_or_notify_cancel()
        self._expect(len(hosts))
        spawn(start)
        return futures

    def terminal(self, host: Host, argv: list[str]) -> int:
        with _naming(host.name):
            if host.local:
                code = local.terminal(argv)
            else:
                route = resolve(host.destination)
                code = self._openssh.terminal(route, self._via(route, time.monotonic()), argv)
        return code if code >= 0 else 128 - code

    @contextmanager
    def tunnel(self, host: Host, local_port: int, remote_port: int) -> Iterator[None]:
        """A lost connection is made again when the next client comes."""
        if host.local and local_port == remote_port:
            yield
            return
        if host.local:
            with tunnel.listening(local_port, lambda c: tunnel.carry_locally(c, remote_port)):
                yield
            return
        shared = _Shared()

        def gateway() -> Gateway:
            since = time.monotonic()
            return shared.get(
                since, lambda: self._gateway(resolve(host.destination), _TUNNEL_KEEPALIVE, since)
            )

        try:
            with tunnel.listening(
                local_port, lambda c: tunnel.carry_over(gateway(), c, remote_port)
            ):
                with _naming(host.name):
                    gateway()
                yield
        finally:
            shared.close()

    def _open(self, host: Host, argv: list[str], since: float, crowd: int) -> Pipe:
        if host.local:
            return local.open_pipe(argv)
        route = replace(resolve(host.destination), crowd=crowd)
        outcomes = ""
        if host.transport != "openssh" and route.is_plain and not route.has_live_master():
            try:
                return self._persist(route, since, lambda via: self._by_fabric(route, via, argv))
            except NeedsOpenssh as handover:
                outcomes = handover.outcomes
        try:
            return self._persist(
                route, since, lambda via: self._openssh.open_pipe(route, via, argv)
            )
        except Unreachable as error:
            if not outcomes:
                raise
            login = f"{route['user']}@{route['hostname']}"
            raise Unreachable(f"{error.message} (as {login}: {outcomes})", error.hint) from None

    def _by_fabric(self, route: Route, via: Gateway | None, argv: list[str]) -> Pipe:
        """Paramiko is imported while the host is dialled, and its greeting is on its way."""
        with ExitStack() as cleanup:
            if self._fabric is None:
                cleanup.callback(spawn(self._load_fabric).join)
            early = None if via else cleanup.enter_context(dialled(route))
            pipe = self._load_fabric().open_pipe(route, via, argv, early)
            cleanup.pop_all()
            return pipe

    def _load_fabric(self) -> "Fabric":
        with self._lock:
            from orchestrator.transport.fabric_pipe import Fabric

            self._fabric = self._fabric or Fabric(self._questions)
            return self._fabric

    def _persist(self, route: Route, since: float, attempt: Callable[[Gateway | None], T]) -> T:
        """Retry dropped connections for as long as the server is busy with our own logins."""
        server = route["proxycommand"] or route.endpoint
        pause, started = 0.05, None
        while True:
            via = self._via(route, since)
            started = started or time.monotonic()
            try:
                result = attempt(via)
            except Dropped:
                asked = self._questions.last_busy if self._questions else 0
                busy = max(started, asked, self._last_login.get(server, 0))
                if self._closed or time.monotonic() + pause > busy + route.timeout:
                    raise
                time.sleep(random.uniform(pause / 2, pause))
                pause = min(pause * 2, 1)
            else:
                self._last_login[server] = time.monotonic()
                return result

    def _via(self, route: Route, since: float) -> Gateway | None:
        """The shared connection to the route's last jump host."""
        if not route.jumps or route.has_live_master():
            return None

        def connect() -> Gateway:
            hop = last_jump(route.jumps)
            check_for_loop(hop)  # its hosts would wait for each other's locks
            return self._gateway(hop, _JUMP_KEEPALIVE, since)

        with _naming(f"jump host {route.jumps.rpartition(',')[2]}"):
            return self._jump_hosts.setdefault(route.jumps, _Shared()).get(since, connect)

    def _gateway(self, route: Route, keepalive: int, since: float) -> Gateway:
        return self._persist(
            route, since, lambda via: self._openssh.open_gateway(route, via, keepalive)
        )

    def _expect(self, change: int) -> None:
        if self._questions:
            self._questions.expect(change)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise Unreachable(f"{name}: {error.message}", error.hint) from error
    except OSError as error:
        raise Unreachable(f"{name}: {error}", "Mend that on this machine, and retry.") from error


def _allow_open_files(count: int) -> None:
    """macOS starts with a soft limit of 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
