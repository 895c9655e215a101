"""A gateway is an SSH connection that carries TCP connections, for a jump host or a tunnel."""

import os
import re
import socket
from dataclasses import dataclass

from orchestrator.core.errors import Unreachable
from orchestrator.transport.process import SshPipe, end_with_parent
from orchestrator.transport.quoting import command_line
from orchestrator.transport.ssh_config import Route


@dataclass(frozen=True)
class Gateway:
    route: Route
    control_path: str
    master: SshPipe | None  # This is None when we use the user's own ControlMaster.

    @property
    def alive(self) -> bool:
        if self.master:
            return self.master.running and os.path.exists(self.control_path)
        return self.route.has_live_master()

    def forward(self, sock: socket.socket, host: str, port: int) -> SshPipe:
        """Join the socket to host:port, until either end or the result is closed."""
        return SshPipe(end_with_parent(self._forwarder(host, port)), stdout=sock)

    def proxy_command(self, to: Route) -> str:
        return command_line(self._forwarder(to["hostname"], to.port)).replace("%", "%%")

    def explain_refusal(self, to: Route, stderr: str) -> Unreachable | None:
        """Return an error if a forwarder's stderr says that the jump host cannot connect onward."""
        if not re.search("forwarding (request )?failed", stderr):
            return None
        reasons = set(
            re.findall(r"open failed: (.*\S)", self.master.errors() if self.master else "")
        )
        # The master does not say which connection a reason belongs to.
        reason = f" ({reasons.pop()})" if len(reasons) == 1 else ""
        return Unreachable(
            f"the jump host {self.route['hostname']} cannot connect to {to.endpoint}{reason}",
            "Check that the host is up, and that the jump host may forward to it.",
        )

    def close(self) -> None:
        if self.master:
            self.master.close()
            self.master.wait(1)

    def _forwarder(self, host: str, port: int) -> list[str]:
        # Should the master be gone, the ProxyCommand keeps ssh from connecting by itself.
        control_path = self.control_path.replace("%", "%%")
        options = ["-F", "/dev/null", "-S", control_path, "-oProxyCommand=false"]
        return ["ssh", *options, "-W", f"[{host}]:{port}", "gateway"]
