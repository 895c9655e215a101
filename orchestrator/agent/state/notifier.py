"""Run the job's `notify` command, with a deadline and three tries, apart from the run."""

import os
import select
import subprocess
import time
from contextlib import suppress
from typing import Dict, Optional

from orchestrator.agent.state import events
from orchestrator.agent.system import forks, linux, processes, termination
from orchestrator.core import notifications
from orchestrator.core.command.process import Process, sidecar
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.names import OWNER
from orchestrator.core.model.plan import Plan
from orchestrator.core.notifications import Notification
from orchestrator.core.text import screen_lines

DEADLINE = 20.0
_PAUSES = (0, 1, 5)  # Each try comes after one of these.
_TURN_TIMEOUT = 5.0  # A notification waits this long for the one before it, to keep their order.
# The command is passed in a variable, since every user of the host can read command lines.
_RUN_COMMAND = '_orch_notify=$ORCH_NOTIFY; unset ORCH_NOTIFY; eval "$_orch_notify"'


class Notifier:
    """Sends each notification from a fork of its own, which may outlast the run."""

    def __init__(self, plan: Plan, host: str, env: Dict[str, str], machine: str) -> None:
        """`env` has the login's variables and the secrets. `machine` is where we run."""
        self._plan = plan
        self._host = host
        self._env = env
        self._machine = machine
        self._folders = plan.folders(host)
        self._last: Optional[int] = None  # This pipe closes when the latest fork has exited.

    def send(self, notification: Notification) -> None:
        try:
            self._fork(notification)
        except OSError as error:
            self._record_failure(notification, str(error))

    def wait(self, seconds: Optional[float]) -> None:
        """Wait for the latest notification to be sent or given up."""
        if self._last is not None:
            poll = select.poll()
            poll.register(self._last, select.POLLIN)
            poll.poll(None if seconds is None else seconds * 1000)

    def _fork(self, notification: Notification) -> None:
        read_end, write_end = os.pipe()

        def run() -> None:
            os.setsid()
            linux.adopt_orphans(processes.NOTIFIER_NAME)
            os.write(write_end, b".")
            self.wait(_TURN_TIMEOUT)
            self._deliver(notification)

        keep = [write_end] if self._last is None else [write_end, self._last]
        try:
            forks.fork(run, keep, self._folders.crash_log)
        except OSError:
            os.close(read_end)
            raise
        finally:
            os.close(write_end)
        os.read(read_end, 1)  # Until the fork has its name, it would be ended as a leftover.
        if self._last is not None:
            os.close(self._last)
        self._last = read_end

    def _deliver(self, notification: Notification) -> None:
        plan = self._plan
        process = sidecar(plan, plan.planned_host(self._host), "", plan.job.notify)
        for pause in _PAUSES:
            time.sleep(pause)
            failure = try_once(plan, process, self._env, notification)
            if not failure:
                return
        self._record_failure(notification, f"{len(_PAUSES)} tries failed, the last with {failure}")

    def _record_failure(self, notification: Notification, why: str) -> None:
        cause = f"`notify` did not send `{notification.kind.value}`: {why}"
        event = Event(EventKind.ERROR, cause=cause, host=self._machine)
        events.append(self._folders, f"{self._machine}.notify", [event])


def try_once(plan: Plan, process: Process, env: Dict[str, str], notification: Notification) -> str:
    """Run the command, and return why it failed, if it did. The caller must be a subreaper.

    It gets the `env` of the process's layers but not their `setup`, which may be what has failed.
    """
    secrets = [env[name] for name in plan.job.secrets if name in env]
    rendered = notifications.render(plan, notification, secrets)
    changed: Dict[str, Optional[str]] = {**env, OWNER: None}
    for layer in process.layers:
        changed.update(layer.env)
    variables = {name: value for name, value in changed.items() if value is not None}
    variables.update(rendered.variables, ORCH_NOTIFY=plan.job.notify)
    try:
        child = subprocess.Popen(
            ["bash", "-c", _RUN_COMMAND, "notify"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=process.workdir if os.path.isdir(process.workdir) else os.path.expanduser("~"),
            env={os.fsencode(name): _encode(value) for name, value in variables.items()},
            start_new_session=True,
        )
    except OSError as error:
        return str(error)
    with child:
        output = _exchange(child, rendered.stdin)
        if child.returncode is None:
            termination.kill(processes.below_us)
            return f"no end within {DEADLINE:g} s"
    if child.returncode == 0:
        return ""
    last_line = notifications.hide(screen_lines(output)[-1], secrets)
    return f"exit code {child.returncode}" + (f": {last_line}" if last_line else "")


def _exchange(child: "subprocess.Popen[bytes]", stdin: bytes) -> bytes:
    """Return the end of the output once the command has exited, or its deadline has passed.

    What it leaves running is not waited for, since `mail` delivers in the background.
    """
    assert child.stdin and child.stdout
    os.set_blocking(child.stdin.fileno(), False)
    os.set_blocking(child.stdout.fileno(), False)
    output = b""
    deadline = time.monotonic() + DEADLINE
    while time.monotonic() < deadline:
        has_exited = child.poll() is not None
        if stdin:
            with suppress(BrokenPipeError):  # The command need not read its input.
                stdin = stdin[child.stdin.write(stdin) or 0 :]
            if not stdin:
                child.stdin.close()
        output = (output + (child.stdout.read(1 << 16) or b""))[-4096:]
        if has_exited:
            break
        time.sleep(termination.POLL_INTERVAL)
    return output


def _encode(value: str) -> bytes:
    """A host without a UTF-8 locale must still be able to pass any message on."""
    return value.encode(errors="surrogateescape")
