"""Run a local command or the ssh client as a subprocess, and expose it as a pipe."""

import os
import socket
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress

from orchestrator.transport.threads import Tail, spawn


def hang_up(sock: socket.socket) -> None:
    """Unlike `close`, this wakes every thread that is blocked on the socket."""
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


class ProcessPipe:
    """The process has a session of its own, so neither our terminal nor Ctrl-C reaches it."""

    def __init__(
        self,
        argv: list[str],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdout: socket.socket | None = None,
    ) -> None:
        self._input, their_input = socket.socketpair()
        self._output, their_output = socket.socketpair()
        self._sending = threading.Lock()
        self._receiving = threading.Lock()
        self._closed = False
        self._ended = False
        with their_input, their_output:
            try:
                self._process = subprocess.Popen(
                    argv,
                    stdin=their_input.fileno(),
                    stdout=(stdout or their_output).fileno(),
                    stderr=subprocess.PIPE,
                    env=env,
                    cwd=cwd,
                    start_new_session=True,
                )
            except OSError:
                self._input.close()
                self._output.close()
                raise
        self._errors = Tail(self._read_stderr)
        self._reaper = spawn(self._process.wait)

    def _read_stderr(self, size: int) -> bytes:
        assert self._process.stderr
        chunk = os.read(self._process.stderr.fileno(), size)
        if not chunk:
            self._process.stderr.close()
        return chunk

    @property
    def running(self) -> bool:
        return self._reaper.is_alive()

    def wait(self, seconds: float | None = None) -> None:
        self._reaper.join(seconds)

    def send(self, data: bytes) -> None:
        with self._sending:
            self._input.sendall(data)

    def recv(self) -> bytes:
        chunk = b""
        with self._receiving, suppress(OSError):
            chunk = self._output.recv(1 << 18)
        self._ended = not chunk
        return b"" if self._closed else chunk

    def close(self) -> None:
        self._closed = True
        for sock, in_use in (self._input, self._sending), (self._output, self._receiving):
            hang_up(sock)
            with in_use:
                sock.close()

    def errors(self) -> str:
        return self._errors.text(self._ended or not self.running)


class SshPipe(ProcessPipe):
    """Closing this pipe also ends the ssh client, which on a frozen link would never exit."""

    def skip_past(self, marker: bytes) -> bool:
        """Drop the output up to the marker's end, and return whether the marker came."""
        seen = b""
        with self._receiving, suppress(OSError):
            while seen != marker and (byte := self._output.recv(1)):
                seen = (seen + byte)[-len(marker) :]
        self._ended = seen != marker
        return seen == marker

    def close(self) -> None:
        self._process.terminate()
        super().close()


def end_with_parent(argv: list[str]) -> list[str]:
    """Wrap argv so that it ends when we close its stdin, which happens even if we are killed.

    The command then reads from its stdout, which is a socket. `kill 0` reaches only the
    process group that ProcessPipe made for it.
    """
    script = 'exec 3<&0; { read _ <&3; kill 0; } >/dev/null 2>&1 & exec "$@" <&1 3<&-'
    return ["/bin/sh", "-c", script, "sh", *argv]
