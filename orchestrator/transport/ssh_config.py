"""Ask `ssh -G` how ssh would reach a destination."""

import os
import re
import shlex
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.core.errors import Unreachable
from orchestrator.core.wire.timeout import silence_timeout

DEFAULT_TIMEOUT = 10
_RESOLVE_TIMEOUT = 30  # `Match exec` runs the user's own commands.

_DESTINATION = re.compile(
    r"""(?:(?P<user>[^-\s].*)@)?
        (?: \[(?P<bracketed>\w*[\w:.%][\w:.%-]*)\] | (?P<name>[^-\s:@\[][^\s:@]*)
          | (?P<ipv6>[\da-fA-F]*:[\da-fA-F]*:[\w:.%-]*) )
        (?::(?P<port>\d+))?""",
    re.VERBOSE,
)

# Fabric can honour these options only if they are unset or have one of these values. Some
# versions of ssh leave an unset option out, and others print it as `none`.
_FABRIC_VALUES = {
    "bindaddress": (),
    "bindinterface": (),
    "certificatefile": (),
    "checkhostip": ("no",),
    "connectionattempts": ("1",),
    "forwardagent": ("no",),
    "gssapidelegatecredentials": ("no",),
    "gssapikeyexchange": ("no",),
    "hostbasedauthentication": ("no",),
    "knownhostscommand": (),
    "nohostauthenticationforlocalhost": ("no",),
    "pkcs11provider": (),
    "preferredauthentications": ("publickey",),
    "proxycommand": (),
    "pubkeyauthentication": ("true", "yes"),
    "requiredrsasize": ("1024",),
    "revokedhostkeys": (),
    "verifyhostkeydns": ("false", "no"),
}


@dataclass(frozen=True)
class Route:
    arguments: list[str]  # These are ssh's arguments, and the last is the host.
    options: dict[str, list[str]]
    host_count: int = 1  # This many hosts are being reached at once.

    def __getitem__(self, option: str) -> str:
        return self.options.get(option, [""])[0]

    @property
    def port(self) -> int:
        return int(self["port"])

    @property
    def endpoint(self) -> str:
        return f"{self['hostname']} port {self.port}"

    @property
    def command(self) -> str:
        """Return the ssh command that the user would type."""
        return shlex.join(["ssh", *(word for word in self.arguments if word != "--")])

    @property
    def timeout(self) -> int:
        given = self["connecttimeout"]
        return (int(given) if given.isdigit() else 0) or DEFAULT_TIMEOUT

    @property
    def login_timeout(self) -> float:
        """Logins share the desk's CPU, so one of many may be slow without being silent."""
        return silence_timeout(self.host_count, self.timeout)

    @property
    def jumps(self) -> str:
        """Return the ProxyJump list, unless tokens in it keep hosts from sharing it."""
        return "" if "%" in self["proxyjump"] else self["proxyjump"]

    @property
    def suits_fabric(self) -> bool:
        """Return whether Paramiko can do all that the options ask for."""
        return self.jumps == self["proxyjump"] and all(
            self[option] in ("", "none") or self[option] in values
            for option, values in _FABRIC_VALUES.items()
        )

    def has_live_master(self) -> bool:
        if not os.path.exists(self["controlpath"]):
            return False
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(1)
            return sock.connect_ex(self["controlpath"]) == 0


def resolve(destination: str, overrides: Sequence[str] = ()) -> Route:
    arguments = [*overrides, *_destination_arguments(destination)]
    try:
        done = subprocess.run(
            ["ssh", "-G", "-T", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_RESOLVE_TIMEOUT,
        )
    except FileNotFoundError:
        raise Unreachable("there is no ssh on PATH", "Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(
            f"`ssh -G` did not finish in {_RESOLVE_TIMEOUT} s",
            "Check the `Match exec` and Canonicalize lines of ~/.ssh/config.",
        ) from None
    if done.returncode:
        stderr = "; ".join(done.stderr.decode(errors="replace").splitlines())
        raise Unreachable(f"ssh says: {stderr}", "Correct the destination or ~/.ssh/config.")
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        option, _, value = line.partition(" ")
        options.setdefault(option, []).append(value)
    return Route(arguments, options)


def last_jump(jumps: str) -> Route:
    """Return the route to the last host of a ProxyJump list, by way of the others."""
    earlier, _, last = jumps.rpartition(",")
    route = resolve(last, [f"-oProxyJump={earlier}"] if earlier else [])
    if route.jumps == jumps:  # `Host *` covers the jump host too.
        return resolve(last, ["-oProxyJump=none"])
    return route


def check_for_loop(route: Route) -> None:
    passed = set()
    while route.jumps:
        if route.jumps in passed:
            raise Unreachable(
                "ProxyJump puts it behind itself", "Correct ProxyJump in ~/.ssh/config."
            )
        passed.add(route.jumps)
        route = last_jump(route.jumps)


def _destination_arguments(destination: str) -> list[str]:
    if destination.startswith("ssh://"):
        return ["--", destination]
    parts = _DESTINATION.fullmatch(destination)
    if not parts or not destination.isprintable():
        raise Unreachable(
            f"{destination!r} is not an SSH destination",
            "Write an alias, or [user@]host[:port] with an IPv6 address in brackets.",
        )
    user = ["-l", parts["user"]] if parts["user"] else []
    port = ["-p", parts["port"]] if parts["port"] else []
    return [*user, *port, "--", parts["bracketed"] or parts["name"] or parts["ipv6"]]
