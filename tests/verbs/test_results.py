import csv
import io
import json
import sys
import urllib.request

import pytest

from tests.support.jobs import job
from tests.support.wait import until

TRAIN = """\
echo saved > model.txt
for n in 1 2 3; do echo "12:30:0$n epoch: $n/3 loss=$((9 - n)).{seed} acc: 0.5"; done
case {lr} in
  0.1) echo "loss=2.{seed}" ;;
  0.3) echo "loss=nan" ;;
  *) echo "loss=0.{seed}"; exit 1 ;;
esac
"""
MATRIX = {"lr": ["0.3", "=1+1", "0.1"], "seed": [2, 4]}
API = """\
import orchestrator
run = orchestrator.find_run()
print(run.results(minimize="loss")[0].trial, run.results(mean_over="seed")[0].metrics["loss"].rows)
"""


def test_a_sweep_is_ranked_and_its_trials_have_names(local_desk):
    desk = local_desk
    desk.inventory(job(TRAIN, workers=1, matrix=MATRIX, minimize="loss"))
    desk.orch("deploy", "--follow", check=1)

    rows = desk.json("results")["rows"]
    assert [row["trial"] for row in rows] == ["t4", "t5", "t2", "t3", "t0", "t1"]
    assert rows[0]["metrics"] == {
        "loss": {"last": 2.2, "min": 2.2, "max": 8.2, "count": 4},
        "acc": {"last": 0.5, "min": 0.5, "max": 0.5, "count": 3},
    }
    assert rows[-1]["metrics"]["loss"] == {"last": None, "min": 6.4, "max": 8.4, "count": 4}

    table = desk.orch("results", "--mean-over", "seed").stdout.splitlines()
    assert table[1].split()[:8] == ["t4,", "t5", "0.1", "2.3", "±", "0.14", "(n=2)", "succeeded"]
    sheet = desk.orch("results", "--csv", "--maximize", "loss", "--best").stdout
    cells = [(row["lr"], row["loss.max"]) for row in csv.DictReader(io.StringIO(sheet))]
    assert cells[0] == ("0.3", "8.4")
    assert cells[-1] == ("'=1+1", "8.2")
    assert "Did you mean loss? The metrics are acc, loss" in (
        desk.orch("results", "--minimize", "los", check=2).stderr
    )
    assert "Best: t4  loss 2.2  lr=0.1 seed=2" in desk.orch("status").stdout
    assert desk.json("pull", "--trial", "best")["hosts"]
    pulled = {path.name for path in (desk.project / "pulled").glob("*/*/*/*")}
    assert pulled == {"t4", "t4-lr=0.1,seed=2"}


@pytest.mark.slow
def test_runs_that_declared_nothing(local_desk):
    desk = local_desk
    command = "for n in 1 2 3; do echo loss=$((n * {x})); done"
    for name, x in (("one", 1), ("two", 2)):
        desk.inventory(job(command, workers=2, name=name, vars={"x": x}))
        desk.orch("deploy", "--follow")
    rows = desk.json("results", "one", "two", "--maximize", "loss")["rows"]
    assert [(row["trial"], row["values"]) for row in rows] == [
        (None, {"x": "2"}),
        (None, {"x": "1"}),
    ]
    assert rows[0]["metrics"]["loss"] == {"last": 6, "min": 2, "max": 6, "count": 3}

    desk.inventory(job(command, roles={"worker": {"each": {"x": [3, 1], "seed": [0, 0]}}}))
    desk.orch("deploy", "--follow")
    plot = desk.orch("results", "--minimize", "loss", "--plot").stdout
    assert any("\u2801" <= character <= "\u28ff" for character in plot)
    assert plot.index("── w-1  x=1 seed=0  ends at 3") < plot.index("── w-0")
    assert desk.orch("logs", "x=1.0").stdout == "loss=1\nloss=2\nloss=3\n"
    assert "has no goal" in desk.orch("logs", "best", check=2).stderr
    script = API.replace('"seed"', '"x"')
    assert desk.run(sys.executable, "-c", script).stdout == "w-1 2\n"


@pytest.mark.slow
def test_trials_are_killed_by_value_and_shown_in_hparams(local_desk):
    desk = local_desk
    matrix = {"lr": [0.1, 0.3], "act": ["relu", "gelu"]}
    command = "echo {act} val loss {lr}; sleep 600"
    desk.inventory(job(command, workers=1, matrix=matrix, parallel=3))
    desk.orch("deploy", "--metric", r"val=val loss (\S+)", "--maximize", "val")
    until(lambda: sum(trial["reports"] for trial in desk.status()["trials"]) == 3, 60)
    assert "Among them, lr is 0.1, 0.3" in desk.orch("kill", "lr=0.2", check=2).stderr
    desk.orch("kill", "lr=3e-1")
    states = [trial["state"] for trial in desk.status()["trials"]]
    assert states == ["running", "running", "killed", "killed"]

    url = desk.spawn("tensorboard").stdout.readline().strip()
    query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sessions():
        address = f"{url}data/plugin/hparams/session_groups"
        headers = {"Content-Type": "text/plain"}
        request = urllib.request.Request(address, json.dumps(query).encode(), headers)
        with opener.open(request, timeout=60) as answer:
            groups = json.load(answer)["sessionGroups"]
        return [(g["hparams"], [round(m["value"], 3) for m in g["metricValues"]]) for g in groups]

    until(lambda: len(sessions()) == 3 and sessions()[2][1], 60)
    assert sessions()[2] == ({"lr": 0.3, "act": "relu"}, [0.3])
