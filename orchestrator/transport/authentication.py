"""Log in with the keys that ssh would offer, through Paramiko's AuthStrategy."""

from collections.abc import Iterator

import paramiko
from paramiko.auth_strategy import AuthResult, AuthStrategy, InMemoryPrivateKey, NoneAuth

from orchestrator.transport import handovers
from orchestrator.transport.failures import LoginRejected, NeedsOpenssh, login_hint
from orchestrator.transport.keys import Keys
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import APPROVAL_SECONDS, Watchdog


class KeyLogin(AuthStrategy):
    """Offers the keys in order on one connection, and explains a refusal key by key."""

    def __init__(self, route: Route, keys: Keys, watchdog: Watchdog, can_ask: bool) -> None:
        super().__init__(paramiko.SSHConfig())
        self._route = route
        self._keys = keys
        self._watchdog = watchdog
        self._can_ask = can_ask
        self._outcomes = list(keys.skipped)

    def get_sources(self) -> Iterator[InMemoryPrivateKey]:
        for _, key in self._keys.usable:
            yield InMemoryPrivateKey(self._route["user"], key)

    def authenticate(self, transport: paramiko.Transport) -> AuthResult:
        """Try each key. Paramiko's own loop would take a partial success for a login."""
        has_wasted_signature = False
        for (label, key), source in zip(self._keys.usable, self.get_sources(), strict=True):
            if self._offer(transport, source):
                if has_wasted_signature:
                    # Paramiko signs before it knows that the server wants a key, and an agent
                    # may ask the user about each signature. The ssh client asks the server first.
                    handovers.remember(self._route)
                return AuthResult(self)
            self._outcomes.append(f"{label}: rejected")
            if isinstance(key, paramiko.AgentKey):
                has_wasted_signature = True
        try:
            # The answer to this request lists the methods that the server takes.
            NoneAuth(self._route["user"]).authenticate(transport)
        except paramiko.BadAuthenticationType as refusal:
            raise self._explain_refusal(refusal.allowed_types) from None
        return AuthResult(self)

    def _offer(self, transport: paramiko.Transport, source: InMemoryPrivateKey) -> bool:
        """Return whether the server lets us in with this key."""
        is_in_agent = isinstance(source.pkey, paramiko.AgentKey)
        self._watchdog.restart(at_least=APPROVAL_SECONDS if is_in_agent else 0)
        try:
            source.authenticate(transport)
        except paramiko.AuthenticationException:
            if not transport.is_active():
                raise
            return False
        finally:
            self._watchdog.restart()
        if not transport.is_authenticated():
            self._outcomes.append("a key was accepted, but a second factor is needed")
            raise NeedsOpenssh("; ".join(self._outcomes))
        return True

    def _explain_refusal(self, methods: list[str]) -> Exception:
        route = self._route
        outcomes = "; ".join(self._outcomes) or "no key was offered"
        takes_kerberos = "gssapi-with-mic" in methods and route["gssapiauthentication"] == "yes"
        takes_password = "password" in methods or "keyboard-interactive" in methods
        if takes_kerberos or (takes_password and self._can_ask):
            return NeedsOpenssh(outcomes)
        return LoginRejected(
            f"{route['user']}@{route.endpoint} refused the login; it takes "
            f"{', '.join(methods)} ({outcomes})",
            login_hint(route.command),
        )
