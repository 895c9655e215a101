import pytest

from tests.support import jobs


@pytest.fixture(
    params=["ssh", pytest.param("slurm", marks=[pytest.mark.slurm, pytest.mark.timeout(400)])]
)
def backend(request):
    return request.param


@pytest.fixture
def desk(request, backend):
    """A desk with two SSH hosts, or with a Slurm cluster of two nodes."""
    if backend == "slurm":
        return request.getfixturevalue("cluster")()
    return request.getfixturevalue("desk")


@pytest.fixture
def shared(desk, backend):
    """The test's path to a folder that every process sees as ~/shared."""
    if backend == "slurm":
        desk.login.run("mkdir ~/shared")
        return desk.login.home / "shared"
    folder = desk.folder / "shared"
    folder.mkdir()
    for host in desk.hosts.values():
        (host.home / "shared").symlink_to(folder)
    return folder


@pytest.fixture
def await_end(desk, backend):
    """Waits until the run has ended by itself, with no command of ours that could help it."""
    if backend == "slurm":
        return desk.await_empty_queue
    return lambda: jobs.await_end(desk)
