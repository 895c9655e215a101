"""Build the job's `packages` and run its `install`, unless that is done for the same inputs."""

import os
import re
import select
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Dict, List, Optional, Set

from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.state import environment, locks
from orchestrator.agent.state.log_file import LogFile, segment_path, segments
from orchestrator.agent.system import control_socket, processes, store, termination
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.agent.wrapper.log_writer import Log
from orchestrator.core import diagnosis
from orchestrator.core.command.process import Process, own_workdir, sidecar
from orchestrator.core.command.script import script
from orchestrator.core.errors import OrchestratorError

if TYPE_CHECKING:
    from orchestrator.agent.rpc.deploy.packages import RunEnvironment

INSTALL = "install"
_STEP = 0.3  # One call reads output for this many seconds, or up to the next limit in bytes.
_LARGEST_STEP = 1 << 20
_INSTALLER_VARIABLES = r"PATH$|VIRTUAL_ENV$|PYTHON|PIP_|UV_|CONDA_|POETRY_"
# Pip leaves these in a project that it builds. No later run misses them.
_BUILD_OUTPUT = r"(src/)?[^/]+\.egg-info/|build/(lib|temp|bdist|scripts-)[^/]*/|(.*/)?__pycache__/"
# This matches a line that installs a folder of the project, as `pip install .[dev]` does.
_INSTALLS_FOLDER = (
    r"""(?m)(?:^|\binstall\b.*\s)(?<!-e )(?<!--editable )"""
    r"""["']?(\.(?:/[\w./-]*)?)(?:[\["';&]|$| +[-&|])"""
    r"|setup\.py install"
)
_EDITABLE = r"""(?:^|\s)(?:-e|--editable)[ =]*["']?([^\s"'\[;&]+)"""


@dataclass(frozen=True)
class InstallProgress:
    output: bytes
    is_done: bool
    lacks: str = ""  # The desk must send this to `packages.receive` before the next call.


def advance(session: Session, secrets: Dict[str, str]) -> InstallProgress:
    """Call until it is done. With no `packages` or `install`, this only tries `setup`."""
    return session.state(Installer).advance(secrets)


class _Script:
    """The running script's output passes through us, so that it cannot fill the disk."""

    def __init__(self, path: str, env: Dict[str, str], log: Log, opened: ExitStack) -> None:
        self.log = log
        self._pipe, write_end = os.pipe()
        opened.callback(os.close, self._pipe)
        try:
            self.child = subprocess.Popen(
                ["bash", path],
                stdin=subprocess.DEVNULL,
                stdout=write_end,
                stderr=write_end,
                env=env,
                start_new_session=True,
            )
        finally:
            os.close(write_end)

    def read_output(self) -> bytes:
        """Log and return what comes within one step."""
        child = self.child
        output = bytearray()
        deadline = time.monotonic() + _STEP
        while child.poll() is None and len(output) < _LARGEST_STEP and time.monotonic() < deadline:
            if select.select([self._pipe], [], [], 0.02)[0]:
                data = os.read(self._pipe, _LARGEST_STEP)
                output += data
                if not data:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_STEP)
        # One read empties the pipe. What the child has left running may never close it.
        if select.select([self._pipe], [], [], 0)[0]:
            output += os.read(self._pipe, _LARGEST_STEP)
        self.log.write(bytes(output))
        return bytes(output)


