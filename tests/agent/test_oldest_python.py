"""The agent under Python 3.8. `pytest --python38` runs every test's agents under it."""

import sys

import pytest

from tests.support.hosts import finish
from tests.support.jobs import await_end, await_log, job
from tests.support.pythons import CHECKOUT

# A request's arguments are decoded by their annotations, so these must be real objects there.
IMPORT_ALL = """\
import importlib, pathlib, sys, typing
sys.path.insert(0, ".")
for layer in "agent", "core":
    for path in pathlib.Path("orchestrator", layer).rglob("*.py"):
        module = importlib.import_module(".".join(path.with_suffix("").parts))
        for value in list(vars(module).values()):
            if hasattr(value, "__fields__") and isinstance(value, type):
                typing.get_type_hints(value)
        print(path)
"""


def test_every_module_of_the_agent_imports_with_the_standard_library_alone(python38):
    imported = finish([python38, "-ISBc", IMPORT_ALL], cwd=CHECKOUT).stdout.split()
    assert {
        "orchestrator/agent/supervisor/supervisor.py",
        "orchestrator/core/scheduling/scheduler.py",
    } < set(imported)


def test_run_on_two_linked_hosts(desk, python38):
    roles = {"ps": {"ready": {"log": "on gpu1"}}, "worker": {"count": 2, "after": "ps"}}
    python = {name: {"python": str(python38)} for name in desk.hosts}
    desk.inventory(job("echo on {host}; sleep 600", roles=roles), hosts=python)
    await_log(desk, desk.json("deploy"), "w-1", "on gpu2")
    supervisors = [p.cmdline for p in desk.processes() if p.name == "orch:supervisor"]
    assert [line.split()[0] for line in supervisors] == [str(python38)] * 2
    assert desk.orch("logs", "w-1").stdout == "on gpu2\n"
    desk.orch("kill")
    await_end(desk)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the desk would refuse the pattern")
def test_a_pattern_too_new_for_the_host_fails_its_process_with_the_reason(local_desk, python38):
    roles = {"worker": {"count": 1, "ready": {"log": r"step \d++"}}}
    local_desk.inventory(job(roles=roles), hosts={"gpu1": {"python": str(python38)}})
    failure = local_desk.json("deploy", check=1)["failure"]
    assert failure["ending"].startswith("could not start: multiple repeat")
