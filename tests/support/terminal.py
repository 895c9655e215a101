"""A terminal at which a test sits."""

import fcntl
import os
import select
import struct
import termios

from tests.support.wait import until


class Terminal:
    process = None  # what runs on it

    def __init__(self):
        self._master, self.device = os.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        self.first_mode = self.mode
        self._shown = b""
        self._seen = 0

    @property
    def shown(self):
        """All that was written to it so far."""
        while select.select([self._master], [], [], 0)[0]:
            self._shown += os.read(self._master, 1 << 16)
        return self._shown.decode(errors="replace")

    @property
    def mode(self):
        return termios.tcgetattr(self.device)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text, timeout=60):
        """Wait until `text` appears after what was last expected."""
        __tracebackhide__ = True
        try:
            until(lambda: text in self.shown[self._seen :], timeout)
        except AssertionError:
            raise AssertionError(f"no {text!r} in {self.shown[self._seen :]!r}") from None
        self._seen = self.shown.index(text, self._seen) + len(text)

    def wait(self, timeout=60):
        """The exit code of its process."""
        __tracebackhide__ = True
        until(lambda: (self.shown, self.process.poll())[1] is not None, timeout)
        return self.process.returncode

    def close(self):
        os.close(self._master)
        os.close(self.device)
