"""A plan is a job with its hosts and placements. Dry runs show it, and launches carry it out."""

import posixpath
from dataclasses import dataclass, field, replace
from typing import Collection, Dict, List, Optional, Tuple

from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.job import Host, Job, Mode
from orchestrator.core.model.names import slug, trial_name, trial_of
from orchestrator.core.model.placement import Placement

FORMAT = 1


@dataclass(frozen=True)
class PlannedHost:
    """This is a host with what one run has learnt and decided about it."""

    host: Host
    address: str
    home: str
    root: str
    mode: Mode = Mode.NOHUP
    interface: str = ""
    bin: str = ""  # On a local host, the folder of the desk's Python leads PATH.
    has_unmanaged_cards: bool = False

    def expand(self, path: str, base: str) -> str:
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return posixpath.normpath(posixpath.join(base, path))

    def endpoint(self, port: int) -> str:
        return f"[{self.address}]:{port}" if ":" in self.address else f"{self.address}:{port}"


@dataclass(frozen=True)
class Origin:
    """An origin says where a run came from."""

    project: str = ""  # This is the folder on the desk.
    project_key: str = ""  # This names the project's own folder on hosts.
    command_line: List[str] = field(default_factory=list)
    commit: str = ""
    created: float = 0
    user: str = ""
    machine: str = ""
    desk: str = ""
    sync_id: str = ""  # This names the last `resume --sync`, whose code `commit` describes.
    earlier_commits: List[str] = field(default_factory=list)  # Each sync adds the one before it.

    @property
    def deployer(self) -> Deployer:
        return Deployer(self.user, self.machine, self.project, self.desk)


@dataclass(frozen=True)
class EarlierRun:
    """This says where the run is that another comes `--after`."""

    run: str
    head: str
    roots: Dict[str, str]  # Each of its hosts has it under this root.


@dataclass(frozen=True)
class Plan:
    """The field names are those of stored records: `sites` are hosts, and `slots` placements."""

    run: str
    job: Job
    sites: List[PlannedHost]
    slots: List[Placement]  # A sweep or a queued run has none, since its head places it.
    origin: Origin = field(default_factory=Origin)
    tensorboard_port: Optional[int] = None
    tensorboard_path: str = ""
    trials_share_logdir: bool = True
    # These hosts have a process's files from earlier runs. It goes there, or they follow it.
    file_hosts: Dict[str, List[str]] = field(default_factory=dict)
    resumes: int = 0
    format: int = FORMAT
    # A run stored without these must go on in the folders where its checkpoints are.
    own_logdirs: bool = False  # Each independent process has a logdir.
    own_copies: bool = False  # Each trial or independent process has a copy of the project.
    import_hook: bool = False  # Without it, the copy and its src/ lead PYTHONPATH.
    head_name: str = ""
    # These hosts are in the run only so that it can fetch their files. Nothing is placed there.
    source_hosts: List[str] = field(default_factory=list)
    # The run goes on without these hosts. They stay in `sites`, for the trials that they finished.
    given_up: List[str] = field(default_factory=list)
    former_heads: Dict[str, int] = field(default_factory=dict)  # Each listened on this port.
    after: Optional[EarlierRun] = None

    @property
    def head(self) -> str:
        """Return the name of the head. A plan of release 0.1.0 names none, and lists it first."""
        return self.head_name or self.sites[0].host.name

    @property
    def planned_head(self) -> PlannedHost:
        return self.planned_host(self.head)

    @property
    def current_hosts(self) -> List[PlannedHost]:
        return [planned for planned in self.sites if planned.host.name not in self.given_up]

    @property
    def version(self) -> Tuple[int, int]:
        """Order a run's plans. One that gave up a host wins over whatever that host did later."""
        return len(self.given_up), self.resumes

    def without(self, hosts: Collection[str]) -> "Plan":
        """Give up these hosts. If the head is one, the first host that is left succeeds it."""
        names = [planned.host.name for planned in self.current_hosts]
        left = [name for name in names if name not in hosts]
        if left == names:
            return self
        return replace(
            self,
            given_up=self.given_up + [name for name in names if name in hosts],
            head_name=left[0] if left and self.head in hosts else self.head,
        )

    def planned_host(self, host: str) -> PlannedHost:
        return next(planned_host for planned_host in self.sites if planned_host.host.name == host)

    def head_of(self, host: str) -> str:
        """Return the host that decides for this one. Without a link, each decides for itself."""
        return self.head if self.job.link else host

    def folders(self, host: str) -> Folders:
        return Folders(self.planned_host(host).root, self.run, host)

    def file_hosts_by_trial(self) -> Dict[Optional[int], Dict[str, List[str]]]:
        found: Dict[Optional[int], Dict[str, List[str]]] = {}
        for process, hosts in self.file_hosts.items():
            found.setdefault(trial_of(process), {})[process.rpartition("/")[2]] = hosts
        return found

    def trial_label(self, number: int) -> str:
        values = ",".join(f"{k}={v}" for k, v in self.job.trial_values(number).items())
        return slug(f"{trial_name(number)}-{values}", limit=200)
