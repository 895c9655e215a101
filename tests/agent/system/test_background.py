"""The loop reaps every child of its process, so each case runs in a Python of its own."""

import json
import sys

import pytest

from tests.support.hosts import finish
from tests.support.pythons import CHECKOUT

RUN = """\
import json, signal, sys
from orchestrator.agent.system.background import BackgroundProgram
from orchestrator.agent.system.loop import Loop
loop = Loop()
loop.on_signals({signal.SIGCHLD: loop.reap_children})
results = []
BackgroundProgram(loop, sys.argv[2:], float(sys.argv[1]), results.append)
assert not results
while not results or loop.children:
    loop.turn(30)
print(json.dumps(results))
"""


@pytest.mark.parametrize(
    ("timeout", "argv", "result"),
    [
        (30, ["sh", "-c", "yes | head -c 100000; echo no >&2; exit 3"], [3, "y\n" * 50000, "no\n"]),
        (30, ["sh", "-c", "kill -9 $$"], [-9, "", ""]),
        (0.1, ["sleep", "600"], [None, "", "sleep gave no answer in 0.1 s"]),
        (30, ["/dev/null"], [127, "", "[Errno 13] Permission denied: '/dev/null'"]),
    ],
    ids=["exit", "signal", "timeout", "unrunnable"],
)
def test_a_program_gives_one_result_and_is_reaped(timeout, argv, result):
    done = finish([sys.executable, "-c", RUN, timeout, *argv], cwd=CHECKOUT)
    assert json.loads(done.stdout) == [result]
