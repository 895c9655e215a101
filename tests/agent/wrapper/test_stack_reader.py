"""The reader needs only what Yama's `ptrace_scope` of 1 allows, and never waits for a fork."""

import json
import subprocess
import sys

# This stands in for a wrapper. The hook applies Yama's rule, since a kernel may not have Yama.
WRAPPER = """\
import os, re, subprocess, sys, time
from orchestrator.agent.system import processes
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.stacks import programs
from orchestrator.agent.wrapper import stack_reader
from orchestrator.core.wire import codec

def only_ancestors(event, arguments):
    target = event == "open" and re.fullmatch(r"/proc/(\\d+)/mem", str(arguments[0]))
    if target and int(target[1]) not in [proc.pid for proc in processes.below_us()]:
        raise PermissionError(13, "Permission denied")

sys.addaudithook(only_ancestors)
if sys.argv[1] == "stuck":
    stack_reader.READ_TIMEOUT = 0.1
    programs.read = lambda opened: time.sleep(600)
source = "import os; os.fork() or print(flush=True); os.read(0, 1)"
job = subprocess.Popen([sys.executable, "-c", source], stdin=-1, stdout=-1)
job.stdout.readline()
loop = Loop()
answers = []
stack_reader.StackReader(loop, "w-0", "/dev/stderr", answers.append)
while not answers:
    loop.turn(1)
os.wait()  # This is the reader, since the job goes on until its input is closed.
job.communicate()
print(codec.dumps(answers[0].programs).decode())
"""


def programs_seen(how):
    command = [sys.executable, "-c", WRAPPER, how]
    return json.loads(subprocess.run(command, stdout=-1, timeout=60, check=True).stdout)


def test_a_forked_worker_is_read_where_only_ancestors_may():
    found = [(each["depth"], each["threads"][0][0]["file"]) for each in programs_seen("healthy")]
    assert found == [(0, "<string>"), (1, "<string>")]


def test_a_reader_that_is_stuck_is_ended_and_the_states_are_still_shown():
    found = [(bool(each["state"]), each["problem"]) for each in programs_seen("stuck")]
    assert found == [(True, "its memory could not be read in time")] * 2
