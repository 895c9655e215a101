"""A process's terminal: its output goes to its log, and to its tmux window if it has one.

The wrapper owns the terminal, and tmux only shows it. So the log is exact, and neither a slow
window nor a dead tmux server can hold up or end the process.
"""

import fcntl
import os
import struct
import termios
import tty
from contextlib import suppress
from typing import Callable, List, Optional

from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.wrapper.log_writer import Log
from orchestrator.core.wire.messages import Window

_TAIL = 16_000
_CTRL_C = b"\x03"


class Terminal:
    def __init__(
        self,
        loop: Loop,
        log: Optional[Log],
        on_output: Callable[[bytes], None],
        on_ctrl_c: Callable[[], None],
    ) -> None:
        """Without a log it serves a full-screen program, whose bytes pass unchanged."""
        self._loop = loop
        self._log = log
        self._on_output = on_output
        self._on_ctrl_c = on_ctrl_c
        self.tail = b""
        self._unshown = b""
        self._window: Optional[int] = None
        self._window_pipe: Optional[int] = None  # The window closes when we close this pipe.
        self._window_pipe_path = ""
        self._size = struct.pack("4H", 50, 160, 0, 0)
        self._master, self.device = os.openpty()
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, self._size)
        mode = termios.tcgetattr(self.device)
        mode[tty.IFLAG] &= ~termios.IXON
        mode[tty.CC][termios.VSUSP] = b"\0"
        if log:
            mode[tty.OFLAG] &= ~termios.OPOST
        termios.tcsetattr(self.device, termios.TCSANOW, mode)
        os.set_blocking(self._master, False)
        loop.watch(self._master, self.drain)

    @property
    def descriptors(self) -> List[int]:
        both_ends = [self._master, self.device]
        return both_ends + [fd for fd in (self._window, self._window_pipe) if fd is not None]

    def take_control(self) -> None:
        """Lead the terminal's session. If the command did, its exit would hang up its children."""
        fcntl.ioctl(self.device, termios.TIOCSCTTY, 0)

    def show_in(self, window: Window) -> None:
        self.close_window()
        with suppress(OSError, termios.error):
            self._window_pipe = os.open(window.tether, os.O_RDWR)
            self._window_pipe_path = window.tether
            self._window = os.open(window.tty, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            tty.setraw(self._window, termios.TCSANOW)
            self.tick()
            self._show(self.tail)

    def close_window(self) -> None:
        if self._window is not None:
            self._loop.forget(self._window)
            os.close(self._window)
        if self._window_pipe is not None:
            store.remove(self._window_pipe_path)
            os.close(self._window_pipe)
        self._window = None
        self._window_pipe = None

    @property
    def needs_ticks(self) -> bool:
        """Tell whether `tick` is due even without output, for a resize or an unwritten log."""
        return self._log is None or self._log.is_behind

    def tick(self) -> None:
        if self._log:
            self._log.write()
        if self._window is not None:
            with suppress(OSError):
                size = fcntl.ioctl(self._window, termios.TIOCGWINSZ, self._size)
                if size != self._size:
                    self._size = size
                    fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def drain(self) -> bool:
        data = b""
        with suppress(OSError):
            while len(data) < 1 << 18:
                data += os.read(self._master, 1 << 16)
        if data:
            self.tail = (self.tail + data)[-_TAIL:]
            if self._log:
                self._log.write(data)
            self._show(data)
            self._on_output(data)
        return bool(data)

    def _show(self, data: bytes) -> None:
        if self._window is None:
            return
        shown = data[-_TAIL:].replace(b"\n", b"\r\n") if self._log else data
        self._unshown = (self._unshown + shown)[-4 * _TAIL :]
        with suppress(OSError):
            self._unshown = self._unshown[os.write(self._window, self._unshown) :]
        self._loop.watch(self._window, self._on_window, writing=bool(self._unshown))

    def _on_window(self) -> None:
        assert self._window is not None
        self._show(b"")
        try:
            typed = os.read(self._window, 4096)
        except BlockingIOError:
            return
        except OSError:
            typed = b""
        if not typed:
            return self.close_window()
        if _CTRL_C in typed:
            self._on_ctrl_c()
        with suppress(OSError):
            os.write(self._master, typed)
