"""Choose the backend. No other module outside the backends knows which ones there are."""

from collections.abc import Sequence

from orchestrator.backends.base import Backend
from orchestrator.backends.slurm.backend import SlurmBackend
from orchestrator.backends.ssh.backend import SshBackend
from orchestrator.client import run_index
from orchestrator.core.model.job import Host

_SSH = SshBackend()
_SLURM = SlurmBackend()


def for_hosts(hosts: Sequence[Host]) -> Backend:
    """Return the backend that a new run on these hosts would have."""
    return _SLURM if any(host.slurm is not None for host in hosts) else _SSH


def for_run(entry: run_index.Entry) -> Backend:
    """Return the backend that the run was deployed with, whatever the inventory says today."""
    return _SLURM if entry.is_slurm else _SSH
