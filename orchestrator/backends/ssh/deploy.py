"""Deploy on SSH hosts: probe, place, stage, reserve, launch, commit."""

import random
import time
from collections.abc import Callable

from orchestrator.agent import launch, prepare, probe
from orchestrator.backends import index, kept_logdir, planning
from orchestrator.backends.desk import Desk
from orchestrator.backends.fleet import each, gather
from orchestrator.backends.remote import Remote
from orchestrator.backends.run import Run
from orchestrator.backends.ssh import kept, start
from orchestrator.backends.ssh.layout import Layout, lay_out
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.run import SshRun
from orchestrator.backends.staging import Cargo, send_plan, stage
from orchestrator.backends.succession import Succession
from orchestrator.config.ranges import fold
from orchestrator.config.request import Request
from orchestrator.core import codec
from orchestrator.core.errors import Unavailable
from orchestrator.core.facts import Facts
from orchestrator.core.progress import begin
from orchestrator.core.status import RunStatus
from orchestrator.core.value import replace

_TRIES = 8  # to reserve, against others who deploy at the same instant
_FREED_WITHIN = 20.0  # seconds in which the cards of a run that was replaced come to show as free


class SshDeploy:
    def __init__(self, desk: Desk, request: Request, free_ports: bool, succession: Succession):
        self.desk, self.request = desk, request
        self.free_ports, self.succession = free_ports, succession
        self.cargo = Cargo.gather(desk, request)
        blank = planning.new_plan(desk, request.job, self.cargo.commit)
        self.blank = kept_logdir.with_own_folder(desk, blank, request.hosts)
        self.remotes = {r.host.name: r for r in desk.fleet.reach(request.hosts)}
        self.is_linked = len(self.remotes) > 1 and request.job.link
        self.staged: set[str] = set()
        self.link_key = ""

    def preview(self) -> RunStatus:
        facts = self._probe()
        self.succession.find(facts)
        layout = self._lay_out(facts)
        return planning.preview(layout.plan, layout.first)

    def start(self, on_commit: Callable[[Run], None]) -> Run:
        with start.all_or_nothing(list(self.remotes.values()), self.blank.run):
            layout, link_port = self._reserve()
            plan = layout.plan
            remotes = {site.host.name: self.remotes[site.host.name] for site in plan.sites}
            hosts = [site.host for site in plan.sites]
            run = SshRun(self.desk, index.Entry.of(plan, self.desk.project_key, hosts), plan)
            run.note(is_committed=False)

            on_commit(run)
            launched = {}
            for name, remote in remotes.items():
                progress = begin(plan, name) if plan.head_of(name) == name else None
                notes = codec.dumps(progress)
                orders = launch.Orders(self.cargo.secrets, self.link_key, link_port, notes)
                launched[name] = remote.send(launch.launch, orders)
            await_start = start.commit(self.desk, plan, remotes, launched)
        run.note(is_committed=True)
        for name in self.remotes.keys() - remotes.keys():
            self.remotes[name].close()
        run.camera.asked_ahead = await_start()
        return run

    def _reserve(self) -> tuple[Layout, int]:
        attempt, freed_by = 0, 0.0
        while True:
            attempt += 1
            is_last = attempt >= _TRIES and time.monotonic() > freed_by
            facts = self._probe(is_first=attempt == 1)
            self.succession.find(facts)
            try:
                layout = self._lay_out(facts)
            except Unavailable:
                # Whoever clashed with us may be holding for a moment what they are about to drop.
                if attempt == 1 or is_last:
                    raise
            else:
                send_plan([self.remotes[site.host.name] for site in layout.plan.sites], layout.plan)
                asked = self._ask_to_reserve(layout) if self._can_reserve_at_once() else None
                self._stage(layout)
                if self.succession.end_predecessors():
                    freed_by = time.monotonic() + _FREED_WITHIN
                    continue
                try:
                    ports = gather(asked or self._ask_to_reserve(layout)).all()
                    return layout, ports[layout.plan.head]
                except Unavailable as clash:
                    if is_last:
                        raise
                    self.desk.listener.detail(f"{clash.message}; placing again")
            each(self.remotes.values(), lambda remote: remote.call(prepare.release)).all()
            time.sleep(random.uniform(0, 0.15 * attempt))

    def _probe(self, is_first: bool = True) -> dict[str, Facts]:
        job, listener = self.request.job, self.desk.listener
        if is_first:
            listener.step(f"Probing {fold(self.remotes)}")
        starts = not self.desk.dry
        in_haste = starts and is_first  # a port that is taken after all shows as it is reserved
        looks = {
            name: r.send(probe.look, job, starts, in_haste) for name, r in self.remotes.items()
        }
        for position, remote in enumerate(self.remotes.values() if starts and is_first else []):
            remote.send(launch.warm_up, position == 0, self.is_linked)
        if starts and is_first and self.is_linked:
            # Any sooner, its imports would hold up the logins.
            next(iter(self.remotes.values())).await_login()
            self.link_key = new_link_key()
        facts = gather(looks).all()
        if is_first:
            file_hosts = kept.file_hosts(self.desk, self.request, self.blank)
            self.blank = replace(self.blank, file_hosts=file_hosts)
        warned: dict[str, list[str]] = {}
        for name, own in facts.items():
            for warning in filter(None, [*own.warnings, own.room.gpu_error] if is_first else []):
                warned.setdefault(warning, []).append(name)
        for warning, names in warned.items():
            listener.warning(f"{fold(names)}: {warning}")
        return facts

    def _lay_out(self, facts: dict[str, Facts]) -> Layout:
        layout = lay_out(self.blank, self.request.hosts, self.succession.vacated(facts), [])
        leaving = [run.entry.run for run in self.succession.predecessors]
        return replace(layout, free_ports=self.free_ports, leaving=leaving)

    def _stage(self, layout: Layout) -> None:
        names = [site.host.name for site in layout.plan.sites if site.host.name not in self.staged]

        def stage_on(remote: Remote) -> None:
            stage(self.desk, remote, layout.plan, layout.needs(remote.host.name), self.cargo)

        each([self.remotes[name] for name in names], stage_on).all()
        self.staged.update(names)

    def _can_reserve_at_once(self) -> bool:
        """Unless reserving has to wait for something, or may kill a listener."""
        job = self.request.job
        fixes_ports = any(r.port for r in job.roles) or (job.tensorboard and job.tensorboard.port)
        return not (self.succession.predecessors or job.install or fixes_ports)

    def _ask_to_reserve(self, layout: Layout) -> dict[str, Callable[[], int]]:
        names = [site.host.name for site in layout.plan.sites]
        return {
            name: self.remotes[name].send(prepare.reserve, layout.needs(name)) for name in names
        }
