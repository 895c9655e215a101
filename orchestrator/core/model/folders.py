"""Name the files and folders that a run has on a host."""

import re
from dataclasses import dataclass
from typing import Optional

from orchestrator.core.model.names import qualified

ENVIRONMENT = "environment"


@dataclass(frozen=True)
class CopyFolders:
    """An experiment has its own copy of the project here. Hosts with one home share it."""

    run: str  # This is the path of the run's shared folder.
    experiment: str
    is_shared: bool = False  # Several processes work in it.

    @staticmethod
    def source_of(path: str) -> Optional[str]:
        """Return where the run's own copy has a path of an experiment's copy."""
        match = re.fullmatch(r"(.*/runs/[^/]+)/copies/[^/]+(/code/.*)", path)
        return match[1] + match[2] if match else None

    @property
    def source(self) -> str:
        return f"{self.run}/code"

    @property
    def top(self) -> str:
        return f"{self.run}/copies/{self.experiment}"

    @property
    def code(self) -> str:
        return f"{self.top}/code"

    @property
    def lock(self) -> str:
        return f"{self.top}/lock"

    @property
    def users(self) -> str:
        """This folder holds a file for each process that works in the copy."""
        return f"{self.top}/users"

    @property
    def placed(self) -> str:
        """This file lists what came from the source. It is there only while the copy is whole."""
        return f"{self.top}/placed.json"

    @property
    def changed(self) -> str:
        return f"{self.top}/changed.json"

    @property
    def spares(self) -> str:
        return f"{self.run}/spares"


@dataclass(frozen=True)
class Folders:
    """A run has these files on one host. `own` is named by host, because homes may be shared."""

    root: str
    run: str
    host: str

    @classmethod
    def of_mark(cls, mark: str) -> "Optional[Folders]":
        match = re.fullmatch(r"(.*)/runs/([^/]+)/hosts/([^/]+)\|[^|]*", mark)
        return cls(*match.groups()) if match else None

    @property
    def shared(self) -> str:
        return f"{self.root}/runs/{self.run}"

    @property
    def code(self) -> str:
        return f"{self.shared}/code"

    @property
    def code_lock(self) -> str:
        return f"{self.shared}/code.lock"

    @property
    def linked_files(self) -> str:
        """This file lists the paths in `code` that may be hard links. A NUL ends each."""
        return f"{self.shared}/linked"

    @property
    def never_link(self) -> str:
        """This file says that somebody other than the run's supervisors may work in `code`."""
        return f"{self.shared}/never-link"

    @property
    def left_code(self) -> str:
        """This file says that nothing of this host's works in `code` any more."""
        return f"{self.own}/left-code"

    def copy(self, experiment: str, is_shared: bool = False) -> CopyFolders:
        return CopyFolders(self.shared, experiment, is_shared)

    @property
    def own(self) -> str:
        return f"{self.shared}/hosts/{self.host}"

    @property
    def after(self) -> str:
        return f"{self.own}/after"

    @property
    def mirror(self) -> str:
        return f"{self.own}/mirror"

    def hparams(self, trial: Optional[int]) -> str:
        """Return the folder of the event files that we write for TensorBoard's HParams tab."""
        return f"{self.own}/hparams/{qualified(trial, 'events')}"

    def process(self, name: str) -> str:
        return f"{self.own}/processes/{name}"

    def log(self, name: str) -> str:
        return f"{self.process(name)}/output.log"

    @property
    def plan(self) -> str:
        return f"{self.own}/run.json"

    @property
    def progress(self) -> str:
        return f"{self.own}/progress.json"

    @property
    def journal(self) -> str:
        return f"{self.own}/trials.jsonl"

    @property
    def journal_copies(self) -> str:
        """This folder has a copy of the journal of each head that the run has had."""
        return f"{self.own}/journals"

    @property
    def given_up(self) -> str:
        """This file says that the run has gone on without this host."""
        return f"{self.own}/given-up"

    def diff(self, sync_id: str) -> str:
        """Return the file with the uncommitted changes of the deploy, or of a later sync."""
        return f"{self.own}/git-{sync_id}.diff" if sync_id else f"{self.own}/git.diff"

    def environment(self, sync_id: str) -> str:
        """Return the link to the environment of `packages`, for the deploy or a later sync."""
        return f"{self.own}/{ENVIRONMENT}-{sync_id}" if sync_id else f"{self.own}/{ENVIRONMENT}"

    @property
    def supervisor(self) -> str:
        return f"{self.own}/supervisor.json"

    @property
    def killed(self) -> str:
        return f"{self.own}/killed"

    @property
    def link_key(self) -> str:
        return f"{self.own}/link.pem"

    @property
    def crash_log(self) -> str:
        return f"{self.own}/crash.log"

    @property
    def functions(self) -> str:
        return f"{self.own}/functions.sh"

    def slots(self, trial: Optional[int]) -> str:
        return f"{self.process(qualified(trial, ''))}slots.json"

    def script(self, name: str) -> str:
        return f"{self.process(name)}/cmd.sh"

    def mark(self, name: str = "") -> str:
        """Return the value of ORCH_OWNER, which shows whose a process is if its wrapper is gone."""
        return f"{self.own}|{name}"
