"""The model of a cluster, with a host that is given up and may come back."""

from dataclasses import replace

from orchestrator.core.model.names import trial_of
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import moving, recovery
from orchestrator.core.scheduling.progress import Progress, drop_finished
from orchestrator.core.wire import codec, messages
from tests.core.scheduling.cluster_model import HOSTS, Cluster


class ShrinkingCluster(Cluster):
    def __init__(self, job):
        self.placements = {host: {} for host in HOSTS}  # Each host has stored these, by trial.
        self.late_reports = []
        super().__init__(job)

    def obey(self, host):
        if self.inbox[host] and isinstance(order := self.inbox[host][0], messages.Assign):
            self.placements[host][order.trial] = order.slots
        super().obey(host)

    def mend(self, host):
        if host not in self.plan.given_up:
            super().mend(host)

    def give_up(self, host):
        """Take the steps of `resume --without`. A lost head's progress is lost with it."""
        progress = codec.loads(Progress, self.stored)
        drop_finished(progress, self.finished)
        stored = {} if host == self.plan.head else {self.plan.head: progress}
        self.plan = self.plan.without([host])
        for name in HOSTS:
            self.cut(name)
        for key in [key for key in self.attempts if self.where[key] == host]:
            self.late_reports.append(self.attempts.pop(key))
            self.stopping.pop(key, None)

        history = self._history(stored)
        trials = [trial for each in stored.values() for trial in each.trials]
        trials += recovery.recover_trials(history)
        stranded = moving.stranded(self.plan, trials, recovery.latest_reports(history))
        numbers = {trial.number for trial in stranded}
        for key in self.live:
            if trial_of(key[0]) in numbers:
                self.end(key, State.STOPPED, interrupted=True)
        self.files = {name: place for name, place in self.files.items() if place != host}
        self.outputs[host].clear()

        history = self._history(stored)
        progress = recovery.rebuild_progress(history, self.plan.head, failed_too=False)
        moving.requeue_stranded(self.plan, progress, recovery.latest_reports(history))
        self.stored = codec.dumps(progress)
        self.revive_head()

    def come_back(self):
        """The host says that all it ran has failed, which must change nothing."""
        (host,) = self.plan.given_up
        for report in self.late_reports:
            message = messages.Reported(replace(report, state=State.FAILED), self.now)
            self.send(self.head.receive(host, message, self.now))

    def _history(self, progress):
        hosts = {}
        for host in set(HOSTS).difference(self.plan.given_up):
            own = sorted(key for key in self.attempts if self.where[key] == host)
            latest = {key[0]: self.attempts[key] for key in own}
            hosts[host] = recovery.HostHistory(list(latest.values()), self.placements[host])
        return recovery.RunHistory(self.plan, progress, self.finished, hosts)
