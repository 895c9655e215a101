"""The spirals' network is tuned by random search, and by Optuna."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.pythons import VENV


@pytest.mark.slow
def test_random_search_prunes_poor_trials_and_finds_a_good_network(local_desk):
    desk = local_desk
    desk.inventory()
    desk.copy("examples/tuning")
    flags = ("--trials", "9", "--parallel", "9", "--setup", f"source {VENV}/bin/activate")
    desk.orch("deploy", "--job", "examples/tuning/job.yaml", *flags)
    desk.orch("wait", timeout=150)
    best, *others = desk.json("results")["rows"]
    assert best["state"] == "succeeded"
    assert best["metrics"]["accuracy"]["last"] > 0.9
    assert best["metrics"]["val_loss"]["count"] == 27
    pruned = [row for row in others if row["state"] == "pruned"]
    assert len(pruned) >= 4
    assert sum(row["metrics"]["val_loss"]["count"] for row in pruned) < 27 * len(pruned)


@pytest.mark.frameworks
def test_optuna_is_told_what_the_hosts_found(desk, venv_all):
    """The desk's own Python runs the recipe, and finds Optuna among the frameworks."""
    desk.inventory({"tensorboard": False, "setup": f"source {VENV}/bin/activate"})
    desk.copy("examples/tuning")
    (packages,) = Path(venv_all).glob("lib/python*/site-packages")
    program = (
        f"import runpy, sys; sys.path.append({str(packages)!r});"
        "runpy.run_path('examples/tuning/with_optuna.py', run_name='__main__')"
    )
    output = desk.run(sys.executable, "-c", program, "5", "3", timeout=150).stdout
    runs = [run["run"] for run in desk.json("runs")["runs"]]
    rows = desk.json("results", *runs, "--minimize", "val_loss")["rows"]
    assert (len(runs), len(rows)) == (2, 5)
    loss, rate = re.search(r"best val_loss (\S+) with \{'lr': ([^,]+)", output).groups()
    assert (float(loss), rate) == (rows[0]["metrics"]["val_loss"]["last"], rows[0]["values"]["lr"])
