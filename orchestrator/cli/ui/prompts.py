"""Questions for the user, where there is a terminal to ask on."""

import getpass
import sys
import termios
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TextIO

from orchestrator.cli.ui.console import Console
from orchestrator.core.text import printable


class TerminalPrompts:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.mode_to_restore: list[Any] | None = None

    def line(self, question: str) -> str:
        with (
            self._alone(),
            _screen() as screen,
            # Unbuffered: a daemon thread that held stdin's lock would abort the interpreter's exit.
            open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys,
        ):
            print(printable(question), end=" ", file=screen, flush=True)
            answer = keys.readline().decode(errors="replace")
            if not answer.endswith("\n"):  # Ctrl-D leaves the cursor behind the question
                print(file=screen)
        return answer.strip()

    def confirm(self, question: str) -> bool:
        return self.line(f"{question} [y/N]").lower() in ("y", "yes")

    def secret(self, question: str) -> str:
        self.mode_to_restore = termios.tcgetattr(sys.stdin)
        with self._alone(), suppress(EOFError):
            return getpass.getpass(f"{printable(question).rstrip()} ")
        return ""

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self._console.hold()
        try:
            yield
        finally:
            self._console.release()


def _screen() -> AbstractContextManager[TextIO]:
    """Stderr may be redirected; and under `su -c` there is no /dev/tty."""
    with suppress(OSError):
        return open("/dev/tty", "w")
    return nullcontext(sys.stderr)


@contextmanager
def terminal_prompts(console: Console) -> Iterator[TerminalPrompts | None]:
    if not (sys.stdin and sys.stdin.isatty()):
        yield None
        return
    prompts = TerminalPrompts(console)
    try:
        yield prompts
    finally:
        if prompts.mode_to_restore:  # Ctrl-C may have left another thread with echo off
            termios.tcsetattr(sys.stdin, termios.TCSANOW, prompts.mode_to_restore)
        console.release()  # or with its question open
