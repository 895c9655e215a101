"""The Slurm backend: the desk submits batch jobs on a login node, and Slurm starts them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from orchestrator.backends.base import Backend, Deployment, JobCheck, Run
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State

if TYPE_CHECKING:
    from orchestrator.config.job.request import Request


class SlurmBackend(Backend):
    uses_login_node = True
    has_supervisors = False
    has_windows = False
    poll_seconds = 10.0  # A whole cluster shares Slurm's controller.
    check_name = "slurm"

    def open_run(self, desk: Desk, entry: run_index.Entry) -> Run:
        from orchestrator.backends.slurm.run import SlurmRun

        return SlurmRun(desk, entry)

    def begin_deploy(self, desk: Desk, request: Request, free_ports: bool) -> Deployment:
        from orchestrator.backends.slurm.deploy import SlurmDeployment

        return SlurmDeployment(desk, request, free_ports)

    def check_job(
        self, desk: Desk, request: Request, host_info: dict[str, HostInfo], has_command: bool
    ) -> JobCheck:
        from orchestrator.backends.slurm.deploy import rehearse

        return JobCheck("it would accept the job", rehearse(desk, request))

    def find_queued(self, connection: Connection, runs: list[str]) -> list[str]:
        from orchestrator.agent.rpc.slurm import runs as slurm_runs_rpc

        return connection.call(slurm_runs_rpc.among, runs)

    def read_endings(
        self, desk: Desk, entries: list[run_index.Entry], hosts: list[Host]
    ) -> dict[str, State]:
        from orchestrator.backends.slurm import endings

        return endings.read(desk, entries, hosts)
