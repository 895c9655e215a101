"""`forward` and `exec --run` reach into a live run."""

import json
import sys

from tests.support.jobs import job
from tests.support.verbs import next_line
from tests.support.wait import until


def fetch(desk, url):
    """A cluster's desk has a network of its own, so the request is made there."""
    code = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    return desk.run(sys.executable, "-c", code, url, check=None).stdout


def test_a_server_is_reached_and_a_command_runs_beside_it(desk):
    desk.write("page.txt", "as deployed")
    command = "sleep 1; python3 -m http.server {port} --bind {address}"
    desk.inventory(job(command, workers=2, env={"COLOUR": "red"}, setup="export SHAPE=round"))
    run = desk.json("deploy")["run"]
    desk.write("page.txt", "edited since")

    assert "forward w-0 --run" in desk.orch("forward", check=2).stderr
    forward = desk.spawn("forward", "w-1", "--json")
    url = json.loads(next_line(forward))["url"]
    assert until(lambda: fetch(desk, f"{url}page.txt"), 60) == "as deployed\n"

    line = "cat page.txt; echo , $COLOUR $SHAPE $ORCH_RUN; test -d $ORCH_LOGDIR"
    hosts = desk.json("exec", "--run", run, "--", line)["hosts"]
    assert {host["stdout"] for host in hosts} == {f"as deployed, red round {run}\n"}

    desk.orch("kill")
    assert forward.wait(60) == 0
    assert "has ended" in desk.orch("forward", "w-1", check=1).stderr
