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
from orchestrator.backends import planning
from orchestrator.backends.ssh.layout import lay_out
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

_MOST_PEERS = 32  # that each host dials: the head, and those that follow it in the list


@dataclass(frozen=True)
class _Seen:
    findings: list[Finding]
    basics: doctor_rpc.Basics
    facts: HostInfo | None  # None on a Slurm login node


class Doctor:
    def __init__(self, desk: Desk, request: Request, has_command: bool) -> None:
        self._desk, self._request, self._has_command = desk, request, has_command
        self._job, self._sent = request.job, set[str]()

    def examine(self) -> Iterator[list[Finding]]:
        """In batches, so that what is known can be shown while a dead host is waited for."""
        hosts, seen = self._request.hosts, dict[str, _Seen]()
        batch = list(self._project()) if self._has_command else []
        for answers in self._desk.fleet.as_completed(hosts, self._look, awaits_work=True):
            seen |= answers.results
            batch += [_on(name, f) for name, own in answers.results.items() for f in own.findings]
            batch += [_failed("ssh", error, name) for name, error in answers.errors.items()]
            yield _folded(batch)
            batch = []
        host_info = {name: own.facts for name, own in seen.items() if own.facts}
        if len({own.room.machine for own in host_info.values()}) > 1:
            batch += [_on(n, findings.of_own_name(self._job, seen[n].basics)) for n in host_info]
        batch += self._network([host for host in hosts if host.name in host_info], host_info)
        if len(seen) == len(hosts) and not any(f.room.gpu_error for f in host_info.values()):
            batch += self._placement(host_info)
        yield _folded(batch)

    def _project(self) -> Iterator[Finding]:
        try:
            snapshot = DeployInputs.gather(self._desk, self._request).snapshot
        except OrchestratorError as error:
            yield _failed("project", error)
            return
        if snapshot is None:
            return
        self._sent = snapshot.paths
        yield Finding("project", Level.OK, f"{len(self._sent):,} files to copy")
        linked = tuple(os.path.normpath(path) for path in self._job.sync.links)
        for role in self._job.roles:
            program, script = [*_words(role.command), "", ""][:2]
            paths = [program] * ("/" in program) + [script] * script.endswith(".py")
            may_differ = self._job.install or "cd " in role.setup or program == "cd"
            for path in [] if may_differ else map(os.path.normpath, filter(_is_relative, paths)):
                if path not in self._sent and not path.startswith(linked):
                    remedy = "Correct its name, or add it to sync.include if git ignores it."
                    yield Finding("project", Level.PROBLEM, f"{path} is not among them", remedy)

    def _look(self, connection: Connection) -> _Seen:
        job, host = self._job, connection.host
        before, there, after = time.time(), connection.call(clock_rpc.clock), time.time()
        skew = there - min(max(there, before), after)
        basics = connection.call(doctor_rpc.basics, exec_context(job, host))
        found, host_info = list(findings.of_any_host(basics, skew)), None
        if host.slurm is None:
            host_info = connection.call(probe.look, job, False)
            found += findings.of_worker_host(job, basics, host_info)
        if self._desk.dry:
            found.append(Finding("setup", Level.WARNING, "not tried, since it may change the host"))
        elif "bash" not in basics.missing_tools and not basics.missing_folders:
            found += self._try_setups(connection)
        return _Seen(found, basics, host_info)

    def _try_setups(self, connection: Connection) -> Iterator[Finding]:
        job, host = self._job, connection.host
        programs: dict[str, list[str]] = {job.setup: []}
        for role in job.roles if self._has_command else []:
            if not role.hosts or host.name in role.hosts:
                first = [w for w in _words(role.command)[:1] if "/" not in w or w[0] in "/~"]
                programs.setdefault(role.setup, []).extend(first)
        for setup, needed in programs.items():
            trial = connection.call(doctor_rpc.try_setup, exec_context(job, host), setup, needed)
            words = set(map(os.path.normpath, re.findall(r"[\w./+-]+", f"{host.setup} {setup}")))
            lacks = words & {*job.secrets, *self._sent, *(p.split("/")[0] for p in self._sent)}
            is_certain = not (lacks - {"."}) and host.slurm is None
            yield from findings.of_trial(job, trial, needed, is_certain)
            is_head = host is self._request.hosts[0]
            if job.tensorboard and is_head and setup == job.setup and not trial.failure:
                on_head = trial.has_tensorboard and host.slurm is None
                yield findings.of_tensorboard(on_head, desk_server.program() is not None)

    def _network(self, hosts: list[Host], host_info: dict[str, HostInfo]) -> Iterator[Finding]:
        if len(hosts) < 2:
            return
        try:
            chosen = {name: pair[0] for name, pair in addresses.choose(hosts, host_info).items()}
        except OrchestratorError as error:
            yield _failed("network", error)
            return
        fleet, names = self._desk.fleet, list(chosen)

        def light(connection: Connection) -> list[doctor_rpc.TestListener]:
            ports = [FIRST_PORT, *[FIRST_LINK_PORT] * (connection.host.name == names[0])]
            return connection.call(
                doctor_rpc.start_test_listeners, chosen[connection.host.name], ports
            )

        def dial(connection: Connection) -> dict[str, str]:
            at = names.index(connection.host.name)
            peers = {names[0], *(names[at + 1 :] + names[:at])[:_MOST_PEERS]} - {names[at]}
            return connection.call(
                doctor_rpc.dial, [b for p in peers for b in lit.results.get(p, [])]
            )

        lit = fleet.ask(hosts, light)
        dialled = fleet.ask(hosts, dial)
        yield from (_failed("network", e, n) for n, e in (dialled.errors | lit.errors).items())
        remedy = (
            f"Set its `address` or `interface`, or open TCP ports from {FIRST_PORT} and from "
            f"{FIRST_LINK_PORT}. Jobs whose processes never talk can set `link: false`."
        )
        level = Level.PROBLEM if self._job.link else Level.WARNING
        for name, failures in dialled.results.items():
            for peer, why in failures.items():
                message = f"cannot reach {peer} at {chosen[peer]}: {why}"
                yield Finding("network", level, message, remedy, [name])
            if not failures and name in lit.results:
                yield Finding("network", Level.OK, "reaches the others", hosts=[name])

    def _placement(self, host_info: dict[str, HostInfo]) -> Iterator[Finding]:
        desk, request = self._desk, self._request
        check = "slurm" if len(host_info) < len(request.hosts) else "placement"
        try:
            if check == "slurm":
                from orchestrator.backends.slurm.deploy import examine

                yield from (Finding(check, Level.WARNING, w) for w in examine(desk, request))
                yield Finding(check, Level.OK, "it would accept the job")
            elif self._has_command:
                lay_out(planning.new_plan(desk, self._job, ""), request.hosts, host_info, [])
                yield Finding(check, Level.OK, "the job fits")
        except Unavailable as error:
            yield replace(_failed(check, error), level=Level.WARNING)
        except OrchestratorError as error:
            yield _failed(check, error)


def _words(command: Command) -> list[str]:
    """The leading words that are plain text, after any variables."""
    line = command if isinstance(command, str) else shlex.join(command)
    plain = re.match(r"\s*(?:\w+=[^\s'\"(]*\s+)*((?:[\w./~+-]+(?:[ \t]+|$))*)", line)
    return plain[1].split() if plain else []


def _is_relative(path: str) -> bool:
    return not path.startswith(("/", "~", ".."))


def _on(host: str, finding: Finding) -> Finding:
    return replace(finding, hosts=[host])


def _failed(check: str, error: OrchestratorError, host: str = "") -> Finding:
    message = error.message.removeprefix(f"{host}: ")
    return Finding(check, Level.PROBLEM, message, error.hint, [host] if host else [])


def _folded(found: Iterable[Finding]) -> list[Finding]:
    alike: dict[str, dict[tuple[Level, str], Finding]] = {}
    for finding in found:
        of_check = alike.setdefault(finding.check, {})
        first = of_check.get((finding.level, finding.message), finding)
        hosts = list(dict.fromkeys(first.hosts + finding.hosts))
        of_check[finding.level, finding.message] = replace(first, hosts=hosts)
    return [finding for of_check in alike.values() for finding in of_check.values()]
