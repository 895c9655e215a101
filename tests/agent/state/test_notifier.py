import sys

from tests.support.hosts import finish
from tests.support.pythons import CHECKOUT

# It runs in a process of its own, since it ends every descendant of its caller.
TRY = """
import os, sys
from orchestrator.agent.state import notifier
from orchestrator.agent.system import linux, processes
from orchestrator.core import notifications
from orchestrator.core.command.process import Process
from orchestrator.core.model.job import Job
from orchestrator.core.model.plan import Plan

linux.adopt_orphans("test")
notifier.DEADLINE = 0.5
plan = Plan("r", Job("j", [], notify=sys.argv[1]), [], [])
print(notifier.try_once(plan, Process("", "", "/", []), dict(os.environ), notifications.for_test()))
print(len(processes.below_us()))
"""


def test_a_try_that_floods_and_detaches_is_ended_whole_at_its_deadline():
    done = finish([sys.executable, "-c", TRY, "setsid -f sleep 600; yes"], cwd=CHECKOUT)
    assert done.stdout == "no end within 0.5 s\n0\n"
