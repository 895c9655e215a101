"""Letting an sshd that is not root give out terminals.

sshd hands each new terminal to the group `tty`, and drops the connection if it may not. Most
machines create terminals in that group already. On the others, such as some containers, sshd runs
in a user namespace in which the user's own group has the number of `tty`.
"""

import functools
import grp
import os
import subprocess


@functools.cache
def sshd_prefix():
    """The words that go before sshd's command line."""
    if _may_hand_over_terminals() or _namespace() is None:
        return []
    return ["nsenter", f"--user=/proc/{os.getpid()}/fd/{_namespace()}", "--preserve-credentials"]


def why_no_ssh_terminal():
    """The reason why a test's sshd cannot give out terminals, or None."""
    if _may_hand_over_terminals() or _namespace() is not None:
        return None
    return "here sshd gives out terminals only with root, the group tty or a user namespace"


def _tty_group():
    try:
        return grp.getgrnam("tty").gr_gid
    except KeyError:
        return os.getgid()


def _may_hand_over_terminals():
    if os.geteuid() == 0:
        return True
    master, device = os.openpty()
    try:
        return _tty_group() in (os.fstat(device).st_gid, os.getgid(), *os.getgroups())
    finally:
        os.close(master)
        os.close(device)


@functools.cache
def _namespace():
    """A descriptor of the user namespace, or None if this machine refuses to make one.

    All sshds share it, because a process may not read the environment of one in a sibling
    namespace, and an agent behind a restarted sshd must still recognise its processes.
    """
    mapping = [f"--map-user={os.getuid()}", f"--map-group={_tty_group()}"]
    argv = ["unshare", *mapping, "sh", "-c", "echo ready; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, **pipes) as holder:
        if not holder.stdout.readline():
            return None
        return os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
