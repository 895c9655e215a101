import contextlib
import itertools
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.desk import Desk
from tests.support.lab import Lab, take_own_loopback, why_no_lab
from tests.support.pythons import VENV_ALL, find_python38
from tests.support.slurm import SlurmLab
from tests.support.ttys import why_no_ssh_terminal

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--python38", action="store_true", help="run all agents under Python 3.8")


def has_own_loopback(config):
    return hasattr(config, "workerinput") and not why_no_lab()


def pytest_configure(config):
    if has_own_loopback(config):
        take_own_loopback()
    if config.getoption("python38"):
        Desk.agent_python = find_python38()
        if Desk.agent_python is None:
            raise pytest.UsageError("no Python 3.8; `make test-all` installs one")


@pytest.fixture(scope="session", autouse=True)
def children_hear_signals():
    """`nohup` and a script's `&` ignore these. A child inherits that, but not an idle handler."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def desk(tmp_path):
    """A desk whose gpu1 and gpu2 are sshds on loopback, with separate homes."""
    with Desk(tmp_path / "desk") as desk:
        desk.add_ssh_host("gpu1")
        desk.add_ssh_host("gpu2")
        yield desk


@pytest.fixture
def local_desk(tmp_path):
    """A desk whose gpu1 and gpu2 are `local: true`."""
    with Desk(tmp_path / "local") as desk:
        desk.add_local_host("gpu1")
        desk.add_local_host("gpu2")
        yield desk


@pytest.fixture
def lab(tmp_path):
    """Makes desks whose hosts are separate machines; takes the options of Lab."""
    if reason := why_no_lab():
        pytest.skip(reason)
    folders = (tmp_path / f"lab{number}" for number in itertools.count())
    with contextlib.ExitStack() as labs:
        yield lambda *args, **options: labs.enter_context(Lab(next(folders), *args, **options))


@pytest.fixture
def ssh_terminal():
    """For a test that asks a host on loopback for a terminal, as `attach` does."""
    if reason := why_no_ssh_terminal():
        pytest.skip(reason)


@pytest.fixture
def cluster(tmp_path):
    """Makes desks with a Slurm cluster; takes the options of SlurmLab."""
    if reason := why_no_lab():
        pytest.skip(reason)
    folders = (tmp_path / f"lab{number}" for number in itertools.count())
    with contextlib.ExitStack() as labs:
        yield lambda **options: labs.enter_context(SlurmLab(next(folders), **options))


@pytest.fixture
def online(pytestconfig):
    """Goes before a command that downloads. A worker's parent still has the machine's network."""
    enter = ["nsenter", f"--net=/proc/{os.getppid()}/ns/net"]
    return enter if has_own_loopback(pytestconfig) else []


@pytest.fixture(scope="session")
def python38():
    """The path of the oldest Python that hosts may have."""
    return find_python38() or pytest.skip("no Python 3.8; `make test-all` installs one")


@pytest.fixture(scope="session")
def venv_all():
    """The environment with torch, TensorFlow and JAX, for `host.use_venv`."""
    assert (VENV_ALL / "bin/python").exists(), "run `make test-all` to build .venv-all"
    return VENV_ALL
