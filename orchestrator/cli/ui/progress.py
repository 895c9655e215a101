"""Show a command's progress: a bar on a terminal, and plain lines in a pipe."""

import sys
import threading
import time
from collections.abc import Sequence

from orchestrator.cli.ui.console import Console, Styled
from orchestrator.client.desk import Reporter
from orchestrator.config.host_ranges import fold
from orchestrator.core import text

_PLAIN_LINE_EVERY = 10.0
_WORTH_A_LINE = 100_000  # bytes; smaller copies end one by one, and would take a line for each host


def bar(share: float, width: int = 20) -> str:
    filled = round(width * min(1, share))
    return "█" * filled + "░" * (width - filled)


def await_hosts(console: Console, names: Sequence[str]) -> None:
    console.set_line(f"Waiting for {fold(names)}" * bool(names))


class ProgressReporter(Reporter):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._transfers: dict[str, tuple[int, int]] = {}
        self._installs: dict[str, bool] = {}  # whether each host is done
        self._open_lines: dict[str, bytes] = {}
        self._began = self._said_at = 0.0

    def step(self, text: str) -> None:
        self._console.note(text)

    def detail(self, text: str) -> None:
        if self._console.is_verbose:
            self._console.note(text)

    def warning(self, text: str) -> None:
        self._console.say(Styled("warning: ", "yellow"), self._console.advice(text))

    def output(self, host: str, data: bytes) -> None:
        with self._lock:
            whole, _, rest = (self._open_lines.get(host, b"") + data).rpartition(b"\n")
            self._open_lines[host] = rest[-1000:]
            for line in text.screen_lines(whole) if whole else []:
                self._console.note(f"{host} | {line}")

    def installing(self, host: str, is_done: bool) -> None:
        with self._lock:
            self._note_beginning()
            self._installs[host] = is_done
            if all(self._installs.values()):
                self._installs.clear()
            self._redraw()

    def transfer(self, label: str, done: int, total: int) -> None:
        """Labels are such as `copy to gpu1`. Those under way together make one bar."""
        with self._lock:
            self._note_beginning()
            self._transfers[label] = done, total
            if all(done >= total for done, total in self._transfers.values()):
                moved = sum(total for _, total in self._transfers.values())
                finished = f"{self._title()}: {text.size(moved)}"
                self._transfers.clear()
                (self.step if moved >= _WORTH_A_LINE else self.detail)(finished)
            self._redraw()

    def _note_beginning(self) -> None:
        if not (self._transfers or self._installs):
            self._began = self._said_at = time.monotonic()

    def _title(self) -> str:
        hosts = fold(label.rpartition(" ")[2] for label in self._transfers)
        return f"{next(iter(self._transfers)).rpartition(' ')[0]} {hosts}"

    def _redraw(self) -> None:
        now = time.monotonic()
        spent = now - self._began
        if self._transfers:
            done, total = map(sum, zip(*self._transfers.values(), strict=True))
            title, amount = self._title(), f"{text.size(done)} of {text.size(total)}"
            if spent > 1 and done:
                amount += f", {text.duration((total - done) * spent / done)} left"
        elif self._installs:
            done, total = sum(self._installs.values()), len(self._installs)
            title = f"install on {fold(h for h, is_done in self._installs.items() if not is_done)}"
            amount = f"{done} of {total} hosts, {text.duration(spent)}"
        else:
            return self._console.clear_line()
        self._console.set_line(f"{title}  {bar(done / total)}  {amount}")
        if not sys.stderr.isatty() and now - self._said_at > _PLAIN_LINE_EVERY:
            self._said_at = now
            self._console.note(f"{title}: {amount}")
