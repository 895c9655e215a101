"""The model of a cluster, for a run that comes `--after` another."""

from orchestrator.core.model.plan import EarlierRun
from orchestrator.core.scheduling.earlier_run import AWAIT_END, FETCH_FILES
from orchestrator.core.wire import messages
from tests.core.scheduling.cluster_model import HOSTS, Cluster


class WaitingCluster(Cluster):
    def __init__(self, job, earlier_head):
        self.ending = None  # This becomes "" at the earlier run's success, or what went wrong.
        self.hosts_with_files = set()
        super().__init__(job, after=EarlierRun("first", earlier_head, dict.fromkeys(HOSTS, "/")))

    def fetch(self, host):
        order = next(iter(self.fetches[host]), None)
        if order and order.process == AWAIT_END:
            assert host == self.plan.after.head
            if self.ending is not None:
                self.fetches[host].remove(order)
                self.tell(host, messages.Fetching(order, is_done=True, summary=self.ending))
        elif order and order.process == FETCH_FILES:
            assert self.ending == "", "it takes files that may yet change"
            if self.head.linked.issuperset(HOSTS):
                self.fetches[host].remove(order)
                self.hosts_with_files.add(host)
                self.tell(host, messages.Fetching(order, is_done=True))
        else:
            super().fetch(host)

    def check_files(self, host, process, attempt):
        assert host in self.hosts_with_files, "it starts without the earlier run's files"
        super().check_files(host, process, attempt)
