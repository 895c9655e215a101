"""The SSH backend: a supervisor on each host starts the processes, and one of them is the head."""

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


class SshBackend(Backend):
    uses_login_node = False
    has_supervisors = True
    has_windows = True
    poll_seconds = 2.0
    check_name = "placement"

    def open_run(self, desk: Desk, entry: run_index.Entry) -> Run:
        from orchestrator.backends.ssh.run import SshRun

        return SshRun(desk, entry)

    def begin_deploy(self, desk: Desk, request: Request, free_ports: bool) -> Deployment:
        from orchestrator.backends.ssh.deploy import SshDeployment

        return SshDeployment(desk, request, free_ports)

    def check_job(
        self, desk: Desk, request: Request, host_info: dict[str, HostInfo], has_command: bool
    ) -> JobCheck | None:
        from orchestrator.backends.planning import new_plan
        from orchestrator.backends.ssh.layout import lay_out

        if not has_command:
            return None
        lay_out(new_plan(desk, request.job, ""), request.hosts, host_info, [])
        return JobCheck("the job fits", [])

    def find_queued(self, connection: Connection, runs: list[str]) -> list[str]:
        return []  # Even a run that waits for cards has a supervisor, which its host reports.

    def read_endings(
        self, desk: Desk, entries: list[run_index.Entry], hosts: list[Host]
    ) -> dict[str, State]:
        from orchestrator.backends.ssh import endings

        return endings.read(desk, entries, hosts)
