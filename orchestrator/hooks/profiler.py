"""With `--profile`, every Python of the run (3.8 or newer) imports this file as `sitecustomize`.

It imports little, so as not to hide modules of the program's own, and sets no signal handler that
the program could see. Until the program sets one for TERM, the kernel is told to let a single TERM
pass. A thread notices that it has come, saves the profile, and sends it again. That succeeds even
when the main thread is in a C call that never returns.
"""

from __future__ import annotations

import _lsprof
import _thread
import atexit
import ctypes
import gc
import marshal
import os
import signal
import sys
import time
from contextlib import suppress
from types import CodeType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_POLL = 0.05
_LONGEST_PAUSE = 30  # At most this many seconds pass between the saves that outlast a KILL.
_SA_RESETHAND = 0x80000000
_SA_RESTART = 0x10000000


class SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


class TermTrap:
    def __init__(self) -> None:
        self.libc = ctypes.PyDLL(None)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            nothing = ctypes.cast(self.libc.abs, ctypes.c_void_p)
            action = SignalAction(nothing, b"", _SA_RESETHAND | _SA_RESTART)
            self.libc.sigaction(signal.SIGTERM, ctypes.byref(action), None)

    def has_sprung(self) -> bool:
        """Delivery resets the handler but not the flags, whereas the program would set both."""
        action = SignalAction()
        self.libc.sigaction(signal.SIGTERM, None, ctypes.byref(action))
        return not action.handler and bool(action.flags & _SA_RESETHAND)


class Profile:
    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.is_complete = False
        self.profiler = _lsprof.Profiler()
        self.trap = TermTrap() if sys.platform == "linux" else None

    def install(self) -> None:
        real_exit = os._exit

        def _exit(status: int) -> None:  # The children of multiprocessing end this way.
            try:
                self.save(is_last=True)
            finally:
                real_exit(status)

        os._exit = _exit  # type: ignore[assignment]
        atexit.register(self.save, is_last=True)
        if hasattr(os, "register_at_fork"):  # An export may run on Windows.
            os.register_at_fork(after_in_child=self._forked)
        self._begin()

    def save(self, is_last: bool = False) -> None:
        with self.lock:
            if self.is_complete:
                return
            if is_last:
                self.is_complete = True
                self.profiler.disable()  # This counts the calls that are still open.
            # A finaliser could let another thread change the table while it is being read.
            collects = gc.isenabled()
            gc.disable()
            entries = self.profiler.getstats()
            if collects:
                gc.enable()
            path = f"{self.stem}.{os.getpid()}.prof"
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(f"{path}.tmp", "wb") as file:
                    marshal.dump(_as_pstats(entries), file)
                os.replace(f"{path}.tmp", path)
            except OSError as error:
                with suppress(OSError):
                    os.write(2, os.fsencode(f"The profile was not saved: {error}\n"))

    def _begin(self) -> None:
        self.lock = _thread.RLock()
        self.is_complete = False
        is_watching = _thread.allocate_lock()
        is_watching.acquire()
        _thread.start_new_thread(self._watch_unseen, (is_watching,))
        is_watching.acquire()
        self.profiler.enable()

    def _watch_unseen(self, is_watching: _thread.LockType) -> None:
        """From 3.12 the profiler sees every thread, except while one is in a profile hook."""

        def hook(*_: object) -> None:
            is_watching.release()
            self._watch()
            sys.setprofile(None)

        if self.trap:  # Signals must go to the program's own threads.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        sys.setprofile(hook)
        os.getpid()

    def _watch(self) -> None:
        pause = 1
        saved = time.monotonic()
        while not (self.trap and self.trap.has_sprung()):
            if time.monotonic() - saved > pause:
                self.save()
                pause = min(pause * 2, _LONGEST_PAUSE)
                saved = time.monotonic()
            time.sleep(_POLL)
        with self.lock:
            self.save(is_last=True)
            os.kill(os.getpid(), signal.SIGTERM)

    def _forked(self) -> None:
        self.profiler.disable()
        self.profiler.clear()
        self._begin()


def _as_pstats(entries: list[_lsprof.profiler_entry]) -> dict[Any, Any]:
    callers: dict[object, dict[object, object]] = {}
    for entry in entries:
        for call in entry.calls or []:
            counts = call.callcount, call.callcount - call.reccallcount
            figures = (*counts, call.inlinetime, call.totaltime)
            callers.setdefault(_label(call.code), {})[_label(entry.code)] = figures
    return {
        _label(entry.code): (
            *(entry.callcount - entry.reccallcount, entry.callcount),
            *(entry.inlinetime, entry.totaltime, callers.get(_label(entry.code), {})),
        )
        for entry in entries
    }


def _label(code: CodeType | str) -> tuple[str, int, str]:
    if isinstance(code, str):
        return "~", 0, code
    return code.co_filename, code.co_firstlineno, code.co_name


def _import_the_hidden_one() -> None:
    here = os.path.abspath(os.path.dirname(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    try:
        _import_the_hidden_one()
    finally:
        if "ORCH_LOGDIR" in os.environ and "ORCH_PROCESS" in os.environ:
            Profile(f"{os.environ['ORCH_LOGDIR']}/profiles/{os.environ['ORCH_PROCESS']}").install()
