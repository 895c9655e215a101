"""The real scheduler, with hosts and a network that a test drives step by step."""

from collections import deque
from dataclasses import replace

from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import placer, scheduler
from orchestrator.core.scheduling.progress import Progress, begin, drop_finished
from orchestrator.core.wire import codec, messages

HOSTS = ("a", "b")


def room(name, neighbours=()):
    return FreeResources(
        name, cpus=8, free_ports=list(range(12222, 12300)), neighbours=list(neighbours)
    )


class Cluster:
    def __init__(self, job, file_hosts=None, shares_a_disk=False, after=None):
        hosts = [Host(name) for name in HOSTS]
        slots = []
        if not (job.is_sweep or after):
            slots = placer.place(job, hosts, {name: room(name) for name in HOSTS})
        self.job, self.plan = (
            job,
            Plan("r", job, [PlannedHost(h, h.name, "/", "/") for h in hosts], slots),
        )
        self.plan = replace(self.plan, file_hosts=file_hosts or {}, after=after)
        self.neighbours = HOSTS if shares_a_disk else ()
        self.files = {process: hosts[0] for process, hosts in self.plan.file_hosts.items()}
        self.clashing = set()  # hosts that refuse their next reservation
        self.killed = set()  # by name, before they had a place
        self.now = 0.0
        self.attempts = {}  # (process, attempt) to its report: the hosts' disks
        self.where, self.slots, self.stopping = {}, {}, {}
        self.finished = {}
        # Each attempt leaves a file. These are the ones that a host has, and has been told to get.
        self.outputs = {name: set() for name in HOSTS}
        self.fetches = {name: [] for name in HOSTS}
        self.fetched = 0
        self.stored = codec.dumps(begin(self.plan, "a"))
        self.revive_head()

    @property
    def live(self):
        return [key for key, report in self.attempts.items() if not report.state.has_ended]

    def role_of(self, process):
        return self.job.role(self.slots[process].role)

    def revive_head(self):
        progress = codec.loads(Progress, self.stored)
        drop_finished(progress, self.finished)
        self.head = scheduler.Scheduler(self.plan, progress)
        self.inbox = {name: deque() for name in HOSTS}
        self.outbox = {name: deque() for name in HOSTS}
        for name in HOSTS:
            self.mend(name)

    def cut(self, host):
        self.head.unlink(host)
        self.inbox[host].clear()
        self.outbox[host].clear()

    def mend(self, host):
        if host not in self.head.linked:
            self.send(self.head.link(host))

    def reboot(self, host):
        self.cut(host)
        self.fetches[host].clear()
        for key in self.live:
            if self.where[key] == host:
                self.end(key, State.LOST, interrupted=True)

    def requeue_failed(self):
        self.head.requeue_failed(self.finished)
        self.head.progress.ended = False
        self.stored = codec.dumps(self.head.progress)
        self.finished = {n: trial for n, trial in self.finished.items() if trial.has_succeeded}

    def kill_unplaced(self, process):
        self.send(self.head.steer(messages.Control([process], False)))
        self.stored = codec.dumps(self.head.progress)
        self.killed.add(process)

    def send(self, orders):
        for trial in self.head.finished:
            self.finished[trial.number] = codec.loads(type(trial), codec.dumps(trial))
        self.head.finished.clear()
        if any(isinstance(order, scheduler.BINDING) for _, order in orders):
            self.stored = codec.dumps(self.head.progress)
        for host, order in orders:
            if host in self.head.linked:
                self.inbox[host].append(order)

    def hear(self, host):
        if self.outbox[host]:
            self.send(self.head.receive(host, self.outbox[host].popleft(), self.now))

    def decide(self, seconds=1):
        self.now += seconds
        self.send(self.head.advance(self.now, self.now))

    def obey(self, host):
        order = self.inbox[host].popleft() if self.inbox[host] else None
        if isinstance(order, messages.QueryResources):
            self.tell(host, messages.ResourcesReported(room(host, self.neighbours)))
        elif isinstance(order, messages.Assign) and host in self.clashing:
            self.clashing.remove(host)
            self.tell(
                host, messages.ReserveFailed(order.serial, "taken", room(host, self.neighbours))
            )
        elif isinstance(order, messages.Assign):
            prefix = "" if order.trial is None else f"t{order.trial}/"
            self.slots.update(
                {prefix + s.name: s for s in order.slots or self.plan.slots if s.host == host}
            )
            self.tell(host, messages.Held(order.serial, list(self.neighbours)))
        elif isinstance(order, messages.Go):
            self.fetches[host].clear()
        elif isinstance(order, messages.Fetch):
            self.fetches[host].append(order)
        elif isinstance(order, messages.CancelFetch):
            self.fetches[host] = [each for each in self.fetches[host] if each != order.order]
        elif isinstance(order, (messages.Start, messages.Stop)):
            key = order.process, order.attempt
            if isinstance(order, messages.Stop):
                self.stopping.setdefault(key, order.state)
            if key not in self.attempts:
                state = self.stopping.get(key, State.RUNNING)
                if state is State.RUNNING:
                    self.check_start(*key)
                    self.check_files(host, *key)
                self.attempts[key], self.where[key] = Report(*key, state), host
            self.tell(host, messages.Reported(self.attempts[key], self.now))

    def fetch(self, host):
        """Finish the host's oldest transfer, if it can reach all its sources through the head."""
        for order in self.fetches[host]:
            if self.head.linked.issuperset([host, *order.sources]):
                self.fetches[host].remove(order)
                self.fetched += 1
                for source in order.sources:
                    own = {key for key in self.outputs[source] if trial_of(key[0]) == order.trial}
                    self.outputs[host] |= own
                self.tell(host, messages.Fetching(order, is_done=True))
                return

    def check_files(self, host, process, attempt):
        earlier = self.files.setdefault(process, host)
        if self.neighbours:
            return
        has_moved = trial_of(process) in self.head.progress.host_record.moved
        assert earlier == host or self.job.carry or has_moved, "its files were left behind"
        if has_moved:
            self.files[process] = host
        needed = {key for each in self.outputs.values() for key in each if key[0] == process}
        if self.job.carry and self.role_of(process).collective:
            ranks = [name for name in self.slots if self.role_of(name).collective]
            needed |= {
                (name, number)
                for each in self.outputs.values()
                for name, number in each
                if name in ranks and trial_of(name) == trial_of(process) and number < attempt
            }
        if self.job.carry:
            needed |= {
                key
                for key, report in self.attempts.items()
                if report.state is State.SUCCEEDED
                and any(key in each for each in self.outputs.values())
                and trial_of(key[0]) == trial_of(process)
                and self.role_of(key[0]).name in self.role_of(process).after_success
            }
        if has_moved and not self.job.carry:
            needed = set()
        assert needed <= self.outputs[host], "it starts without an earlier attempt's files"
        self.outputs[host].add((process, attempt))

    def tell(self, host, message):
        if host in self.head.linked:
            self.outbox[host].append(message)

    def change(self, key, **changes):
        self.attempts[key] = replace(self.attempts[key], **changes)
        self.tell(self.where[key], messages.Reported(self.attempts[key], self.now))

    def end(self, key, state, interrupted=False):
        state = state if interrupted else self.stopping.get(key, state)
        self.change(key, state=state, interrupted=interrupted, failed_at=self.now)

    def check_start(self, process, attempt):
        role, trial = self.role_of(process), trial_of(process)
        assert process not in [name for name, _ in self.live], "two attempts at once"
        assert process not in self.killed, "a killed process runs"
        if trial in self.finished:
            has_moved = trial in self.head.progress.host_record.moved
            assert has_moved and not self.finished[trial].has_succeeded, "it has finished"
        siblings = [key for key in self.live if trial_of(key[0]) == trial]
        if role.collective:
            ranks = [key for key in siblings if self.role_of(key[0]).collective]
            assert not any(key in self.stopping and key[1] < attempt for key in ranks)
            assert all(number >= attempt for _, number in ranks), "two generations at once"
        for needed in role.after:
            for index in range(self.job.role(needed).count):
                name = process.replace(
                    self.slots[process].name, self.job.role(needed).process_name(index)
                )
                reports = [r for (own, _), r in self.attempts.items() if own == name]
                assert any(r.ready or r.state is State.SUCCEEDED for r in reports), "not ready"
                if needed in role.after_success:
                    assert any(r.state is State.SUCCEEDED for r in reports), "no success yet"
        trials = {trial_of(name) for name, _ in self.live} | {trial}
        assert len(trials) <= (self.job.parallel or 99)
        taken = [(self.where[key], self.slots[key[0]].port) for key in self.live]
        assert (self.slots[process].host, self.slots[process].port) not in taken

    def run_to_the_end(self):
        """With no more faults, work succeeds, and services go on until they are stopped."""
        for _ in range(300):
            for host in HOSTS:
                self.mend(host)
                while self.inbox[host] or self.outbox[host]:
                    self.obey(host)
                    self.hear(host)
                while self.fetches[host] and self.head.linked.issuperset(HOSTS):
                    self.fetch(host)
            for key in self.live:
                if key in self.stopping or not self.role_of(key[0]).service:
                    self.end(key, State.SUCCEEDED)
                elif not self.attempts[key].ready:
                    self.change(key, ready=True)
            self.decide(30)
            if self.head.progress.ended:
                return
        raise AssertionError(f"the run never ends: {self.head.progress}")

    @property
    def members(self):
        trials = [*self.finished.values(), *self.head.progress.trials]
        return {name: member for trial in trials for name, member in trial.members.items()}
