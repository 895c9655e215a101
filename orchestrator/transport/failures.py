"""These errors end one attempt to connect. The connector adds the host's name to them."""

from orchestrator.core.errors import Unreachable


class LoginRejected(Unreachable):
    """The server refused our credentials, or we refused its host key.

    Callers must not retry this by themselves, since servers block an address that keeps failing.
    """


class Dropped(Unreachable):
    """The server hung up before any login, as a busy one does (MaxStartups). It is retried."""

    def __init__(self, endpoint: str) -> None:
        super().__init__(
            f"{endpoint} keeps closing the connection before the login",
            "Its sshd may be overloaded (MaxStartups) or may be turning this machine away.",
        )


class NeedsOpenssh(Exception):
    """Only the ssh client can tell whether this host lets us in."""

    def __init__(self, outcomes: str = "") -> None:
        self.outcomes = outcomes  # This says what became of the keys that Fabric tried.


def timeout_error(endpoint: str, seconds: float) -> Unreachable:
    return Unreachable(
        f"no answer from {endpoint} in {seconds:g} s",
        "Check that it is up. For a slow link, raise ConnectTimeout in ~/.ssh/config.",
    )


def unknown_key_error(endpoint: str, command: str) -> Unreachable:
    return LoginRejected(
        f"the host key of {endpoint} is not in known_hosts",
        f"Run `{command}` once, and accept the key if its fingerprint is right. "
        "`StrictHostKeyChecking accept-new` in ~/.ssh/config accepts new hosts unasked.",
    )


def login_hint(command: str) -> str:
    return (
        f"Make `{command}` work without a question: load the key with ssh-add, install it with "
        "ssh-copy-id, or for a password or second factor keep a ControlMaster open."
    )
