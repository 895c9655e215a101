"""Small jobs, and what the tests of whole runs ask of them."""

from pathlib import Path

from orchestrator.agent.state import events
from orchestrator.core.model.folders import Folders
from tests.support.wait import until

FOREVER = "sleep 600"
PATIENT = "echo up; until [ -e ~/go ]; do sleep 0.1; done"  # It runs until the test creates ~/go.
AWAIT_GO = "until [ -e ~/shared/go ]; do sleep 0.05; done"  # This needs the `shared` fixture.


def job(command=FOREVER, workers=2, **keys):
    defaults = {"name": "job", "tensorboard": False, "grace": 1}
    return {**defaults, "command": command, "roles": {"worker": {"count": workers}}, **keys}


def job_with_roles(roles=None, command=PATIENT, **keys):
    """A job whose roles take no GPU unless they ask for one."""
    roles = {name: {"gpus": 0, **role} for name, role in (roles or {"worker": {}}).items()}
    return job(command, **{"name": "j", "grace": 5, "roles": roles, **keys})


def states(status):
    return {process["name"]: process["state"] for process in status["processes"]}


def trial_states(status):
    return [trial["state"] for trial in status["trials"]]


def await_state(desk, state, *names):
    until(lambda: set(map(states(desk.status()).get, names)) == {state}, 90)


def events_of(desk, status, subject):
    """The kind and cause of each event that the run has recorded about a process or trial."""
    root = desk.hosts[status["head"]].home / ".orchestrator"
    recorded = events.read(Folders(str(root), status["run"], status["head"]))
    return [(event.kind.value, event.cause) for event in recorded if event.subject == subject]


def runs_on(host):
    return sorted(path.name for path in host.home.glob(".orchestrator/runs/*"))


def folder_of(host, status):
    """The run's folder, as the test sees it."""
    return host.home / ".orchestrator/runs" / status["run"]


def log_of(desk, status, name):
    """Read from the host's disk, which costs no command."""
    host = next(process["host"] for process in status["processes"] if process["name"] == name)
    path = folder_of(desk.hosts[host], status) / f"hosts/{host}/processes/{name}/output.log"
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""


def await_log(desk, status, name, text):
    until(lambda: text in log_of(desk, status, name), 60)
    return log_of(desk, status, name)


def await_end(desk):
    until(lambda: not desk.processes(), 60)


def tree(folder):
    """Each file's bytes and each link's target, by relative path."""
    paths = (path for path in Path(folder).rglob("*") if path.is_symlink() or path.is_file())
    return {
        str(path.relative_to(folder)): str(path.readlink())
        if path.is_symlink()
        else path.read_bytes()
        for path in paths
    }
