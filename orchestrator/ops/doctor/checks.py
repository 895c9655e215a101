"""Check all that a deploy needs, on the desk, on each host, and from host to host."""

import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from orchestrator.agent.rpc import clock as clock_rpc
from orchestrator.agent.rpc import doctor as doctor_rpc
from orchestrator.agent.rpc.deploy import probe
from orchestrator.backends import choose
from orchestrator.backends.staging import DeployInputs
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.host_info import FIRST_LINK_PORT, FIRST_PORT, HostInfo
from orchestrator.core.model.job import Command, Host
from orchestrator.core.scheduling import addresses
from orchestrator.ops.doctor import findings
from orchestrator.ops.doctor.findings import Finding, Level
from orchestrator.ops.exec import exec_context
from orchestrator.ops.tensorboard import desk_server

_MOST_PEERS = 32  # Each host dials the head, and this many of those that follow it in the list.


@dataclass(frozen=True)
class _HostReport:
    findings: list[Finding]
    basics: doctor_rpc.Basics
    host_info: HostInfo | None  # A login node has none, since no process runs on it.


class Doctor:
    def __init__(self, desk: Desk, request: Request, has_command: bool) -> None:
        self._desk = desk
        self._request = request
        self._has_command = has_command
        self._job = request.job
        self._sent: set[str] = set()

    def examine(self) -> Iterator[list[Finding]]:
        """Yield the findings in batches, so that a dead host does not hold up the others."""
        hosts = self._request.hosts
        seen: dict[str, _HostReport] = {}
        batch = list(self._check_project()) if self._has_command else []
        for answers in self._desk.fleet.as_completed(hosts, self._check_host, awaits_work=True):
            seen |= answers.results
            batch += [
                _with_host(name, f) for name, own in answers.results.items() for f in own.findings
            ]
            batch += [_problem("ssh", error, name) for name, error in answers.errors.items()]
            yield _merge_alike(batch)
            batch = []
        host_info = {name: own.host_info for name, own in seen.items() if own.host_info}
        if len({own.room.machine for own in host_info.values()}) > 1:
            batch += [
                _with_host(n, findings.check_own_name(self._job, seen[n].basics)) for n in host_info
            ]
        batch += self._check_network([host for host in hosts if host.name in host_info], host_info)
        if len(seen) == len(hosts) and not any(f.room.gpu_error for f in host_info.values()):
            batch += self._check_job(host_info)
        yield _merge_alike(batch)

    def _check_project(self) -> Iterator[Finding]:
        try:
            snapshot = DeployInputs.gather(self._desk, self._request).snapshot
        except OrchestratorError as error:
            yield _problem("project", error)
            return
        if snapshot is None:
            return
        self._sent = snapshot.paths
        yield Finding("project", Level.OK, f"{len(self._sent):,} files to copy")
        linked = tuple(os.path.normpath(path) for path in self._job.sync.links)
        for role in self._job.roles:
            if self._job.install or "cd " in role.setup:  # Either may provide other files.
                continue
            for path in _files_named(role.command):
                if path not in self._sent and not path.startswith(linked):
                    remedy = "Correct its name, or add it to sync.include if git ignores it."
                    yield Finding("project", Level.PROBLEM, f"{path} is not among them", remedy)

    def _check_host(self, connection: Connection) -> _HostReport:
        job = self._job
        host = connection.host
        before = time.time()
        there = connection.call(clock_rpc.clock)
        after = time.time()
        skew = there - min(max(there, before), after)
        basics = connection.call(doctor_rpc.basics, exec_context(job, host))
        found = list(findings.check_any_host(basics, skew))
        host_info = None
        if _runs_processes(host):
            host_info = connection.call(probe.look, job, False)
            found += findings.check_worker_host(job, basics, host_info)
        if self._desk.dry:
            found.append(Finding("setup", Level.WARNING, "not tried, since it may change the host"))
        elif "bash" not in basics.missing_tools and not basics.missing_folders:
            found += self._try_setups(connection)
        return _HostReport(found, basics, host_info)

    def _try_setups(self, connection: Connection) -> Iterator[Finding]:
        job = self._job
        host = connection.host
        programs: dict[str, list[str]] = {job.setup: []}
        for role in job.roles:
            if self._has_command and (not role.hosts or host.name in role.hosts):
                first = [w for w in _words(role.command)[:1] if "/" not in w or w[0] in "/~"]
                programs.setdefault(role.setup, []).extend(first)
        for setup, needed in programs.items():
            result = connection.call(doctor_rpc.try_setup, exec_context(job, host), setup, needed)
            words = set(map(os.path.normpath, re.findall(r"[\w./+-]+", f"{host.setup} {setup}")))
            lacks = words & {*job.secrets, *self._sent, *(p.split("/")[0] for p in self._sent)}
            is_certain = not (lacks - {"."}) and _runs_processes(host)
            yield from findings.check_setup(job, result, needed, is_certain)
            is_head = host is self._request.hosts[0]
            if job.tensorboard and is_head and setup == job.setup and not result.failure:
                on_head = result.has_tensorboard and _runs_processes(host)
                yield findings.check_tensorboard(on_head, desk_server.program() is not None)

    def _check_network(
        self, hosts: list[Host], host_info: dict[str, HostInfo]
    ) -> Iterator[Finding]:
        if len(hosts) < 2:
            return
        try:
            chosen = {name: pair[0] for name, pair in addresses.choose(hosts, host_info).items()}
        except OrchestratorError as error:
            yield _problem("network", error)
            return
        fleet = self._desk.fleet
        names = list(chosen)

        def listen(connection: Connection) -> list[doctor_rpc.TestListener]:
            ports = [FIRST_PORT]
            if connection.host.name == names[0]:
                ports.append(FIRST_LINK_PORT)
            return connection.call(
                doctor_rpc.start_test_listeners, chosen[connection.host.name], ports
            )

        def dial(connection: Connection) -> dict[str, str]:
            at = names.index(connection.host.name)
            peers = {names[0], *(names[at + 1 :] + names[:at])[:_MOST_PEERS]} - {names[at]}
            return connection.call(
                doctor_rpc.dial, [b for p in peers for b in listeners.results.get(p, [])]
            )

        listeners = fleet.ask(hosts, listen)
        dialled = fleet.ask(hosts, dial)
        yield from (
            _problem("network", e, n) for n, e in (dialled.errors | listeners.errors).items()
        )
        remedy = (
            f"Set its `address` or `interface`, or open TCP ports from {FIRST_PORT} and from "
            f"{FIRST_LINK_PORT}. Jobs whose processes never talk can set `link: false`."
        )
        level = Level.PROBLEM if self._job.link else Level.WARNING
        for name, failures in dialled.results.items():
            for peer, why in failures.items():
                message = f"cannot reach {peer} at {chosen[peer]}: {why}"
                yield Finding("network", level, message, remedy, [name])
            if not failures and name in listeners.results:
                yield Finding("network", Level.OK, "reaches the others", hosts=[name])

    def _check_job(self, host_info: dict[str, HostInfo]) -> Iterator[Finding]:
        backend = choose.for_hosts(self._request.hosts)
        check = backend.check_name
        try:
            result = backend.check_job(self._desk, self._request, host_info, self._has_command)
            if result:
                yield from (Finding(check, Level.WARNING, warning) for warning in result.warnings)
                yield Finding(check, Level.OK, result.verdict)
        except Unavailable as error:
            yield replace(_problem(check, error), level=Level.WARNING)
        except OrchestratorError as error:
            yield _problem(check, error)


