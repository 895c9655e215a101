"""Slurm runs as release 0.1.0 stored them, less the scripts that every start writes anew."""

import os
import shutil

import pytest

from tests.records.test_format1 import STORED
from tests.support.lab_host import USERS

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_stored_slurm_runs_open_whole_and_the_sweep_goes_on(cluster):
    desk = cluster()
    root = desk.login.home / ".orchestrator"
    shutil.copytree(STORED / "slurm/gpu1", root / "runs")
    shutil.copytree(STORED / "slurm/desk", desk.home / ".local/state/orchestrator/runs")
    for path in [root, *root.rglob("*")]:
        os.chown(path, USERS["dev"], USERS["dev"])

    plain = desk.status("--run", "plain")
    assert (plain["state"], plain["first_failure"]) == ("failed", "w-1")
    assert [(p["name"], p["host"], p["state"], p["exit_code"]) for p in plain["processes"]] == [
        ("w-0", "gpu2", "succeeded", 0),
        ("w-1", "gpu2", "failed", 3),
    ]
    assert desk.orch("logs", "w-1", "--run", "plain").stdout == "training 1\ndiverged\n"
    sweep = desk.status("--run", "sweep")
    assert [t["state"] for t in sweep["trials"]] == ["succeeded", "failed", "killed", "killed"]
    listed = {run["run"]: run["state"] for run in desk.json("runs")["runs"]}
    assert listed == {plain["run"]: "failed", sweep["run"]: sweep["state"]}

    desk.login.write("go", "")
    assert "error" not in desk.orch("resume", sweep["run"], check=None).stderr
    trials = desk.json("wait", sweep["run"], check=1, timeout=120)["trials"]

    assert [t["state"] for t in trials] == ["succeeded", "failed", "succeeded", "succeeded"]
    checkpoint = root / "runs" / sweep["run"] / "logdir/t2-n=2/last.txt"
    assert checkpoint.read_text() == "step 2\n" * 2
