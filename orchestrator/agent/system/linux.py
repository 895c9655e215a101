"""The few Linux calls that Python's `os` lacks."""

import ctypes
import resource
import signal
import socket
from contextlib import suppress
from typing import Dict, List, Tuple

_SET_PARENT_DEATH_SIGNAL = 1
_SET_NAME = 15
_SET_CHILD_SUBREAPER = 36
_IS_UP = 1
_LIBC = ctypes.CDLL(None, use_errno=True)
_FILE_LIMITS = resource.getrlimit(resource.RLIMIT_NOFILE)


class _Address(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def adopt_orphans(name: str) -> None:
    """Become the parent of any descendant that detaches, and show in `top` under this name."""
    if _LIBC.prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")
    _LIBC.prctl(_SET_NAME, name.encode(), 0, 0, 0)


def die_with_parent(name: str) -> None:
    """Have the kernel kill this process when its parent exits, and show it under this name."""
    _LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    _LIBC.prctl(_SET_NAME, name.encode(), 0, 0, 0)


def sync_disk(descriptor: int) -> None:
    """Write out all that is pending on the file system that holds this open file."""
    if _LIBC.syncfs(descriptor):
        raise OSError(ctypes.get_errno(), "cannot write the files to the disk")


def set_session_niceness(niceness: int) -> bool:
    """Most kernels share the CPU out among sessions first, and `nice` counts only within one.

    It may be set back without root. Return False if it is refused, as within 0.1 s of another.
    """
    with suppress(OSError), open("/proc/self/autogroup", "wb", buffering=0) as session:
        return bool(session.write(b"%d" % niceness))
    return False


def raise_file_limit() -> None:
    """A supervisor holds two descriptors for each process; the usual limit is 1,024."""
    soft, hard = _FILE_LIMITS
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def restore_file_limit() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, _FILE_LIMITS)


def interfaces() -> Dict[str, List[str]]:
    first = ctypes.c_void_p()
    if _LIBC.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), "cannot list the network interfaces")
    spans: Dict[int, Tuple[int, int]] = {socket.AF_INET: (4, 4), socket.AF_INET6: (8, 16)}
    found: Dict[str, List[str]] = {}
    pointer = first.value
    while pointer:
        entry = _Address.from_address(pointer)
        family = entry.address and ctypes.c_ushort.from_address(entry.address).value
        if family in spans and entry.flags & _IS_UP:
            offset, length = spans[family]
            packed = ctypes.string_at(entry.address + offset, length)
            name = entry.name.decode().partition(":")[0]
            found.setdefault(name, []).append(socket.inet_ntop(family, packed))
        pointer = entry.next
    _LIBC.freeifaddrs(first)
    return found
