"""What a new run's plan holds of the way in which it was asked for."""

import json
import sys

from tests.support.jobs import job

TASKS = """
from invoke import task
from orchestrator.tasks import *

@task
def login(context, token=""):
    pass
"""
PROGRAM = """
import itertools, pytest
from orchestrator import BadInput, deploy

values = ["1..3", " pad ", "a,b", "[", "'q'", "k=v", ""]
with deploy(
    ["sh", "-c", 'echo "<$0|$1|$E>"', "{v}", "{w}"],
    each={"v": values}, vars={"w": " x=1,2 "}, env={"E": "a=b, c"}, workers=len(values),
) as run:
    run.wait()
    printed = [run.logs(f"w-{at}") for at in range(len(values))]
assert printed == [f"<{value}| x=1,2 |a=b, c>\\n" for value in values], printed
with pytest.raises(BadInput, match="a name in vars"):
    deploy("echo {a}", vars={"a=b": "c"})
with pytest.raises(BadInput, match="limit"):
    deploy("echo {a}", matrix={"a": itertools.count()})
"""


def stored_line(desk):
    paths = desk.hosts["gpu1"].home.glob(".orchestrator/runs/*/hosts/gpu1/run.json")
    (text,) = (path.read_text() for path in paths)
    assert "hunter2" not in text
    return json.loads(text)["origin"].get("command_line", [])


def test_the_api_takes_values_as_given_and_stores_no_command_line(local_desk):
    local_desk.inventory(job())
    local_desk.run(sys.executable, "-c", PROGRAM, "--token", "hunter2")
    assert stored_line(local_desk) == []


def test_other_tasks_on_the_line_are_not_stored(local_desk):
    local_desk.inventory(job())
    local_desk.write("tasks.py", TASKS)
    own = ["deploy", "--hosts", "gpu1", "--follow", "--", "echo", "a b"]
    local_desk.inv("login", "--token", "hunter2", *own)
    assert stored_line(local_desk) == ["inv", *own]


def test_the_command_of_a_later_verb_is_not_deployed(local_desk):
    local_desk.inventory(job())
    local_desk.inv("deploy", "exec", "--", "echo", "hunter2")
    assert stored_line(local_desk) == ["inv", "deploy"]
