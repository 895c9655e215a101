"""A first signal, a grace period, and then KILL, on real processes."""

import signal
import subprocess

import pytest

from orchestrator.agent.system import processes, termination


@pytest.mark.parametrize(
    ("trap", "grace", "signal_number"), [("-", 60, signal.SIGTERM), ("''", 0.1, signal.SIGKILL)]
)
def test_only_a_process_that_outlasts_its_grace_is_killed(trap, grace, signal_number):
    script = f"trap {trap} TERM; echo; exec sleep 30"
    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        survivors = termination.terminate(
            lambda: list(filter(None, [processes.find(child.pid)])), grace
        )
        assert survivors == []
        assert child.wait() == -signal_number
