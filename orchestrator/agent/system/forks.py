"""Start supervisors and wrappers as forks, which share memory and need no new interpreter."""

import gc
import os
import signal
from typing import Callable, Iterable


def fork(main: Callable[[], None], keep: Iterable[int], crash_log: str, detach: bool = True) -> int:
    """Run `main` in a child that has only the descriptors in `keep`.

    The child of a detached fork need not `detach` again.
    """
    pid = os.fork()
    if pid:
        return pid
    try:
        # If the parent's objects were collected, they would close descriptors that we reuse.
        gc.freeze()
        signal.set_wakeup_fd(-1)
        if detach:
            _detach()
        kept = sorted({2, *keep, max(map(int, os.listdir("/proc/self/fd"))) + 1})
        for below, above in zip(kept, kept[1:]):
            os.closerange(below + 1, above)
        main()
    except BaseException:
        from traceback import print_exc

        with open(crash_log, "a") as log:
            print_exc(file=log)
    finally:
        os._exit(0)


def _detach() -> None:
    for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGUSR1):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nothing, standard)