def _runs_processes(host: Host) -> bool:
    return not choose.for_hosts([host]).uses_login_node


def _files_named(command: Command) -> list[str]:
    """Return the files of the project that a command names as its program or its Python script."""
    program, script = [*_words(command), "", ""][:2]
    paths = []
    if "/" in program:
        paths.append(program)
    if script.endswith(".py") and program != "cd":
        paths.append(script)
    return [os.path.normpath(path) for path in paths if _is_relative(path)]


def _words(command: Command) -> list[str]:
    """Return the leading words that are plain text, after any variables."""
    line = command if isinstance(command, str) else shlex.join(command)
    plain = re.match(r"\s*(?:\w+=[^\s'\"(]*\s+)*((?:[\w./~+-]+(?:[ \t]+|$))*)", line)
    return plain[1].split() if plain else []


def _is_relative(path: str) -> bool:
    return not path.startswith(("/", "~", ".."))


def _with_host(host: str, finding: Finding) -> Finding:
    return replace(finding, hosts=[host])


def _problem(check: str, error: OrchestratorError, host: str = "") -> Finding:
    message = error.message.removeprefix(f"{host}: ")
    return Finding(check, Level.PROBLEM, message, error.hint, [host] if host else [])


def _merge_alike(found: Iterable[Finding]) -> list[Finding]:
    """Merge the findings that differ only in their hosts."""
    alike: dict[str, dict[tuple[Level, str], Finding]] = {}
    for finding in found:
        of_check = alike.setdefault(finding.check, {})
        first = of_check.get((finding.level, finding.message), finding)
        hosts = list(dict.fromkeys(first.hosts + finding.hosts))
        of_check[finding.level, finding.message] = replace(first, hosts=hosts)
    return [finding for of_check in alike.values() for finding in of_check.values()]
