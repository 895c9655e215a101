"""The desk's notes on where runs are. The hosts hold the truth, and this can be rebuilt."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from orchestrator.agent.system import store
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import kept_logdir
from orchestrator.core.wire import codec
from orchestrator.core.wire.messages import StopOptions

_OWED = ".owed"


@dataclass(frozen=True)
class Entry:
    run: str
    name: str
    project: str  # the key of the project that it counts for at this desk
    created: float
    hosts: list[Host]
    roles: list[str]
    is_sweep: bool
    grace: float
    places: dict[str, str] = field(default_factory=dict)  # the host of each process, if fixed
    resumes: int = 0
    made_here: bool = True
    is_committed: bool = True  # False while that is in doubt
    has_ended: bool = False
    kill_is_owed: bool = False  # a host was away when the run was killed
    is_slurm: bool = False
    is_linked: bool = False
    logdir: str | None = None  # as kept.name_of gives it; None in a note of release 0.1.0
    deployer: Deployer = field(default_factory=Deployer)
    owed_processes: list[str] = field(default_factory=list)  # as kill_is_owed, for a part of it
    owed_hosts: list[str] = field(default_factory=list)  # empty while a kill is under way
    owed_manner: StopOptions = field(default_factory=StopOptions)
    head_name: str = ""

    @property
    def head(self) -> Host:
        """Return the run's head. An entry of release 0.1.0 names none, and lists it first."""
        return next(host for host in self.hosts if self.head_name in ("", host.name))

    @property
    def owes_a_kill(self) -> bool:
        return self.kill_is_owed or bool(self.owed_processes)

    @classmethod
    def of(cls, plan: Plan, project: str, hosts: list[Host]) -> "Entry":
        job, places = plan.job, {placement.name: placement.host for placement in plan.slots}
        roles = [role.name for role in job.roles]
        basics = (plan.run, job.name, project, plan.origin.created)
        entry = cls(*basics, hosts, roles, job.is_sweep, job.grace, places, plan.resumes)
        entry = replace(
            entry,
            head_name=plan.head,
            deployer=plan.origin.deployer,
            logdir=kept_logdir.name_of(plan),
        )
        return replace(entry, is_slurm=plan.planned_head.host.slurm is not None, is_linked=job.link)


def entries(project: str = "*") -> Iterator[Entry]:
    """The newest first."""
    dated = []
    for path in _folder().glob(f"{project}/*.json"):
        with suppress(OSError):
            dated.append((path.stat().st_mtime, path))
    for _, path in sorted(dated, reverse=True):
        if entry := store.load(Entry, str(path)):
            yield entry


def owing_a_kill() -> list[Entry]:
    """Every command asks, so these have a mark that spares it reading the whole index."""
    paths = (mark.with_suffix(".json") for mark in _folder().glob(f"*/*{_OWED}"))
    found = (store.load(Entry, str(path)) for path in paths)
    return [entry for entry in found if entry and entry.owes_a_kill]


def with_owed_kill(entry: Entry) -> Entry:
    """Another command may have noted or finished a kill since `entry` was read."""
    stored = None
    with suppress(OSError):
        stored = store.load(Entry, str(_path(entry)))
    if stored is None:
        return entry
    return replace(
        entry,
        kill_is_owed=stored.kill_is_owed,
        owed_processes=stored.owed_processes,
        owed_hosts=stored.owed_hosts,
        owed_manner=stored.owed_manner,
    )


def save(entry: Entry) -> None:
    path = _path(entry)
    with suppress(OSError):  # a run can be found without it
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        store.write(str(path), codec.dumps(entry))
        os.utime(path, (entry.created, entry.created))
        if entry.owes_a_kill:
            path.with_suffix(_OWED).touch()
        else:
            path.with_suffix(_OWED).unlink(missing_ok=True)


def forget(entry: Entry) -> None:
    _path(entry).unlink(missing_ok=True)
    _path(entry).with_suffix(_OWED).unlink(missing_ok=True)


def _path(entry: Entry) -> Path:
    return _folder() / entry.project / f"{entry.run}.json"


def _folder() -> Path:
    return platformdirs.user_state_path("orchestrator") / "runs"
