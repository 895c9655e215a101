"""A host's Python whose disk has the faults of NFS or Lustre, beneath the real agent."""

import sys

_PROGRAM = """\
#!{python} -IS
import builtins, errno, fcntl, os, runpy, sys, time

FLOCK, STALE, LATE = {flock!r}, {stale!r}, {late!r}
real_open, real_listdir = builtins.open, os.listdir
stale_paths = set()
first_sought = {{}}


def fail(name, path=None):
    with real_open({log!r}, "a") as log:
        print(name, file=log)
    number = getattr(errno, name)
    raise OSError(number, os.strerror(number), path)


def is_shared(path):
    return isinstance(path, str) and "/runs/" in path and "/hosts/" in path


def is_stale(path):
    stale_paths.symmetric_difference_update([path])
    return STALE and path in stale_paths


def is_hidden(path):
    # A file that another process has made shows only some time after it is first looked for.
    if not LATE or os.path.basename(path) not in LATE or not os.path.exists(path):
        return False
    waited = time.monotonic() - first_sought.setdefault(path, time.monotonic())
    return waited < LATE[os.path.basename(path)]


def faulty_open(path, mode="r", *args, **options):
    if is_shared(path) and mode == "rb":
        if is_stale(path):
            fail("ESTALE", path)
        if is_hidden(path):
            fail("ENOENT", path)
    return real_open(path, mode, *args, **options)


def faulty_listdir(path):
    if is_shared(path) and is_stale(path):
        fail("ESTALE", path)
    return real_listdir(path)


builtins.open, os.listdir = faulty_open, faulty_listdir
if FLOCK:
    fcntl.flock = lambda *_: fail(FLOCK)
sys.argv = [word for word in sys.argv if word != "-Xutf8"]
if sys.argv[-2].startswith("-"):
    LATE = None  # The login node makes these files itself.
    exec(sys.argv[-1], {{"__name__": "__main__"}})
else:
    sys.argv = sys.argv[-3:]  # These are the archive, the step and the label.
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def faulty_python(log, flock="", stale=False, late=None):
    """Return the text of a program for a host's `python`. It notes each fault in `log`.

    `flock` names its errno, with `stale` every other read of a run's file gets ESTALE, and
    `late` has the seconds for which files of a name stay unseen.
    """
    return _PROGRAM.format(python=sys.executable, log=str(log), flock=flock, stale=stale, late=late)
