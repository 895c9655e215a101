"""The desk keeps an index of where runs are. It can be rebuilt from the hosts' records."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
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
_HAS_ENDED = b'"has_ended":true'  # Looking for this takes a tenth of the time of parsing an entry.


@dataclass(frozen=True)
class Entry:
    """The index has one entry for each run. Its field names are stored, so they never change."""

    run: str
    name: str
    project: str  # This is the key of the project that the run counts for at this desk.
    created: float
    hosts: list[Host]
    roles: list[str]
    is_sweep: bool
    grace: float
    places: dict[str, str] = field(default_factory=dict)  # It maps processes to hosts, if fixed.
    resumes: int = 0
    made_here: bool = True
    is_committed: bool = True  # This is false while the commit is in doubt.
    has_ended: bool = False
    kill_is_owed: bool = False  # A host was away when the run was killed.
    is_slurm: bool = False
    is_linked: bool = False
    logdir: str | None = None  # `kept_logdir.name_of` gives this. Release 0.1.0 stored none.
    deployer: Deployer = field(default_factory=Deployer)
    owed_processes: list[str] = field(default_factory=list)  # A kill of these missed a host.
    owed_hosts: list[str] = field(default_factory=list)  # This is empty during the kill.
    # These owed hosts rejected our login, so only a command about this run tries them again.
    rejecting_hosts: list[str] = field(default_factory=list)
    owed_manner: StopOptions = field(default_factory=StopOptions)
    head_name: str = ""
    given_up: list[str] = field(default_factory=list)  # `hosts` no longer has these.

    @property
    def head(self) -> Host:
        """Return the run's head. An entry of release 0.1.0 names none, and lists it first."""
        return next(host for host in self.hosts if self.head_name in ("", host.name))

    @property
    def owes_a_kill(self) -> bool:
        return self.kill_is_owed or bool(self.owed_processes)

    @classmethod
    def of(cls, plan: Plan, project: str, hosts: list[Host]) -> "Entry":
        job = plan.job
        return cls(
            run=plan.run,
            name=job.name,
            project=project,
            created=plan.origin.created,
            hosts=hosts,
            roles=[role.name for role in job.roles],
            is_sweep=job.is_sweep,
            grace=job.grace,
            places={placement.name: placement.host for placement in plan.slots},
            resumes=plan.resumes,
            is_slurm=plan.planned_head.host.slurm is not None,
            is_linked=job.link,
            logdir=kept_logdir.name_of(plan),
            deployer=plan.origin.deployer,
            head_name=plan.head,
            given_up=plan.given_up,
        )


def entries(project: str | None = None, only_unended: bool = False) -> Iterator[Entry]:
    """Yield the entries of one project or of all, the newest first."""
    dated = []
    for file in _files(project, ".json"):
        with suppress(OSError):
            dated.append((file.stat().st_mtime, file.path))
    for _, path in sorted(dated, reverse=True):
        text = store.read(path) or b""
        if not (only_unended and _HAS_ENDED in text) and (entry := _parse(text)):
            yield entry


def owing_a_kill() -> list[Entry]:
    """Return the runs with an unfinished kill. Every command asks, so a marker file shows them."""
    paths = (f"{mark.path.removesuffix(_OWED)}.json" for mark in _files(None, _OWED))
    found = (store.load(Entry, path) for path in paths)
    return [entry for entry in found if entry and entry.owes_a_kill]


def with_owed_kill(entry: Entry) -> Entry:
    """Return the entry with any kill that another command has noted or finished meanwhile."""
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
    with suppress(OSError):  # A run can be found without its entry.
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


def _files(project: str | None, suffix: str) -> Iterator[os.DirEntry[str]]:
    top = _folder()
    with suppress(PermissionError):
        for name in [project] if project else store.listing(str(top)):
            with suppress(OSError), os.scandir(top / name) as files:
                yield from (file for file in files if file.name.endswith(suffix))


@lru_cache(maxsize=20_000)  # One command may go through the index several times.
def _parse(text: bytes) -> Entry | None:
    with suppress(*codec.MALFORMED):
        return codec.loads(Entry, text)
    return None


def _path(entry: Entry) -> Path:
    return _folder() / entry.project / f"{entry.run}.json"


def _folder() -> Path:
    return platformdirs.user_state_path("orchestrator") / "runs"
