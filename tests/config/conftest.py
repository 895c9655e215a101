from textwrap import dedent

import pytest

from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.core.errors import BadInput


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, content, name="hosts.yaml"):
        data = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
        (self.folder / name).write_bytes(data)

    def load(self, content=None, hosts=None, ask=None, job=None, command=(), **flags):
        if content is not None:
            self.write(content)
        given = {name.replace("_", "-"): value for name, value in flags.items()}
        return load_request(None, hosts, JobFlags(job, command, given), self.folder, ask)

    def job(self, content="", hosts=None, **flags):
        """The job in a job file, on the hosts a, b and c."""
        self.write(content, "job.yaml")
        return self.load("hosts: [a, b, c]", hosts, job="job.yaml", **flags).job

    @staticmethod
    def refusal(load, *args, **flags):
        with pytest.raises(BadInput) as caught:
            load(*args, **flags)
        return f"{caught.value.message}\n{caught.value.hint}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "home"
    (home / "proj").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return Project(home / "proj")
