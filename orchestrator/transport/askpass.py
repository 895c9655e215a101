"""Bring one ssh client's questions to our own prompts, so that it needs no terminal."""

import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.transport.known_hosts import end_last_line
from orchestrator.transport.prompter import Prompter
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import APPROVAL_SECONDS, Watchdog, spawn

_HOST_KEY = re.compile(
    r"The authenticity of host '(\S+).*?' can't be established.*?"
    r"(\S+) key fingerprint is:? (\S+?)\.?\s",
    re.DOTALL,
)
_PASSPHRASE = re.compile(r"Enter passphrase for key '(.*)': ")


class Askpass:
    def __init__(self, prompter: Prompter, route: Route, watchdog: Watchdog) -> None:
        self._prompter = prompter
        self._route = route
        self._watchdog = watchdog
        self._given: dict[str, str] = {}
        # Only newer clients mark a server's prompts, which could otherwise pose as a passphrase's.
        self._marks_server_prompts = "sessiontype" in route.options

    @contextmanager
    def serve(self, path: str) -> Iterator[dict[str, str]]:
        """Answer on the socket at `path`, and yield the variables that send ssh there."""
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen()
        listener.settimeout(0.25)
        done = threading.Event()
        spawn(self._answer_clients, listener, done)
        variables = {
            "SSH_ASKPASS": str(Path(__file__).with_suffix(".sh")),
            "SSH_ASKPASS_REQUIRE": "force",
            "ORCH_ASKPASS_PYTHON": sys.executable,
            "ORCH_ASKPASS_SOCKET": path,
        }
        if not self._marks_server_prompts:  # An old client uses SSH_ASKPASS only with a display.
            variables["DISPLAY"] = os.environ.get("DISPLAY", ":0")
        try:
            yield variables
        finally:
            done.set()

    def _answer_clients(self, listener: socket.socket, done: threading.Event) -> None:
        with listener:
            while not done.is_set():
                with suppress(OSError, EOFError), listener.accept()[0] as client:
                    with client.makefile("rb") as stream:
                        kind, _, question = stream.read().decode(errors="replace").partition("\n")
                    with self._watchdog.pause():
                        answer = self._answer(kind, question)
                    if answer is not None:
                        client.sendall(os.fsencode(f"+{answer}"))

    def _answer(self, kind: str, question: str) -> str | None:
        if key := _HOST_KEY.match(question):
            if not self._prompter.trust(key[1], f"{key[2]} {key[3]}"):
                return "no"
            end_last_line(self._route)
            return "yes"
        self._watchdog.seconds = max(self._watchdog.seconds, APPROVAL_SECONDS)
        if kind == "none":  # This is a notice, which needs no answer.
            return None
        if kind == "confirm" or "(yes/no" in question:
            return "yes" if self._prompter.confirm(question) else None
        if self._marks_server_prompts and (asked := _PASSPHRASE.fullmatch(question)):
            path = asked[1]
            self._given[path] = self._prompter.passphrase(path, wrong=self._given.get(path))
            return self._given[path]
        return self._prompter.secret(question)
