import re
import sys

import pytest

from tests.support.jobs import job
from tests.support.pythons import CHECKOUT

PROGRAM = """
import pytest
from orchestrator import BadInput, OrchestratorError, State, deploy, find_run

line = "echo $0 $WHO; [ $0 = 0.1 ] || sleep 600"
run = deploy(["bash", "-c", line, "{lr}"], each={"lr": [0.1, 1e-4]}, env={"WHO": "a b"})
lines = run.follow("w-1")
assert next(lines) == ("w-1", "0.0001 a b")
with pytest.raises(TimeoutError):
    run.wait(0)
with find_run("job") as found:
    assert found.id == run.id
    assert found.kill("w-1", grace=1) == ["w-1"]
with pytest.raises(BadInput, match="closed"):
    found.status()
assert list(lines) == []
assert [p.state for p in run.wait().processes] == [State.SUCCEEDED, State.KILLED]
assert run.logs("w-0") == (run.pull() / "gpu1/logs/w-0.log").read_text() == "0.1 a b\\n"
with pytest.raises(BadInput, match="gpu9"):
    deploy(hosts=["gpu9"])
with pytest.raises(BadInput, match="needs a shell"):
    deploy("true && false")
with pytest.raises(OrchestratorError, match="no such environment"):
    deploy(setup="echo no such environment; false")
"""


def test_deploys_and_manages_a_run(desk):
    desk.inventory(job())
    done = desk.run(sys.executable, "-c", PROGRAM, timeout=150)
    assert (done.stdout, done.stderr) == ("", "")


RESUMES = """
import pathlib, subprocess, sys, pytest
from orchestrator import BadInput, State, deploy

script = pathlib.Path("train.sh")
script.write_text("echo old > $ORCH_LOGDIR/saved; exit 1")
run = deploy("bash train.sh", hosts="gpu1")
assert run.wait().state is State.FAILED
with pytest.raises(BadInput, match="has no host gpu2"):
    run.resume(without=["gpu2"])
script.write_text('cat $ORCH_LOGDIR/saved; echo "$1"')
status = run.resume(sync=True, hosts=["gpu2"], args=["a b"])
assert [process.host for process in status.processes] == ["gpu2"]
assert run.wait().state is State.SUCCEEDED
assert run.logs("w-0") == "old\\na b\\n"
with pytest.warns(RuntimeWarning, match="gives up gpu1"):
    assert run.resume(without="gpu1").head == "gpu2"
assert run.wait().state is State.SUCCEEDED
subprocess.run([sys.executable, "-m", "orchestrator", "clean", "--run", run.id, "-y"], check=True)
"""


@pytest.mark.slow
def test_resumes_a_run_with_other_code_and_hosts_and_does_not_keep_clean_away(desk):
    desk.inventory({"tensorboard": False})
    desk.run(sys.executable, "-c", RESUMES, timeout=150)


def test_the_example_in_the_manual_runs(desk):
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/api.md").read_text(), re.S)
    desk.write("train.py", "import sys; print('loss', sys.argv[2])")
    desk.inventory({"tensorboard": False})
    assert desk.run(sys.executable, "-c", example).stdout == "w-0 loss 0.1\nw-1 loss 0.01\n"


def test_importing_the_tasks_loads_nothing_heavy(local_desk):
    code = "from orchestrator.tasks import *; import sys; exec('print(*sys.modules)')"
    loaded = local_desk.run(sys.executable, "-c", code).stdout.split()
    heavy = ("orchestrator.api", "orchestrator.ops", "orchestrator.backends", "paramiko")
    assert not [name for name in loaded if name.startswith(heavy)]
