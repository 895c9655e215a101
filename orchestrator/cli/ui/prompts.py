"""Ask the user questions, where there is a terminal to ask on."""

import getpass
import sys
import termios
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TextIO

from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.text import printable


class TerminalPrompts:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.mode_to_restore: list[Any] | None = None

    def line(self, question: str) -> str:
        with (
            self._holding_output(),
            _open_terminal() as screen,
            # It is unbuffered, as a daemon thread with stdin's lock would abort Python's exit.
            open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys,
        ):
            print(printable(question), end=" ", file=screen, flush=True)
            answer = keys.readline().decode(errors="replace")
            if not answer.endswith("\n"):  # Ctrl-D leaves the cursor behind the question.
                print(file=screen)
        return answer.strip()

    def confirm(self, question: str) -> bool:
        return self.line(f"{question} [y/N]").lower() in ("y", "yes")

    def secret(self, question: str) -> str:
        self.mode_to_restore = termios.tcgetattr(sys.stdin)
        with self._holding_output(), suppress(EOFError):
            return getpass.getpass(f"{printable(question).rstrip()} ")
        return ""

    @contextmanager
    def _holding_output(self) -> Iterator[None]:
        self._console.hold()
        try:
            yield
        finally:
            self._console.release()


def require_consent(desk: Desk, question: str, otherwise: str) -> None:
    """Raise unless the user answers yes. `otherwise` is the outcome: "nothing was deleted"."""
    if desk.prompts is None:
        raise BadInput(f"{otherwise}, as there is no terminal to ask on", "Add --yes.")
    if not desk.prompts.confirm(question):
        raise OrchestratorError(otherwise)


def _open_terminal() -> AbstractContextManager[TextIO]:
    """Prefer /dev/tty, since stderr may be redirected. Under `su -c` there is none."""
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
        # Ctrl-C may have left another thread in the middle of a question, with echo off.
        if prompts.mode_to_restore:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, prompts.mode_to_restore)
        console.release()
