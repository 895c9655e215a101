"""Show a command's progress: a bar on a terminal, and plain lines in a pipe."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.cli.ui.cells import Bar, Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Reporter
from orchestrator.core.ranges import fold
from orchestrator.core.text import LineBuffer, duration, last_state, size

_PLAIN_LINE_INTERVAL = 10.0
_LONGEST_LINE = 1 << 16
# Copies of fewer bytes end one by one, and would each print a line, so only -v shows them.
_SMALL_TRANSFER = 100_000


def show_awaited_hosts(console: Console, names: Sequence[str]) -> None:
    if names:
        console.set_line(f"Waiting for {fold(names)}")
    else:
        console.clear_line()


class ProgressReporter(Reporter):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._transfers: dict[str, tuple[int, int]] = {}
        self._is_installed: dict[str, bool] = {}
        self._buffers: dict[str, LineBuffer] = defaultdict(lambda: LineBuffer(_LONGEST_LINE))
        self._started_at = 0.0
        self._printed_at = 0.0

    def step(self, text: str) -> None:
        self._console.note(text)

    def detail(self, text: str) -> None:
        if self._console.is_verbose:
            self._console.note(text)

    def warning(self, text: str) -> None:
        self._console.warning(text)

    def output(self, host: str, data: bytes) -> None:
        with self._lock:
            for line in self._buffers[host].feed(data):
                if not self._console.is_quiet:
                    self._console.say(Styled(f"{host} | {last_state(line)}", "dim"))

    def installing(self, host: str, is_done: bool) -> None:
        with self._lock:
            self._start_clock_if_idle()
            self._is_installed[host] = is_done
            if all(self._is_installed.values()):
                self._is_installed.clear()
            self._redraw()

    def transfer(self, label: str, done: int, total: int) -> None:
        """A label ends with a host, as in `copy to gpu1`. Simultaneous transfers share one bar."""
        with self._lock:
            self._start_clock_if_idle()
            self._transfers[label] = (done, total)
            if all(done >= total for done, total in self._transfers.values()):
                self._finish_transfers()
            self._redraw()

    def _finish_transfers(self) -> None:
        moved = sum(total for _, total in self._transfers.values())
        summary = f"{self._transfer_title()}: {size(moved)}"
        self._transfers.clear()
        if moved >= _SMALL_TRANSFER:
            self.step(summary)
        else:
            self.detail(summary)

    def _start_clock_if_idle(self) -> None:
        if not (self._transfers or self._is_installed):
            self._started_at = time.monotonic()
            self._printed_at = self._started_at

    def _transfer_title(self) -> str:
        action = next(iter(self._transfers)).rpartition(" ")[0]
        hosts = fold(label.rpartition(" ")[2] for label in self._transfers)
        return f"{action} {hosts}"

    def _redraw(self) -> None:
        now = time.monotonic()
        elapsed = now - self._started_at
        if self._transfers:
            title = self._transfer_title()
            done = sum(done for done, _ in self._transfers.values())
            total = sum(total for _, total in self._transfers.values())
            amount = f"{size(done)} of {size(total)}"
            if elapsed > 1 and done:
                amount += f", {duration((total - done) * elapsed / done)} left"
        elif self._is_installed:
            busy = [host for host, is_done in self._is_installed.items() if not is_done]
            title = f"install on {fold(busy)}"
            total = len(self._is_installed)
            done = total - len(busy)
            amount = f"{done} of {total} hosts, {duration(elapsed)}"
        else:
            self._console.clear_line()
            return
        self._console.set_line(f"{title}  ", Bar(done / total, amount))
        if not sys.stderr.isatty() and now - self._printed_at > _PLAIN_LINE_INTERVAL:
            self._printed_at = now
            self._console.note(f"{title}: {amount}")
