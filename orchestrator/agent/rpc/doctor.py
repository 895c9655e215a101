"""Examine one host for `doctor`. Nothing on it is changed."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from shlex import quote
from typing import Dict, List

from orchestrator.agent.rpc import hosts
from orchestrator.agent.rpc.deploy.probe import SessionReservations
from orchestrator.agent.rpc.exec import ExecContext, RunningCommand
from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import reservations
from orchestrator.agent.system import ports
from orchestrator.agent.system import programs as system_programs
from orchestrator.agent.system.disk import nearest_existing
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core import diagnosis
from orchestrator.core.command.process import Layer

_SETUP_TIMEOUT = 60.0
_DIAL_TIMEOUT = 3.0
_PASSED = b"\0orchestrator:passed\0"
_TENSORBOARD = " || ".join(
    ["command -v tensorboard", *(f"{p} -c 'import tensorboard'" for p in ("python", "python3"))]
)


@dataclass(frozen=True)
class Basics:
    python: str
    missing_tools: List[str]
    disk_free: int
    root_is_writable: bool
    own_name: str
    own_addresses: List[str]  # That name resolves to these here.
    missing_folders: List[str]  # These are among the workdir and the targets of sync.links.
    login_warning: str = ""


@dataclass(frozen=True)
class SetupResult:
    """This tells how `setup` went, and what can be run after it."""

    failure: str = ""
    missing: List[str] = field(default_factory=list)
    has_tensorboard: bool = False


@dataclass(frozen=True)
class TestListener:
    host: str
    address: str
    port: int
    greeting: str


@read_only
def basics(session: Session, context: ExecContext) -> Basics:
    name = socket.gethostname()
    planned_host = context.planned_host(session)
    addresses = []
    with suppress(OSError, UnicodeError):
        addresses = sorted({str(info[4][0]) for info in socket.getaddrinfo(name, None)})
    links = [path for path in context.job.sync.links.values() if path.startswith(("/", "~"))]
    folders = [
        context.process(session, "").workdir,
        *(planned_host.expand(p, planned_host.home) for p in links),
    ]
    missing = [tool for tool in ("bash", "tmux", "lsof") if not system_programs.which(tool)]
    return Basics(
        python=".".join(map(str, sys.version_info[:2])),
        missing_tools=missing,
        disk_free=hosts.free_space(session.root),
        root_is_writable=os.access(nearest_existing(session.root), os.W_OK | os.X_OK),
        own_name=name,
        own_addresses=addresses,
        missing_folders=[folder for folder in folders if not os.path.exists(folder)],
        login_warning="" if "bash" in missing else session.state(LoginShell).login().warning,
    )


def try_setup(
    session: Session, context: ExecContext, setup: str, programs: List[str]
) -> SetupResult:
    """Run a role's `setup` in the place of the job's, and then look for the programs."""
    lines = [r"printf '\0orchestrator:passed\0'", f"{{ {_TENSORBOARD}; }} &>/dev/null; echo $?"]
    words = (quote(os.path.expanduser(program)) for program in programs)
    lines += [f"command -v -- {word} &>/dev/null; echo $?" for word in words]
    process = context.process(session, "\n".join(lines))
    layers = [process.layers[0], Layer(process.layers[1].env, setup)]
    command = session.add(RunningCommand(session, replace(process, layers=layers), context.bin, {}))
    stdout = b""
    both = b""
    code = None
    deadline = time.monotonic() + _SETUP_TIMEOUT
    while code is None and time.monotonic() < deadline:
        output = command.read()
        stdout += output.out
        both = both[-20000:] + output.out + output.err
        code = output.code
        answers = stdout.partition(_PASSED)[2].split(b"\n")[:-1]
        if len(answers) > len(programs):
            session.remove(RunningCommand)
            missing = [name for name, answer in zip(programs, answers[1:]) if answer != b"0"]
            return SetupResult("", missing, answers[0] == b"0")
    session.remove(RunningCommand)
    how = f"took over {_SETUP_TIMEOUT:g} s" if code is None else f"ended with exit code {code}"
    return SetupResult(f"{how}\n{diagnosis.excerpt(both)}".strip())


@read_only
def start_test_listeners(
    session: Session, address: str, first_ports: List[int]
) -> List[TestListener]:
    """Listen where a run would, and greet whoever connects, until the session ends."""
    held = session.state(SessionReservations).reservations
    targets = []
    for first in first_ports:
        free = ports.each_free(first, held.reserved_ports())
        ours = (port for port in free if held.take("doctor", reservations.port_name(port)))
        listener = ports.listen_on_first(address, ours)
        port = listener.getsockname()[1]
        targets.append(TestListener(session.host, address, port, os.urandom(8).hex()))
        threading.Thread(target=_greet, args=[listener, targets[-1]], daemon=True).start()
    return targets


@read_only
def dial(session: Session, targets: List[TestListener]) -> Dict[str, str]:
    """Connect to the listeners, and return the cause for each host that cannot be reached."""
    failures: Dict[str, str] = {}

    def call(target: TestListener) -> None:
        try:
            with socket.create_connection((target.address, target.port), _DIAL_TIMEOUT) as peer:
                is_ours = peer.recv(64) == target.greeting.encode()
            why = "" if is_ours else "something else answers there"
        except OSError as error:
            why = (error.strerror or "no answer").lower()
        if why:
            failures.setdefault(target.host, why)

    threads = [threading.Thread(target=call, args=[target], daemon=True) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return failures


def _greet(listener: socket.socket, target: TestListener) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as peer:
            peer.settimeout(_DIAL_TIMEOUT)
            peer.sendall(target.greeting.encode())
            peer.recv(1)  # The side that closes first keeps its port busy for a minute.
