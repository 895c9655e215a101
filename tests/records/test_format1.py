"""Runs as release 0.1.0 stored them, less the scripts that every start writes anew.

Never change the files under format1/: each later version has to open them as they are.
"""

import os
import shutil
from pathlib import Path

from tests.support.lab_host import USERS

STORED = Path(__file__).with_name("format1")


def restore(desk):
    desk.inventory()
    for name, host in desk.hosts.items():
        shutil.copytree(STORED / name, host.home / ".orchestrator/runs")


def test_stored_runs_open_whole(desk):
    restore(desk)
    plain = desk.status("--run", "plain")
    assert (plain["state"], plain["first_failure"]) == ("failed", "w-1")
    assert [(p["name"], p["host"], p["state"], p["exit_code"]) for p in plain["processes"]] == [
        ("ps-0", "gpu1", "stopped", None),
        ("w-0", "gpu1", "succeeded", 0),
        ("w-1", "gpu2", "failed", 3),
    ]
    assert desk.orch("logs", "w-1", "--run", "plain").stdout == "training 1\ndiverged\n"
    sweep = desk.status("--run", "sweep")
    assert [(trial["values"]["n"], trial["state"]) for trial in sweep["trials"]] == [
        *(("0", "succeeded"), ("1", "failed"), ("2", "killed"), ("3", "pending"))
    ]


def test_a_stored_sweep_goes_on_where_it_stopped(lab):
    desk = lab(2)
    restore(desk)
    for host in desk.hosts.values():
        for path in [host.home / ".orchestrator", *(host.home / ".orchestrator").rglob("*")]:
            os.chown(path, USERS["dev"], USERS["dev"])
    desk.orch("resume", "sweep")
    for host in desk.hosts.values():
        host.write("go", "")
    states = [trial["state"] for trial in desk.json("wait", "sweep", check=1)["trials"]]
    assert states == ["succeeded", "failed", "succeeded", "succeeded"]
    assert desk.orch("logs", "t0/w-0", "--run", "sweep").stdout == "training 0\n"
    assert (
        desk.orch("logs", "t2/w-0", "--run", "sweep", "--grep", "^training").stdout
        == "training 2\n" * 2
    )


def test_a_stored_index_finds_its_run_with_no_inventory(desk):
    for name, host in desk.hosts.items():
        shutil.copytree(STORED / "indexed" / name, host.home / ".orchestrator/runs")
    shutil.copytree(STORED / "indexed/desk", desk.home / ".local/state/orchestrator/runs")

    status = desk.status("--run", "indexed")

    assert [(p["name"], p["host"], p["state"]) for p in status["processes"]] == [
        ("w-0", "gpu1", "succeeded"),
        ("w-1", "gpu2", "failed"),
    ]
    assert desk.orch("logs", "w-1", "--run", "indexed").stdout == "training 1\ndiverged\n"
