"""Deploy on SSH hosts: probe, place, stage, reserve, launch, commit."""

import random
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from orchestrator.agent.rpc.deploy import launch, preflight, prepare, probe
from orchestrator.backends import replacement
from orchestrator.backends.base import ReservedRun, Run
from orchestrator.backends.deploy import BaseDeployment
from orchestrator.backends.ssh import absent_hosts, kept_logdir, start
from orchestrator.backends.ssh.layout import Layout, lay_out
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.relay import Relay
from orchestrator.backends.ssh.run import SshRun
from orchestrator.backends.staging import PendingHost, send_plan
from orchestrator.backends.status import preview
from orchestrator.client.connection import Connection, await_any_login
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import combine_errors, each, gather
from orchestrator.config.job.request import Request
from orchestrator.core.errors import OrchestratorError, Unavailable, Unreachable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.status import RunStatus
from orchestrator.core.ranges import fold
from orchestrator.core.scheduling.progress import begin
from orchestrator.core.wire import codec

_MOST_ATTEMPTS = 8  # Other deploys may take the same cards or ports at the same instant.
_FREED_WITHIN = 20.0  # The cards of a replaced run may look busy for this many seconds.


class SshDeployment(BaseDeployment):
    def __init__(self, desk: Desk, request: Request, free_ports: bool) -> None:
        super().__init__(desk, request)
        self._free_ports = free_ports
        self._is_linked = len(self.connections) > 1 and request.job.link
        self._link_key = ""
        self._sources: list[Host] = []
        self._staged: set[str] = set()
        self._attempts = 0
        self._freed_by = 0.0

    def probe(self) -> dict[str, HostInfo]:
        will_start = not self.desk.dry
        if self._attempts:
            return gather(self._send_probes(will_start, quick_scan=False)).all()
        self.desk.reporter.step(f"Probing {fold(self.connections)}")
        # A quick scan is enough at first: a port that is taken after all shows as it is reserved.
        probes = self._send_probes(will_start, quick_scan=will_start)
        if will_start:
            self._warm_up()
        host_info = self._gather_probes(probes)
        self.choose_project_folder()
        kept = kept_logdir.find_file_hosts(self.desk, self.request, self.unplaced_plan)
        self.unplaced_plan = replace(self.unplaced_plan, file_hosts=kept.file_hosts)
        self._warn_of(host_info)
        sources = {host.name: host for host in kept.sources}
        if earlier := self.request.earlier:
            chosen = {host.name for host in self.request.hosts}
            hosts = [planned.host for planned in earlier.current_hosts]
            sources |= {host.name: host for host in hosts if host.name not in chosen}
        if sources:
            host_info |= self._add_sources(list(sources.values()))
        return host_info

    def preview(self, host_info: dict[str, HostInfo], predecessors: list[Run]) -> RunStatus:
        layout = self._lay_out(host_info, predecessors)
        return preview(layout.plan, layout.first)

    def reserve(
        self, host_info: dict[str, HostInfo], predecessors: list[Run]
    ) -> ReservedRun | None:
        self._attempts += 1
        is_last = self._attempts >= _MOST_ATTEMPTS and time.monotonic() > self._freed_by
        try:
            layout = self._lay_out(host_info, predecessors)
        except Unavailable:
            # A deploy that clashed with ours may still hold what it is about to release.
            if self._attempts == 1 or is_last:
                raise
            self._back_off()
            return None
        plan = layout.plan
        pending = send_plan(self._connections_of(plan).values(), plan)
        reservations = None
        if not predecessors and self._can_reserve_before_staging():
            reservations = _send_reservations(pending, layout)
        self._stage(pending, layout)
        if predecessors:
            replacement.end_predecessors(predecessors)
            self._freed_by = time.monotonic() + _FREED_WITHIN
            return None
        try:
            link_ports = gather(reservations or _send_reservations(pending, layout)).all()
        except Unavailable as clash:
            if is_last:
                raise
            self.desk.reporter.detail(f"{clash.message}; placing again")
            self._back_off()
            return None
        run = SshRun(self.desk, self.new_entry(plan), plan)
        run.note(is_committed=False)
        return ReservedRun(run, partial(self._start, run, plan, link_ports[plan.head]))

    def _start(self, run: SshRun, plan: Plan, link_port: int) -> RunStatus:
        connections = self._connections_of(plan)
        with self.undo_on_error():
            launches = {}
            for name, connection in connections.items():
                progress = begin(plan, name) if plan.head_of(name) == name else None
                options = launch.LaunchOptions(
                    self.inputs.secrets, self._link_key, link_port, codec.dumps(progress)
                )
                launches[name] = connection.send(launch.launch, options)
            await_start = start.commit(self.desk, plan, connections, launches)
        run.note(is_committed=True)
        for unused in self.connections.keys() - connections.keys():
            self.connections[unused].close()
        return run.status_after_start(await_start())

    def _gather_probes(self, probes: dict[str, Callable[[], HostInfo]]) -> dict[str, HostInfo]:
        """Wait for every host, except those of a pool that the job can do without."""
        if self.request.names_hosts:
            return gather(probes).all()
        absent = {
            c.host.name for c in absent_hosts.await_logins(self.desk, self.connections.values())
        }
        answers = gather({name: probe for name, probe in probes.items() if name not in absent})
        if absent and not answers.errors and self._fits_on(answers.results):
            for name in absent:
                if not self.connections[name].is_logged_in:  # It may have come meanwhile.
                    self.connections[name].give_up()
        late = gather({name: probe for name, probe in probes.items() if name in absent})
        errors = answers.errors | late.errors
        results = answers.results | late.results
        host_info = {name: results[name] for name in probes if name in results}
        if errors:
            self._pass_over(errors, host_info)
        return host_info

    def _fits_on(self, host_info: dict[str, HostInfo]) -> bool:
        return absent_hosts.fits_on_the_rest(self.unplaced_plan, self.request.hosts, host_info)

    def _pass_over(
        self, errors: dict[str, OrchestratorError], host_info: dict[str, HostInfo]
    ) -> None:
        """Go on without these hosts, or raise their errors if the job needs them."""
        error = combine_errors(errors)
        are_absent = all(isinstance(each, Unreachable) for each in errors.values())
        if not (are_absent and self._fits_on(host_info)):
            raise error
        self.desk.reporter.warning(f"{error.message}\nThe run does without {fold(errors)}.")
        for name in errors:
            self.connections.pop(name).give_up()
        request = self.request
        self.request = replace(
            request,
            hosts=[host for host in request.hosts if host.name not in errors],
            left_out=[*request.left_out, *(host for host in request.hosts if host.name in errors)],
        )

    def _add_sources(self, sources: list[Host]) -> dict[str, HostInfo]:
        """Take hosts into the run only so that it can fetch files from them."""
        names = [host.name for host in sources]
        self.desk.reporter.step(f"Files will be fetched from {fold(names)}")
        self._sources = sources
        self.unplaced_plan = replace(self.unplaced_plan, source_hosts=names)
        connections = self.desk.fleet.reach(sources)
        self.connections.update({connection.host.name: connection for connection in connections})
        will_start = not self.desk.dry
        if will_start:
            self._link_key = self._link_key or new_link_key()
        return each(connections, lambda c: c.call(probe.look, self.request.job, will_start)).all()

    def _connections_of(self, plan: Plan) -> dict[str, Connection]:
        """Return the connections to those of the hosts that the plan uses."""
        names = [planned_host.host.name for planned_host in plan.sites]
        return {name: self.connections[name] for name in names}

    def _send_probes(self, will_start: bool, quick_scan: bool) -> dict[str, Callable[[], HostInfo]]:
        return {
            name: connection.send(probe.look, self.request.job, will_start, quick_scan)
            for name, connection in self.connections.items()
        }

    def _warm_up(self) -> None:
        """Do slow imports, on the hosts and here, while the probes are on their way."""
        connections = list(self.connections.values())
        for connection in connections:
            connection.send(launch.warm_up, connection is connections[0], self._is_linked)
        if self._is_linked:
            # Any sooner, making the key would hold up the logins.
            await_any_login(connections)
            self._link_key = new_link_key()

    def _warn_of(self, host_info: dict[str, HostInfo]) -> None:
        """Give each warning once, with all the hosts that it is about."""
        hosts_by_warning: dict[str, list[str]] = {}
        for name, info in host_info.items():
            of_cards = [info.room.gpu_error, info.room.gpu_warning]
            for warning in filter(None, [*map(str, info.warnings), *of_cards]):
                hosts_by_warning.setdefault(warning, []).append(name)
        for warning, names in hosts_by_warning.items():
            self.desk.reporter.warning(f"{fold(names)}: {warning}")

    def _lay_out(self, host_info: dict[str, HostInfo], predecessors: list[Run]) -> Layout:
        freed = replacement.with_cards_freed(host_info, predecessors)
        layout = lay_out(self.unplaced_plan, [*self.request.hosts, *self._sources], freed, [])
        leaving = [run.entry.run for run in predecessors]
        return replace(layout, free_ports=self._free_ports, leaving=leaving)

    def _stage(self, pending: dict[str, PendingHost], layout: Layout) -> None:
        """Stage the hosts that no earlier attempt has staged."""
        new = [self.connections[name] for name in pending if name not in self._staged]
        relay = Relay(self._link_key, new if self._is_linked else [])

        def stage_on(connection: Connection) -> None:
            name = connection.host.name
            from_peer = relay.sender(connection)
            pending[name].stage(self.desk, layout.needs(name), self.inputs, from_peer)
            if self.request.job.queue and name not in layout.plan.source_hosts:
                connection.call(preflight.try_commands, self.inputs.secrets)

        staged = each(new, stage_on)
        relay.close()
        staged.all()
        self._staged.update(pending)

    def _can_reserve_before_staging(self) -> bool:
        """Tell whether to save a round trip by reserving at once.

        `install` would keep the cards idle for long, and taking a fixed port may kill its holder.
        """
        job = self.request.job
        has_fixed_board = job.tensorboard and job.tensorboard.port
        return not (job.installs or has_fixed_board or any(role.port for role in job.roles))

    def _back_off(self) -> None:
        """Release everything, and wait a random time so that rival deploys fall out of step."""
        each(self.connections.values(), lambda connection: connection.call(prepare.release)).all()
        time.sleep(random.uniform(0, 0.15 * self._attempts))


def _send_reservations(
    pending: dict[str, PendingHost], layout: Layout
) -> dict[str, Callable[[], int]]:
    return {name: host.reserve(layout.needs(name)) for name, host in pending.items()}