class Installer(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        plan = session.state(PendingRun).plan
        self.job = plan.job
        self.host = plan.planned_host(session.host)
        self.folders = plan.folders(session.host)
        self.process = sidecar(plan, self.host, INSTALL, f"set -e\n{self.job.install}")
        self.inputs = _contents(self.process.workdir, self.job.install_inputs)
        self.has_copy = own_workdir(self.job, self.host) is None
        # Each environment has one stamp, so that going back to older inputs installs them again.
        setups = [layer.setup for layer in self.process.layers]
        where = [plan.origin.project_key, own_workdir(self.job, self.host), setups]
        folder = store.private_folder(session.root, "install")
        digest = control_socket.digest(repr([*where, bool(self.job.install)]))
        base = f"{folder}/{session.host}-{digest}"
        self.stamp_path = f"{base}.stamp"
        self.log_path = f"{base}.log"
        self.script: Optional[_Script] = None
        self.log: Optional[Log] = None
        self.environment: Optional[RunEnvironment] = None
        if self.job.packages:
            from orchestrator.agent.rpc.deploy import packages

            self.environment = packages.RunEnvironment(session, self.process, self._digest())
        self.is_building = False
        self.has_asked_for_uv = False
        self.files_before: Set[str] = set()
        self.has_waited = False
        self.has_lock = False
        self.files = ExitStack()
        self.lock = self.files.enter_context(FileLock(f"{folder}/lock"))

    def advance(self, secrets: Dict[str, str]) -> InstallProgress:
        if self.script is None:
            if self._has_only_ready_packages():
                self.close()
                return InstallProgress(b"", True)
            # Hosts that share a home share its environments, so they take turns.
            self.has_lock = self.has_lock or self.lock.try_take()
            if not self.has_lock:
                time.sleep(0.2)
                note = b"" if self.has_waited else b"waiting for another install in this home\n"
                self.has_waited = True
                return InstallProgress(note, False)
            if self.environment and not self.environment.build_id:
                if not self.environment.has_builder:
                    return InstallProgress(b"", False, self.environment.BUILDER)
                self.is_building = True
                self.script = self._start(self.environment.begin_build(), secrets)
            elif self.job.install and store.read(self.stamp_path) == self._stamp():
                self.close()
                return InstallProgress(b"", True)
            else:
                store.remove(self.stamp_path)
                self.script = self._start(self.process, secrets)
        output = self.script.read_output()
        if self.script.child.returncode is None:
            return InstallProgress(output, False)
        if self.is_building:
            return self._after_build(self.script.child.returncode, output)
        try:
            self.script.log.finish()
            self._conclude(self.script.child.returncode)
        finally:
            self.close()
        return InstallProgress(output, True)

    def close(self) -> None:
        self._end_script()
        if self.environment and self.is_building:
            self.environment.end_build(has_worked=False)
        self.is_building = False
        self.log = None
        self.has_lock = False
        self.files.close()

    def _end_script(self) -> None:
        if self.script:
            termination.kill(lambda: processes.find_marked(self.folders.mark(INSTALL)))
        self.script = None

    def _has_only_ready_packages(self) -> bool:
        """Such a deploy need not wait for its turn. A queued run still tries `setup`."""
        is_ready = bool(self.environment and self.environment.build_id)
        return is_ready and not (self.job.install or self.job.queue)

    def _after_build(self, code: int, output: bytes) -> InstallProgress:
        assert self.environment and self.log
        self._end_script()
        if code == self.environment.NO_UV and not self.has_asked_for_uv:
            self.has_asked_for_uv = True
            return InstallProgress(output, False, self.environment.UV)
        try:
            self.log.finish()
            if code == self.environment.NO_UV:
                hint = "Put a uv that does on its PATH, or give it a `root` that allows programs."
                raise OrchestratorError("the uv that the desk sent does not run here", hint)
            self._check(code, "`packages`")
            self.environment.end_build(has_worked=True)
            self.is_building = False
            if self.job.install:
                return InstallProgress(output, False)
            self._keep_log()
        except BaseException:
            self.close()
            raise
        self.close()
        return InstallProgress(output, True)

    def _start(self, process: Process, secrets: Dict[str, str]) -> _Script:
        os.makedirs(self.folders.process(INSTALL), exist_ok=True)
        path = self.folders.script(INSTALL)
        store.write(path, os.fsencode(script(process)), 0o700)
        login = self.session.state(LoginShell).login()
        self.files_before = self._list_copy()
        if self.log is None:
            _remove_log(self.log_path)
            self.log = Log(self.log_path, self.files)
        env = environment.environment(self.folders, self.host, login, secrets, INSTALL)
        return _Script(path, env, self.log, self.files)

    def _check(self, code: int, what: str) -> None:
        if code:
            log = LogFile(self.log_path)
            message = f"{what} failed with exit code {code}\n{diagnosis.excerpt(log.tail(20000))}"
            hint = f"All of its output is in {self.log_path} there."
            if log.is_split:
                hint = f"The disk is nearly full. What was kept is in {self.log_path}* there."
            raise OrchestratorError(message, hint)

    def _keep_log(self) -> None:
        from shutil import move

        kept = self.folders.log(INSTALL)
        _remove_log(kept)
        for segment in LogFile(self.log_path).segments:
            move(segment.path, segment_path(kept, segment.start))

    def _conclude(self, code: int) -> None:
        self._check(code, "`install`" if self.job.install else "`setup`")
        self._keep_log()
        # What is built in this run's copy, or points into it, is of no use to the next run.
        note = f"{self.folders.shared}/installed-in-copy"  # Hosts that share the copy read it.
        if self._list_copy() - self.files_before or self._is_editable_subfolder():
            store.write(note, b"")
        if not os.path.exists(note):
            store.write(self.stamp_path, self._stamp())

    def _stamp(self) -> bytes:
        """An environment that was built again lacks what `install` had added to it."""
        return self._digest() + (self.environment.build_id if self.environment else b"")

    def _digest(self) -> bytes:
        text = "\n".join([self.job.install, *(layer.setup for layer in self.process.layers)])
        env = {name: value for layer in self.process.layers for name, value in layer.env.items()}
        read = [
            name for name in sorted(env) if name in text or re.match(_INSTALLER_VARIABLES, name)
        ]
        parts: List[object] = [text, [(name, env[name]) for name in read], self.inputs]
        if self._installs_project():  # What was installed is then a copy of the code, and version.
            parts.append(store.read(f"{self.folders.own}/{locks.PARTS}"))
        return control_socket.digest(repr(parts)).encode()

    def _installs_project(self) -> bool:
        named = re.findall(_INSTALLS_FOLDER, "\n".join([self.job.install, *self.inputs]))
        folders = (os.path.join(self.folders.code, path) for path in named)
        return self.has_copy and any(map(os.path.isdir, folders))

    def _list_copy(self) -> Set[str]:
        if not self.has_copy:
            return set()
        code = self.folders.code
        tree = os.walk(code)
        paths = (f"{folder}/{name}"[len(code) + 1 :] for folder, _, names in tree for name in names)
        kept = (path for path in paths if not path.startswith(".git/"))
        return {path for path in kept if not re.match(_BUILD_OUTPUT, path)}

    def _is_editable_subfolder(self) -> bool:
        """Once its run is deleted, only the top of the copy and its src/ would still be found."""
        named = re.findall(_EDITABLE, "\n".join([self.job.install, *self.inputs]))
        paths = {os.path.normpath(os.path.join(self.folders.code, path)) for path in named}
        return any(p.startswith(f"{self.folders.code}/") and os.path.isdir(p) for p in paths)


def _remove_log(path: str) -> None:
    for segment in segments(path):
        store.remove(segment.path)


def _contents(workdir: str, patterns: List[str]) -> List[str]:
    from glob import escape, glob

    found = []
    for pattern in patterns:
        matches = glob(os.path.join(escape(workdir), pattern), recursive=True)
        paths = sorted(filter(os.path.isfile, matches))
        if not paths:
            raise OrchestratorError(
                f"install_inputs names {pattern}, which is no file in {workdir}",
                "Correct the name, and see that git does not ignore the file.",
            )
        found += [os.fsdecode(store.read(path) or b"") for path in paths]
    return found
