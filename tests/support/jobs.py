"""Small jobs, and what the tests of whole runs ask of them."""

from pathlib import Path

from tests.support.wait import until

FOREVER = "sleep 600"


def job(command=FOREVER, workers=2, **keys):
    defaults = {"name": "job", "tensorboard": False, "grace": 1}
    return {**defaults, "command": command, "roles": {"worker": {"count": workers}}, **keys}


def states(status):
    return {process["name"]: process["state"] for process in status["processes"]}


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
