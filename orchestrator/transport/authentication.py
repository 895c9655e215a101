"""Public key login that, like ssh, asks the server about a locked key before signing with it.

Paramiko's own signs at once. That would ask for passphrases and agent approvals of keys that
the server does not want, so this class takes the place of its transport's `auth_handler`.
"""

import queue
from functools import partial
from typing import Any

from paramiko import Message

from orchestrator.core.errors import Unreachable
from orchestrator.transport.failures import NeedsOpenssh, login_hint
from orchestrator.transport.identities import Identity, Unusable
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import Watchdog

# RFC 4252 and 4253
_IGNORE, _SERVICE_REQUEST, _SERVICE_ACCEPT = 2, 5, 6
_REQUEST, _FAILURE, _SUCCESS, _BANNER, _KEY_OK = 50, 51, 52, 53, 60


class Login:
    def __init__(
        self, route: Route, identities: list[Identity], watchdog: Watchdog, can_ask: bool
    ) -> None:
        self._route = route
        self._identities = identities
        self._watchdog = watchdog
        self._can_ask = can_ask
        self._replies: queue.SimpleQueue[tuple[int, Message] | None] = queue.SimpleQueue()
        self._outcomes: list[str] = []
        self._methods = ["publickey"]  # until the server says
        self._unanswered = 0
        self._accepted = False
        self._handler_table = {
            kind: partial(self._received, kind)
            for kind in (_SERVICE_ACCEPT, _FAILURE, _SUCCESS, _BANNER, _KEY_OK)
        }

    def authenticate(self, transport: Any) -> None:
        self._transport = transport
        self._watchdog.progress()
        transport.auth_handler = self
        # These two and the first key share a round trip.
        self._send(_message(_SERVICE_REQUEST).add_string("ssh-userauth"))
        self._send(self._request("none"))
        for identity in self._identities:
            if not self._accepted and "publickey" in self._methods:
                outcome = self._offer(identity)
                if "publickey" in self._methods:
                    self._outcomes.append(f"{identity.label}: {outcome}")
        self._await_replies()
        if not self._accepted:
            raise self._refusal()

    def is_authenticated(self) -> bool:
        return self._accepted

    def abort(self) -> None:
        self._replies.put(None)

    def _received(self, kind: int, message: Message) -> None:
        if kind == _SUCCESS:  # in the transport's thread, before it reads the next packet
            self._accepted = True
            self._transport._auth_trigger()
        # sshd holds its next reply until this one is acknowledged, which TCP puts off by 40 ms.
        # With compression, which begins as the login succeeds, a packet sent now may be misread.
        if kind == _SERVICE_ACCEPT and self._route["compression"] != "yes":
            self._transport._send_message(_message(_IGNORE).add_string(""))
        if kind != _BANNER:
            self._replies.put((kind, message))

    def _offer(self, identity: Identity) -> str:
        algorithm = self._algorithm(identity)

        def request(signed: bool) -> Message:
            message = self._request("publickey").add_boolean(signed)
            return message.add_string(algorithm).add_string(identity.blob)

        if not identity.is_at_hand and self._exchange(request(signed=False)) != _KEY_OK:
            return "rejected"
        session = Message().add_string(self._transport.session_id).asbytes()
        try:
            with self._watchdog.paused():
                signature = identity.sign(session + request(signed=True).asbytes(), algorithm)
        except Unusable as why:
            return str(why)
        self._exchange(request(signed=True).add_string(signature))
        refusal = "rejected" if identity.is_at_hand else "signature rejected"
        return "accepted" if self._accepted else refusal

    def _algorithm(self, identity: Identity) -> str:
        allowed = self._route["pubkeyacceptedalgorithms"] or self._route["pubkeyacceptedkeytypes"]
        choices = [identity.kind]
        if identity.kind == "ssh-rsa":
            self._await_replies()  # the server's list of algorithms comes before them
            theirs = self._transport.server_extensions.get("server-sig-algs", b"").split(b",")
            choices = [name for name in ("rsa-sha2-512", "rsa-sha2-256") if name.encode() in theirs]
        for name in choices:
            if name in allowed.split(","):
                return name
        raise self._handover()

    def _request(self, method: str) -> Message:
        message = _message(_REQUEST).add_string(self._route["user"])
        return message.add_string("ssh-connection").add_string(method)

    def _send(self, message: Message) -> None:
        if not self._accepted:
            self._transport._send_message(message)
            self._unanswered += 1

    def _exchange(self, message: Message) -> int:
        self._send(message)
        return self._await_replies()

    def _await_replies(self) -> int:
        """Returns the kind of the last. After a success, a server ignores further requests."""
        kind = _SUCCESS
        while self._unanswered:
            kind = self._next_reply()
            self._unanswered = 0 if kind == _SUCCESS else self._unanswered - 1
        return kind

    def _next_reply(self) -> int:
        reply = self._replies.get() if self._transport.is_active() else None
        if reply is None:
            raise self._handover()
        self._watchdog.progress()
        kind, body = reply
        if kind == _FAILURE:
            self._methods = body.get_list()
            if body.get_boolean():
                self._outcomes.append("a key was accepted, but a second factor is needed")
                raise self._handover()
        return kind

    def _handover(self) -> NeedsOpenssh:
        return NeedsOpenssh("; ".join(self._outcomes))

    def _refusal(self) -> Exception:
        route = self._route
        kerberos = "gssapi-with-mic" in self._methods and route["gssapiauthentication"] == "yes"
        if kerberos or (self._can_ask and {"password", "keyboard-interactive"} & {*self._methods}):
            return self._handover()
        return Unreachable(
            f"{route['user']}@{route.endpoint} refused the login; it takes "
            f"{', '.join(self._methods)} ({'; '.join(self._outcomes) or 'no key was offered'})",
            login_hint(route.command),
        )


def _message(kind: int) -> Message:
    return Message().add_byte(bytes([kind]))
