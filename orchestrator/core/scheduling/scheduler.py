"""The head's decisions for a whole run: which trial goes where, and when the run has ended."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Dict, Iterable, List, Optional, Set

from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.event import Event
from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import qualified, trial_name, trial_of
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import bad_hosts, carry, decisions, earlier_run, placer
from orchestrator.core.scheduling.early_stopping import Standings
from orchestrator.core.scheduling.lifecycle import Lifecycle
from orchestrator.core.scheduling.placer import FileHosts
from orchestrator.core.scheduling.progress import Progress, QueuedTrial
from orchestrator.core.scheduling.trial import Outgoing, Trial
from orchestrator.core.wire import messages

_QUERY_INTERVAL = 3.0
# The head must store its progress before it sends one of these, so that a crash cannot undo it.
BINDING = (messages.Start, messages.Stop, messages.Release)


class Scheduler:
    """Does no input or output. The caller stores and clears `finished` and `events`."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan = plan
        self.job = plan.job
        self.progress = progress
        self.resources: Dict[str, FreeResources] = {}
        self.linked: Set[str] = set()
        self.finished: List[Trial] = []
        self.events: List[Event] = []
        self._serials = itertools.count()
        self._kept_file_hosts = plan.file_hosts_by_trial()
        self._carrier = carry.Carrier(plan, self.linked.__contains__)
        self._may_fit = True  # Something has changed since a trial last failed to fit.
        self._next_query_at = 0.0
        self._standings = Standings.for_job(plan.job)
        self._is_in_line = plan.job.queue and not plan.slots and not progress.trials
        self._earlier: Optional[earlier_run.EarlierRunWait] = None
        if plan.after:
            self._earlier = earlier_run.EarlierRunWait(plan.after, progress, plan.given_up)
        for trial in progress.trials:  # Clocks and reservations do not outlast a supervisor.
            trial.held = []
            trial.stop_at = 0
            trial.transfers = []
            trial.deadline = None
            trial.serial = next(self._serials)
            for member in trial.members.values():
                member.not_before = 0

    def record_goals(self, trials: Iterable[Trial]) -> None:
        """Let early stopping compare with these trials, such as those from before a resume."""
        if self._standings is None:
            return
        for trial in trials:
            if summary := self._lifecycle(trial).goal():
                self._standings.record(trial.number or 0, summary)

    def link(self, host: str) -> List[Outgoing]:
        """Tell a host that has connected, or connected again, all that it must do."""
        self.linked.add(host)
        self._may_fit = True
        trials = [trial for trial in self.progress.trials if host in trial.hosts]
        outgoing = [Outgoing(host, messages.Go([trial.number for trial in trials]))]
        for trial in trials:
            trial.held = [name for name in trial.held if name != host]
            self._carrier.repeat_for(trial, host)
            outgoing.append(self._assign(trial, host))
            outgoing += self._lifecycle(trial).repeat_for(host)
        if self._earlier:
            outgoing += self._earlier.link(host)
        if self.job.queue and not self._is_in_line:
            outgoing.append(Outgoing(host, messages.LeaveLine()))
        if not self.plan.slots:
            outgoing.append(Outgoing(host, messages.QueryResources()))
        return outgoing

    def unlink(self, host: str) -> None:
        self.linked.discard(host)

    def receive(self, host: str, message: messages.Message, now: float) -> List[Outgoing]:
        if host in self.plan.given_up:  # Its trials run elsewhere, perhaps as the same attempts.
            return []
        if isinstance(message, (messages.ResourcesReported, messages.ReserveFailed)):
            self.resources[host] = message.room
            self._may_fit = True
            if self._is_in_line:
                ahead = {turn for free in self.resources.values() for turn in free.ahead}
                self.progress.place_in_line = len(ahead) + 1
        if isinstance(message, messages.Reported):
            self._on_report(message, now)
        elif isinstance(message, messages.Held):
            if self._earlier and not self._earlier.has_files(host):
                return self._earlier.fetch(host)  # The trial is assigned again once they are there.
            self._on_reserved(host, message)
            return self._leave_line()
        elif isinstance(message, messages.Fetching):
            if self._earlier and earlier_run.is_for_earlier_run(message.order):
                self._earlier.receive(host, message)
                return self._ask_again() if message.is_done else []
            if trial := self._trial_by_number(message.order.trial):
                self._carrier.receive(trial, host, message)
        elif isinstance(message, messages.ReserveFailed):
            return self._on_reserve_failed(message)
        return []

    def advance(self, now: float, wall: float) -> List[Outgoing]:
        """Do whatever is due. `now` is the monotonic time, and `wall` the time of day."""
        progress = self.progress
        if progress.killed or progress.ended:
            return []
        if self._earlier and not self._earlier.has_succeeded:
            progress.ended = bool(progress.why_never_started) or not self._has_queued()
            return []
        outgoing: List[Outgoing] = []
        for trial in list(progress.trials):
            outgoing += self._lifecycle(trial).advance(now)
            if trial.awaits_files:
                outgoing += self._carrier.advance(trial)
                outgoing += self._lifecycle(trial).advance(now)  # There may be nothing to fetch.
            outgoing += self._prune_if_behind(trial, now)
            trial.began_at = trial.began_at or wall
            if trial.is_over:
                outgoing += self._finish(trial, wall)
            elif self._should_move(trial):
                outgoing += self._withdraw(trial, "one of its hosts went away before it began")
        outgoing += self._place_queued()
        if now >= self._next_query_at:
            self._next_query_at = now + _QUERY_INTERVAL
            outgoing += self._ask_again()
        progress.ended = not self._has_queued() and all(t.is_over for t in progress.trials)
        return outgoing

    def steer(self, request: messages.Control) -> List[Outgoing]:
        """Kill or restart processes (`w-3`, `t7/w-0`) or whole trials (`t7/`)."""
        if request.restart:
            return self._restart(set(request.names), request.manner)
        return self._kill(set(request.names), request.manner)

    def unstarted(self) -> List[str]:
        """Return the processes that wait for an attempt, and the trials that wait for a place."""
        progress = self.progress
        names = [name for trial in progress.trials for name in trial.waiting]
        for queued in progress.queue(self.job):
            if queued.number is not None:
                names.append(trial_name(queued.number))
                continue
            for role in self.job.roles:
                if isinstance(role.count, int):
                    names += [role.process_name(index) for index in range(role.count)]
                else:
                    names.append(role.name)
        return [name for name in names if name not in progress.barred]

    def requeue_failed(self, finished: Dict[int, Trial]) -> None:
        self.progress.requeue_failed(finished)
        self._may_fit = True

    def _lifecycle(self, trial: Trial) -> Lifecycle:
        return Lifecycle(self.job, trial, self.events)

    def _on_report(self, message: messages.Reported, now: float) -> None:
        report = message.report
        # The host's clock may differ from ours, but the age of a failure is the same on both.
        age = max(0, message.now - (report.failed_at or message.now))
        if trial := self._trial_by_number(trial_of(report.process)):
            self._lifecycle(trial).observe(report, now - age, now)
            self.record_goals([trial])

    def _prune_if_behind(self, trial: Trial, now: float) -> List[Outgoing]:
        if self._standings is None:
            return []
        lifecycle = self._lifecycle(trial)
        summary = lifecycle.goal()
        if summary is None or not lifecycle.can_be_pruned():
            return []
        cause = self._standings.why_prune(trial.number or 0, summary)
        return lifecycle.prune(cause, now) if cause else []

    def _on_reserved(self, host: str, message: messages.Held) -> None:
        self._carrier.neighbours[host] = message.neighbours
        if trial := self._trial_by_serial(message.serial):
            trial.held.append(host)
            if self.plan.slots and trial.is_reserved:
                self.progress.waiting_for = ""

    def _leave_line(self) -> List[Outgoing]:
        """Let the next queued run go ahead, once our first trial holds all its cards."""
        if not (self._is_in_line and any(trial.is_reserved for trial in self.progress.trials)):
            return []
        self._is_in_line = False
        self.progress.place_in_line = None
        return [Outgoing(host, messages.LeaveLine()) for host in sorted(self.linked)]

    def _on_reserve_failed(self, message: messages.ReserveFailed) -> List[Outgoing]:
        if trial := self._trial_by_serial(message.serial):
            self.progress.waiting_for = message.why
            if not self.plan.slots and trial.is_idle:
                return self._withdraw(trial, message.why)
        return []

    def _kill(self, names: Set[str], stop_options: messages.StopOptions) -> List[Outgoing]:
        outgoing: List[Outgoing] = []
        for trial in self.progress.trials:
            if chosen := _members_named(trial, names):
                outgoing += self._lifecycle(trial).kill(chosen, stop_options)
        self.progress.kill_queued(self.job, sorted(names))
        self.progress.set_waiting_for_files({})  # The next try to place them says who still waits.
        self._may_fit = True
        return outgoing

    def _restart(self, names: Set[str], stop_options: messages.StopOptions) -> List[Outgoing]:
        trials = [t for t in self.progress.trials if _members_named(t, names) and not t.is_stopping]
        if not trials:
            raise OrchestratorError(
                f"{min(names)} is already being stopped",
                f"Once the run has ended, use `orch resume {self.plan.run}`.",
            )
        outgoing: List[Outgoing] = []
        for trial in trials:
            outgoing += self._lifecycle(trial).restart(_members_named(trial, names), stop_options)
        return outgoing

    def _apply_earlier_kills(self, trial: Trial) -> None:
        """Kill the processes that the user killed while their trial was in the queue."""
        killed = self.progress.barred
        if names := set(killed).intersection(trial.members):
            self._lifecycle(trial).kill(names, messages.StopOptions())
            self.progress.barred = [name for name in killed if name not in names]

    def _trial_by_number(self, number: Optional[int]) -> Optional[Trial]:
        return next((trial for trial in self.progress.trials if trial.number == number), None)

    def _trial_by_serial(self, serial: int) -> Optional[Trial]:
        return next((trial for trial in self.progress.trials if trial.serial == serial), None)

    def _assign(self, trial: Trial, host: str) -> Outgoing:
        # Before any resume, a host finds fixed placements in its own copy of the plan.
        are_in_plan = self.plan.slots and not self.plan.resumes
        placements = [] if are_in_plan else trial.slots
        assign = messages.Assign(trial.number, placements, trial.serial, trial.is_untouched)
        return Outgoing(host, assign)

    def _should_move(self, trial: Trial) -> bool:
        """Say whether a trial has not begun, waits for an absent host, and may go elsewhere."""
        can_move = not self.plan.slots and trial.is_untouched
        return can_move and not self.linked.issuperset(trial.hosts)

    def _finish(self, trial: Trial, wall: float) -> List[Outgoing]:
        trial.ended_at = wall
        if not self.job.is_sweep:
            return []
        self.finished.append(trial)
        self.events.append(decisions.trial_finished(trial.number, trial.outcome))
        outgoing = self._release(trial)
        self.progress.host_record.note_end(trial, self._files_for_second_try(trial))
        self._avoid_bad_hosts()
        return outgoing

    def _files_for_second_try(self, trial: Trial) -> Optional[Dict[str, str]]:
        """Return None if moving the trial would leave the files of an earlier deploy behind."""
        hosts = [planned.host for planned in self.plan.sites]
        if carry.lets_work_move(self.job, hosts, has_run=True):
            return trial.file_hosts
        is_new = bad_hosts.has_only_run_here(trial) and trial.number not in self._kept_file_hosts
        return {} if is_new else None

    def _avoid_bad_hosts(self) -> None:
        record = self.progress.host_record
        suspects = record.suspects
        record.avoided = sorted(suspects) if suspects and self._can_do_without(suspects) else []
        if not record.good_hosts:
            return
        for host in record.avoided:
            for failure in record.take_second_tries(host):
                cause = f"trials keep failing on {host}, and work on other hosts"
                self.events.append(decisions.trial_withdrawn(failure.trial, cause))
                queued = QueuedTrial(failure.trial, failure.next_attempt, failure.file_hosts or {})
                self.progress.turns.append(queued)

    def _can_do_without(self, avoided: Set[str], file_hosts: Optional[FileHosts] = None) -> bool:
        """Say whether a trial of the same size would fit on the other hosts, once they are idle."""
        if any(isinstance(role.count, str) or role.fills_gpus for role in self.job.roles):
            return False
        hosts = [host for host in self._usable_hosts(avoided) if host.name in self.linked]
        try:
            placer.place_trial(self.job, hosts, placer.as_if_idle(self.resources), [], file_hosts)
        except Unavailable:
            return False
        return True

    def _hosts_to_avoid(self, queued: QueuedTrial, needed: FileHosts) -> Set[str]:
        """A second try goes where trials have worked, so that its failure is the trial's own."""
        record = self.progress.host_record
        choices = [set(record.avoided)]
        if queued.number in record.moved:
            choices.insert(0, set(self.resources) - record.good_hosts)
        usable = (hosts for hosts in choices if hosts and self._can_do_without(hosts, needed))
        return next(usable, set())

    def _withdraw(self, trial: Trial, cause: str) -> List[Outgoing]:
        """Take a trial's place away, and put it back in the queue."""
        self.events.append(decisions.trial_withdrawn(trial.number, cause))
        self.progress.turns.append(QueuedTrial(trial.number, trial.last_attempt, trial.file_hosts))
        self.progress.turns.sort(key=lambda queued: queued.number or 0)
        killed = [name for name, member in trial.members.items() if member.was_killed]
        self.progress.kill_queued(self.job, killed)
        return self._release(trial)

    def _release(self, trial: Trial) -> List[Outgoing]:
        self.progress.trials.remove(trial)
        self._may_fit = True
        releases = [Outgoing(host, messages.Release(trial.number)) for host in trial.hosts]
        return self._carrier.cancel(trial) + releases

    def _has_queued(self) -> bool:
        return next(self.progress.queue(self.job), None) is not None

    def _is_below_parallel(self) -> bool:
        return len(self.progress.trials) < (self.job.parallel or self.job.trial_count)

    def _place_queued(self) -> List[Outgoing]:
        """Place trials in order. Only one that waits for the host with its files is overtaken."""
        progress = self.progress
        while progress.next_trial in progress.cancelled:
            progress.next_trial += 1
        if not (self._may_fit and self._is_below_parallel() and self._has_queued()):
            return []
        if unknown := self._unknown_hosts():
            if away := sorted(unknown - self.linked):
                advice = f"then `orch resume {self.plan.run}`"
                progress.waiting_for = f"{', '.join(away)} to come back; {advice}"
            return []
        outgoing: List[Outgoing] = []
        overtaken: Dict[Optional[int], FileHosts] = {}
        refused: List[FileHosts] = []
        for queued in progress.queue(self.job):
            if not self._is_below_parallel():
                break
            file_hosts = self._file_hosts(queued)
            may_move = self._may_move(queued, file_hosts)
            if file_hosts not in refused:
                avoided = self._hosts_to_avoid(queued, {} if may_move else file_hosts)
                place = partial(self._place, avoided)
                try:
                    if may_move:
                        usable = self.linked - avoided
                        placements = carry.place_near_files(place, file_hosts, usable)
                    else:
                        placements = place(file_hosts)
                    outgoing += self._begin(queued, placements, file_hosts)
                    continue
                except Unavailable as error:
                    progress.waiting_for = error.message
                    self._may_fit = False
                    refused.append(file_hosts)
            if may_move or not file_hosts:
                break
            overtaken[queued.number] = file_hosts
        progress.set_waiting_for_files(overtaken)
        return outgoing

    def _may_move(self, queued: QueuedTrial, file_hosts: FileHosts) -> bool:
        """Say whether the trial's files could follow it to any host just now."""
        hosts = [planned.host for planned in self.plan.sites]
        lets_move = carry.lets_work_move(self.job, hosts, has_run=queued.attempt > 0)
        if any(set(own).issubset(self.plan.source_hosts) for own in file_hosts.values()):
            lets_move = True  # The user has chosen other hosts, whatever stays behind.
        return lets_move and carry.can_be_fetched(file_hosts, self.linked)

    def _unknown_hosts(self) -> Set[str]:
        """Return the hosts that must say what they have free before anything is placed.

        A trial must not shrink, or do without GPUs, just because a host is away.
        """
        if any(isinstance(role.count, str) or role.fills_gpus for role in self.job.roles):
            names = {planned.host.name for planned in self.plan.current_hosts}
            return names.difference(self.resources)
        return self.linked.difference(self.resources)

    def _file_hosts(self, queued: QueuedTrial) -> FileHosts:
        """Return the hosts on which each process of the trial would find its files."""
        writers = {name: [host] for name, host in queued.file_hosts.items()}
        older = self._kept_file_hosts.get(queued.number, {})
        found = {}
        for name, hosts in (writers or older).items():
            on_same_disk = [
                host for host, free in self.resources.items() if set(hosts) & set(free.neighbours)
            ]
            # The files are fetched from the first, so one that answers comes first.
            unique = dict.fromkeys(hosts + on_same_disk)
            given_up = self.plan.given_up
            left = [host for host in unique if host not in given_up]
            left = left or [host for host in older.get(name, []) if host not in given_up]
            if left:
                found[name] = sorted(left, key=lambda host: host not in self.linked)
        return found

    def _usable_hosts(self, avoided: Set[str]) -> List[Host]:
        names = set(self.resources).difference(self.plan.source_hosts, avoided)
        return [planned.host for planned in self.plan.sites if planned.host.name in names]

    def _place(self, avoided: Set[str], file_hosts: FileHosts) -> List[Placement]:
        hosts = self._usable_hosts(avoided)
        # A host that is away still counts for the trial's size, but without ports it takes nothing.
        resources = {
            name: free if name in self.linked else replace(free, free_ports=[])
            for name, free in self.resources.items()
        }
        running = [
            placement
            for trial in self.progress.trials
            for placement in trial.slots
            if placement.host in resources
        ]
        if self.job.is_sweep:
            return placer.place_trial(self.job, hosts, resources, running, file_hosts)
        return placer.place(self.job, hosts, resources, running, file_hosts=file_hosts)

    def _begin(
        self, queued: QueuedTrial, placements: List[Placement], file_hosts: FileHosts
    ) -> List[Outgoing]:
        trial = Trial.from_placements(queued.number, placements, queued.attempt)
        carry.note_earlier_hosts(self.plan, trial, file_hosts)
        trial.serial = next(self._serials)
        self.events.append(decisions.trial_placed(trial.number, trial.hosts))
        self._apply_earlier_kills(trial)
        self._rotate_ports(placements)
        self.progress.dequeue(queued)
        self.progress.trials.append(trial)
        self.progress.waiting_for = ""
        return [self._assign(trial, host) for host in trial.hosts]

    def _rotate_ports(self, placements: List[Placement]) -> None:
        """Move the ports just used to the back, since closed connections linger on a port."""
        for placement in placements:
            free = self.resources[placement.host].free_ports
            if placement.port in free:
                free.remove(placement.port)
                free.append(placement.port)

    def _ask_again(self) -> List[Outgoing]:
        """Repeat refused reservations and ask what is free, since others may have left by now."""
        outgoing = [
            self._assign(trial, host)
            for trial in self.progress.trials
            for host in trial.hosts
            if host not in trial.held
        ]
        if not self._may_fit:
            for host, free in self.resources.items():
                may_improve = free.gpu_error or free.taken_ports or any(c.busy for c in free.cards)
                if may_improve or not free.free_ports or not self.progress.trials:
                    outgoing.append(Outgoing(host, messages.QueryResources()))
        return outgoing


def _members_named(trial: Trial, names: Set[str]) -> List[str]:
    if qualified(trial.number, "") in names:
        return list(trial.members)
    return [name for name in trial.members if name in names]
