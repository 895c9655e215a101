"""What `doctor` learns on one host. Nothing on it is changed."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from shlex import quote
from typing import Dict, List

from orchestrator.agent import ports, reservations, tools, usage
from orchestrator.agent.errands import Errand, Setting
from orchestrator.agent.login import Shell
from orchestrator.agent.probe import Holdings
from orchestrator.agent.session import Session
from orchestrator.core import diagnosis
from orchestrator.core.process import Layer
from orchestrator.core.value import dataclass, field, replace

_SETUP_PATIENCE = 60.0
_DIAL_PATIENCE = 3.0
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
    own_addresses: List[str]  # what that name resolves to, here
    missing_folders: List[str]  # the workdir, and what sync.links points to
    login_warning: str = ""


@dataclass(frozen=True)
class Trial:
    """How `setup` went, and what can be run after it."""

    failure: str = ""
    missing: List[str] = field(default_factory=list)
    has_tensorboard: bool = False


@dataclass(frozen=True)
class Beacon:
    host: str
    address: str
    port: int
    greeting: str


def basics(session: Session, setting: Setting) -> Basics:
    name, site, addresses = socket.gethostname(), setting.site(session), []
    with suppress(OSError, UnicodeError):
        addresses = sorted({str(info[4][0]) for info in socket.getaddrinfo(name, None)})
    links = [path for path in setting.job.sync.links.values() if path.startswith(("/", "~"))]
    folders = [setting.process(session, "").workdir, *(site.expand(p, site.home) for p in links)]
    missing = [tool for tool in ("bash", "tmux", "lsof") if not tools.which(tool)]
    return Basics(
        python=".".join(map(str, sys.version_info[:2])),
        missing_tools=missing,
        disk_free=usage.free_space(session.root),
        root_is_writable=os.access(usage.nearest_existing(session.root), os.W_OK | os.X_OK),
        own_name=name,
        own_addresses=addresses,
        missing_folders=[folder for folder in folders if not os.path.exists(folder)],
        login_warning="" if "bash" in missing else session.part(Shell).login().warning,
    )


def try_setup(session: Session, setting: Setting, setup: str, programs: List[str]) -> Trial:
    """With a role's `setup` in the place of the job's."""
    lines = [r"printf '\0orchestrator:passed\0'", f"{{ {_TENSORBOARD}; }} &>/dev/null; echo $?"]
    words = (quote(os.path.expanduser(program)) for program in programs)
    lines += [f"command -v -- {word} &>/dev/null; echo $?" for word in words]
    process = setting.process(session, "\n".join(lines))
    layers = [process.layers[0], Layer(process.layers[1].env, setup)]
    errand, said, out, code = session.part(Errand), b"", b"", None
    errand.begin(replace(process, layers=layers), setting.bin)
    deadline = time.monotonic() + _SETUP_PATIENCE
    while code is None and time.monotonic() < deadline:
        output = errand.read()
        out, said, code = out + output.out, said[-20000:] + output.out + output.err, output.code
        answers = out.partition(_PASSED)[2].split(b"\n")[:-1]
        if len(answers) > len(programs):
            errand.close()
            missing = [name for name, answer in zip(programs, answers[1:]) if answer != b"0"]
            return Trial("", missing, answers[0] == b"0")
    errand.close()
    how = f"took over {_SETUP_PATIENCE:g} s" if code is None else f"ended with exit code {code}"
    return Trial(f"{how}\n{diagnosis.excerpt(said)}".strip())


def light_beacons(session: Session, address: str, first_ports: List[int]) -> List[Beacon]:
    """Listen where a run would, and greet whoever connects, until the session ends."""
    held, beacons = session.part(Holdings).reservations, []
    for first in first_ports:
        free = ports.each_free(first, held.reserved_ports())
        ours = (port for port in free if held.take("doctor", reservations.port_name(port)))
        listener = ports.listen_on_first(address, ours)
        port = listener.getsockname()[1]
        beacons.append(Beacon(session.host, address, port, os.urandom(8).hex()))
        threading.Thread(target=_greet, args=[listener, beacons[-1]], daemon=True).start()
    return beacons


def dial(session: Session, beacons: List[Beacon]) -> Dict[str, str]:
    """Why each host that cannot be reached from here cannot."""
    failures: Dict[str, str] = {}

    def call(beacon: Beacon) -> None:
        try:
            with socket.create_connection((beacon.address, beacon.port), _DIAL_PATIENCE) as peer:
                is_it = peer.recv(64) == beacon.greeting.encode()
            why = "" if is_it else "something else answers there"
        except OSError as error:
            why = (error.strerror or "no answer").lower()
        if why:
            failures.setdefault(beacon.host, why)

    threads = [threading.Thread(target=call, args=[beacon], daemon=True) for beacon in beacons]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return failures


def _greet(listener: socket.socket, beacon: Beacon) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as peer:
            peer.settimeout(_DIAL_PATIENCE)
            peer.sendall(beacon.greeting.encode())
            peer.recv(1)  # the side that closes first keeps its port busy for a minute
