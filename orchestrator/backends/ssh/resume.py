"""Go on with an interrupted run, start an ended one again, or change a live one's hosts.

A supervisor's plan never changes. So for other hosts or options, every supervisor is replaced, and
the new ones adopt the processes that go on.
"""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.agent.rpc import give_up as give_up_rpc
from orchestrator.agent.rpc import kill as kill_rpc
from orchestrator.agent.rpc import resume as resume_rpc
from orchestrator.agent.rpc.deploy import launch, prepare, probe
from orchestrator.backends import replacement
from orchestrator.backends.base import ResumeOptions, Run
from orchestrator.backends.deploy import all_or_nothing, describe_dropped_args, plan_for_resume
from orchestrator.backends.run_code import RunCode
from orchestrator.backends.ssh import resume_plan, start
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.losses import describe_losses
from orchestrator.backends.ssh.records import AskedAhead, RunRecords, StateCollector
from orchestrator.backends.ssh.resume_checks import check_resumable, is_live
from orchestrator.backends.ssh.resume_plan import Launch
from orchestrator.backends.ssh.status import observe
from orchestrator.backends.staging import send_plan
from orchestrator.client.connection import Connection
from orchestrator.client.fleet import each, gather
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import qualified
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.ranges import fold
from orchestrator.core.scheduling import carry, moving, recovery
from orchestrator.core.wire import codec
from orchestrator.core.wire.messages import StopOptions


