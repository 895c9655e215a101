"""Deploy on SSH hosts: probe, place, stage, reserve, launch, commit."""

import random
import time
from collections.abc import Callable
from dataclasses import replace

from orchestrator.agent.rpc.deploy import launch, prepare, probe
from orchestrator.backends import planning, project_folder
from orchestrator.backends.base import Run
from orchestrator.backends.replacement import Replacement
from orchestrator.backends.ssh import kept_logdir, start
from orchestrator.backends.ssh.layout import Layout, lay_out
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.run import SshRun
from orchestrator.backends.staging import DeployInputs, send_plan, stage
from orchestrator.backends.status import preview
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import each, gather
from orchestrator.config.host_ranges import fold
from orchestrator.config.job.request import Request
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.status import RunStatus
from orchestrator.core.scheduling.progress import begin
from orchestrator.core.wire import codec

_TRIES = 8  # to reserve, against others who deploy at the same instant
_FREED_WITHIN = 20.0  # seconds in which the cards of a run that was replaced come to show as free


class SshDeploy:
    def __init__(self, desk: Desk, request: Request, free_ports: bool, replacement: Replacement):
        self.desk, self.request = desk, request
        self.free_ports, self.replacement = free_ports, replacement
        self.inputs = DeployInputs.gather(desk, request)
        blank = planning.new_plan(desk, request.job, self.inputs.commit)
        self.blank = project_folder.with_own_folder(desk, blank, request.hosts)
        self.remotes = {r.host.name: r for r in desk.fleet.reach(request.hosts)}
        self.is_linked = len(self.remotes) > 1 and request.job.link
        self.staged: set[str] = set()
        self.link_key = ""

    def preview(self) -> RunStatus:
        host_info = self._probe()
        self.replacement.find(host_info)
        layout = self._lay_out(host_info)
        return preview(layout.plan, layout.first)

    def start(self, on_commit: Callable[[Run], None]) -> Run:
        with start.all_or_nothing(list(self.remotes.values()), self.blank.run):
            layout, link_port = self._reserve()
            plan = layout.plan
            connections = {
                planned_host.host.name: self.remotes[planned_host.host.name]
                for planned_host in plan.sites
            }
            hosts = [planned_host.host for planned_host in plan.sites]
            run = SshRun(self.desk, run_index.Entry.of(plan, self.desk.project_key, hosts), plan)
            run.note(is_committed=False)

            on_commit(run)
            launched = {}
            for name, connection in connections.items():
                progress = begin(plan, name) if plan.head_of(name) == name else None
                notes = codec.dumps(progress)
                orders = launch.LaunchOptions(self.inputs.secrets, self.link_key, link_port, notes)
                launched[name] = connection.send(launch.launch, orders)
            await_start = start.commit(self.desk, plan, connections, launched)
        run.note(is_committed=True)
        for name in self.remotes.keys() - connections.keys():
            self.remotes[name].close()
        run.collector.asked_ahead = await_start()
        return run

    def _reserve(self) -> tuple[Layout, int]:
        attempt, freed_by = 0, 0.0
        while True:
            attempt += 1
            is_last = attempt >= _TRIES and time.monotonic() > freed_by
            host_info = self._probe(is_first=attempt == 1)
            self.replacement.find(host_info)
            try:
                layout = self._lay_out(host_info)
            except Unavailable:
                # Whoever clashed with us may be holding for a moment what they are about to drop.
                if attempt == 1 or is_last:
                    raise
            else:
                send_plan(
                    [self.remotes[planned_host.host.name] for planned_host in layout.plan.sites],
                    layout.plan,
                )
                asked = self._ask_to_reserve(layout) if self._can_reserve_at_once() else None
                self._stage(layout)
                if self.replacement.end_predecessors():
                    freed_by = time.monotonic() + _FREED_WITHIN
                    continue
                try:
                    ports = gather(asked or self._ask_to_reserve(layout)).all()
                    return layout, ports[layout.plan.head]
                except Unavailable as clash:
                    if is_last:
                        raise
                    self.desk.reporter.detail(f"{clash.message}; placing again")
            each(self.remotes.values(), lambda connection: connection.call(prepare.release)).all()
            time.sleep(random.uniform(0, 0.15 * attempt))

    def _probe(self, is_first: bool = True) -> dict[str, HostInfo]:
        job, reporter = self.request.job, self.desk.reporter
        if is_first:
            reporter.step(f"Probing {fold(self.remotes)}")
        starts = not self.desk.dry
        quick_scan = starts and is_first  # a port that is taken after all shows as it is reserved
        looks = {
            name: r.send(probe.look, job, starts, quick_scan) for name, r in self.remotes.items()
        }
        for position, connection in enumerate(self.remotes.values() if starts and is_first else []):
            connection.send(launch.warm_up, position == 0, self.is_linked)
        if starts and is_first and self.is_linked:
            # Any sooner, its imports would hold up the logins.
            next(iter(self.remotes.values())).await_login()
            self.link_key = new_link_key()
        host_info = gather(looks).all()
        if is_first:
            file_hosts = kept_logdir.file_hosts(self.desk, self.request, self.blank)
            self.blank = replace(self.blank, file_hosts=file_hosts)
        warned: dict[str, list[str]] = {}
        for name, own in host_info.items():
            for warning in filter(None, [*own.warnings, own.room.gpu_error] if is_first else []):
                warned.setdefault(warning, []).append(name)
        for warning, names in warned.items():
            reporter.warning(f"{fold(names)}: {warning}")
        return host_info

    def _lay_out(self, host_info: dict[str, HostInfo]) -> Layout:
        layout = lay_out(self.blank, self.request.hosts, self.replacement.vacated(host_info), [])
        leaving = [run.entry.run for run in self.replacement.predecessors]
        return replace(layout, free_ports=self.free_ports, leaving=leaving)

    def _stage(self, layout: Layout) -> None:
        names = [
            planned_host.host.name
            for planned_host in layout.plan.sites
            if planned_host.host.name not in self.staged
        ]

        def stage_on(connection: Connection) -> None:
            stage(
                self.desk, connection, layout.plan, layout.needs(connection.host.name), self.inputs
            )

        each([self.remotes[name] for name in names], stage_on).all()
        self.staged.update(names)

    def _can_reserve_at_once(self) -> bool:
        """Unless reserving has to wait for something, or may kill a reporter."""
        job = self.request.job
        fixes_ports = any(r.port for r in job.roles) or (job.tensorboard and job.tensorboard.port)
        return not (self.replacement.predecessors or job.install or fixes_ports)

    def _ask_to_reserve(self, layout: Layout) -> dict[str, Callable[[], int]]:
        names = [planned_host.host.name for planned_host in layout.plan.sites]
        return {
            name: self.remotes[name].send(prepare.reserve, layout.needs(name)) for name in names
        }
