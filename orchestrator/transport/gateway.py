"""One SSH connection that carries many TCP connections: a jump host, or a tunnel's far end."""

import os
import re
import socket
from dataclasses import dataclass

from orchestrator.core.errors import Unreachable
from orchestrator.transport.process import ClientPipe, tethered
from orchestrator.transport.quoting import command_line
from orchestrator.transport.ssh_config import Route


@dataclass(frozen=True)
class Gateway:
    route: Route
    control_path: str
    master: ClientPipe | None  # None: the user's own ControlMaster

    @property
    def alive(self) -> bool:
        if self.master:
            return self.master.running and os.path.exists(self.control_path)
        return self.route.has_live_master()

    def forward(self, sock: socket.socket, host: str, port: int) -> ClientPipe:
        """Join the socket to host:port, until either end or the result is closed."""
        return ClientPipe(tethered(self._forwarder(host, port)), stdout=sock)

    def proxy_command(self, to: Route) -> str:
        return command_line(self._forwarder(to["hostname"], to.port)).replace("%", "%%")

    def refusal(self, to: Route, said: str) -> Unreachable | None:
        """The jump host's failure to connect onward, if that is what a forwarder's words mean."""
        if not re.search("forwarding (request )?failed", said):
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
        # Should the master be gone, the ProxyCommand keeps ssh from dialling by itself.
        return [
            *("ssh", "-F", "/dev/null", "-S", self.control_path.replace("%", "%%")),
            *("-oProxyCommand=false", "-W", f"[{host}]:{port}", "gateway"),
        ]