class Resumption:
    """This is one try to resume a run. Making it checks the options, and changes no host."""

    def __init__(self, run: Run, collector: StateCollector, options: ResumeOptions) -> None:
        self.has_ended_supervisors = False
        self._run = run
        self._desk = run.desk
        self._collector = collector
        self._options = options
        self._records = collector.collect(detail=False, everyone=True)
        records = self._records
        self._state = observe(records).state
        plan = plan_for_resume(records.plan, options)
        self._plan = replace(plan, source_hosts=_source_hosts(records, options))
        self._old_hosts = [host for host in run.entry.hosts if host.name in records.hosts]
        known = {planned.host.name for planned in plan.sites}
        self._added = [host for host in options.hosts or [] if host.name not in known]
        self._changes_hosts = bool(
            self._added or records.leaving or self._plan.source_hosts != plan.source_hosts
        )
        self._is_changed = self._changes_hosts or plan.job != records.plan.job or options.sync
        check_resumable(records, self._state, options, self._is_changed, self._changes_hosts)
        self._secrets = run.desk.secrets(plan.job)
        self._connections = {c.host.name: c for c in run.desk.fleet.reach(self._hosts)}
        old = [self._connections[host.name] for host in self._old_hosts]
        self._code = RunCode(run, plan, old, self._added, options.sync)
        self._plan = replace(self._plan, origin=self._code.origin)
        self.warnings = describe_losses(run, records) + self._code.warnings
        self.warnings += describe_dropped_args(records.plan, plan)
        may_move = self._moves_whole or set(self._plan.source_hosts) - set(plan.source_hosts)
        if may_move and not carry.lets_work_move(plan.job, self._hosts, has_run=True):
            self.warnings.append(
                "a process that goes to another host may not find its files there: they follow it "
                "only with `carry` and `link` on, and from a `workdir` only if `carry` names them"
            )

    def carry_out(self) -> tuple[Plan, AskedAhead]:
        """Return the new plan and, if they came with the start, the head's records."""
        supervised = {name for name, host in self._records.hosts.items() if host.is_supervised}
        # These hosts get a new supervisor. Any other keeps the one that it has.
        launching = [
            connection
            for name, connection in self._connections.items()
            if self._is_changed or name not in supervised
        ]
        try:
            with all_or_nothing(launching, self._plan.run):
                planned = self._prepare(launching)
                plan, await_start = self._launch(planned, launching)
        except Exception:
            self._code.undo()
            raise
        self._code.keep()
        return plan, await_start()

    @property
    def _hosts(self) -> list[Host]:
        """Return the hosts, in the order of --hosts if that is given, as for a deploy."""
        named = [host.name for host in self._options.hosts or []]
        hosts = self._old_hosts + self._added
        if is_live(self._records) and self._plan.job.is_sweep:
            return hosts
        return sorted(hosts, key=lambda h: named.index(h.name) if h.name in named else len(named))

    @property
    def _moves_whole(self) -> bool:
        """Say whether a run that is no sweep must be placed anew."""
        plan = self._plan
        if plan.job.is_sweep:
            return False
        placed_on = {host for trial in self._records.active for host in trial.hosts}
        is_chosen = self._options.hosts is not None and self._changes_hosts
        return is_chosen or bool(placed_on.intersection(plan.given_up))

    def _prepare(self, launching: list[Connection]) -> Launch:
        """Do all that can fail before a live run is disturbed, and then make room for the new."""
        host_info = self._probe(launching)
        if self._changes_hosts:
            self._plan = self._with_new_hosts(host_info)
        is_live_run = self._is_changed and is_live(self._records)
        if is_live_run and self._moves_whole:
            freed = replacement.with_cards_freed(host_info, [self._run])
            self._plan_launch(freed, launching)
        if is_live_run:
            self._stage_added_hosts(self._plan)
            self._end_supervisors()
            host_info = self._probe(launching)
        return self._plan_launch(host_info, launching)

    def _with_new_hosts(self, host_info: dict[str, HostInfo]) -> Plan:
        try:
            return resume_plan.with_hosts(self._plan, self._hosts, host_info)
        except Unavailable as error:
            if self._records.leaving and self._options.hosts is None:
                error.hint = (
                    f"Only the run's own hosts were tried. Add --hosts with {fold(host_info)} and "
                    "enough others."
                )
            raise

    def _probe(self, connections: list[Connection]) -> dict[str, HostInfo]:
        return each(connections, lambda c: c.call(probe.look, self._plan.job, True)).all()

    def _plan_launch(self, host_info: dict[str, HostInfo], launching: list[Connection]) -> Launch:
        plan = self._plan
        has_ended = self._state.has_ended and self._state is not State.LOST
        starts_afresh = has_ended and len(launching) == len(plan.current_hosts)
        if self._moves_whole or (starts_afresh and not plan.job.is_sweep):
            return resume_plan.plan_fresh_start(
                plan, self._records, self._hosts, host_info, self._moves_whole
            )
        failed_too = self._options.failed_too
        return resume_plan.plan_continuation(plan, self._records, host_info, failed_too)

    def _stage_added_hosts(self, plan: Plan) -> None:
        connections = [self._connections[host.name] for host in self._added]
        pending = send_plan(connections, plan)
        if connections:
            self._desk.reporter.step(f"Adding {fold(pending)}")
            inputs = self._code.inputs
            needs = prepare.Needs([])
            each(connections, lambda c: pending[c.host.name].stage(self._desk, needs, inputs)).all()

    def _end_supervisors(self) -> None:
        """End the supervisors, and then the processes of the trials that must move."""
        plan = self._plan
        old = [self._connections[host.name] for host in self._old_hosts]
        self.has_ended_supervisors = True
        # The head goes first, so that it does not take the others' going for a fault.
        self._connections[plan.head].call(resume_rpc.end_supervisor, plan.run, plan.resumes)
        each(old, lambda c: c.call(resume_rpc.end_supervisor, plan.run, plan.resumes)).all()
        self._collect_again()
        records = self._records
        trials = moving.stranded(plan, records.active, recovery.latest_reports(records.history()))
        if self._moves_whole:
            trials = records.active
        names = [qualified(trial.number, each.name) for trial in trials for each in trial.slots]
        if names:
            arguments = (plan.run, names, StopOptions(by_user=False), plan.job.grace, True)
            each(old, lambda c: c.call(kill_rpc.kill_processes, *arguments)).all()
            self._collect_again()

    def _collect_again(self) -> None:
        self._records = self._collector.collect(detail=False, everyone=True)
        self._records.require_all_hosts()

    def _launch(
        self, planned: Launch, launching: list[Connection]
    ) -> tuple[Plan, Callable[[], AskedAhead]]:
        plan, needs, progress = planned
        connections = self._connections
        head = connections[plan.head]
        # The old key, where the head still has it, also lets back in a host that is away now.
        link = head.call(resume_rpc.link_of, plan.run)
        former_head = self._records.stored_plan.head
        if former_head != plan.head and link.port:
            plan = replace(plan, former_heads={**plan.former_heads, former_head: link.port})
        pending = send_plan(launching, plan)
        added = [host.name for host in self._added]
        old = {name: host for name, host in pending.items() if name not in added}
        ports = gather({name: host.reserve(needs[name]) for name, host in old.items()}).all()
        self._code.update(old)
        if not self.has_ended_supervisors:
            self._stage_added_hosts(plan)
        gather({name: pending[name].reserve(needs[name]) for name in added}).all()
        if plan.given_up and plan.head not in self._records.progress and self._records.finished:
            lines = b"\n".join(map(codec.dumps, self._records.finished.values()))
            head.call(give_up_rpc.add_to_journal, plan.run, lines)
        port = ports.get(plan.head, link.port)
        key = link.key
        if "END CERTIFICATE" not in key:
            key = new_link_key() if port else ""
        self._run.note(has_ended=False, kill_is_owed=False, resumes=plan.resumes)
        launched = {}
        for name, connection in connections.items():
            stored = codec.dumps(progress.get(name))
            failed_too = self._options.failed_too
            options = launch.LaunchOptions(self._secrets, key, port, stored, failed_too)
            if name in pending:
                launched[name] = connection.send(launch.launch, options)
            else:
                launched[name] = connection.send(launch.revive, plan, options)
        gather(launched).all()  # A live head would commit at once, whatever became of the others.
        return plan, start.commit(self._desk, plan, connections, launched)


def _source_hosts(records: RunRecords, options: ResumeOptions) -> list[str]:
    """Return the hosts that get no more work. On a live sweep, --hosts only adds."""
    plan = records.plan
    names = [planned.host.name for planned in plan.current_hosts]
    if options.hosts is None and set(names).issubset(plan.source_hosts):
        return []  # All the others were given up.
    if options.hosts is None or (plan.job.is_sweep and is_live(records)):
        names = [name for name in plan.source_hosts if name in names]
    chosen = {host.name for host in options.hosts or []}
    return [name for name in names if name not in chosen]
