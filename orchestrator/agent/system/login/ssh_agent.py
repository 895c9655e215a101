"""End the ssh-agent that an rc file has started for our own SSH session.

sshd runs even a plain command through the user's shell, which reads .bashrc or .zshenv before we
start. So this daemon is no descendant of ours.
"""

import os
import signal

from orchestrator.agent.system import processes


def end_if_ours() -> None:
    """It is ours if that shell has passed its pid on to us, and it is younger than that shell."""
    pid = os.environ.get("SSH_AGENT_PID", "")
    daemon = processes.find(int(pid)) if pid.isdecimal() else None
    shell = processes.find(os.getsid(0))
    if daemon and shell and daemon.name == "ssh-agent" and daemon.started >= shell.started:
        processes.send([daemon], signal.SIGTERM)
