import sys

import pytest

from tests.support.jobs import job
from tests.support.lab import why_no_lab
from tests.support.slurm import SlurmLab
from tests.support.verbs import next_line, second_desk
from tests.support.wait import until

LOGS_A_CURVE = """\
import sys, time
from tensorboard.summary import Writer
writer = Writer(sys.argv[1])
writer.add_scalar("loss", 1.0, 7)
writer.flush()
print("logged")
time.sleep(600)
"""
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1] + 'data/runs').read())"


@pytest.mark.slurm
@pytest.mark.timeout(600)
def test_the_verbs_work_through_a_login_node(tmp_path):
    if reason := why_no_lab():
        pytest.skip(reason)
    with SlurmLab(tmp_path / "lab", nodes=1) as desk:
        desk.write("train.py", LOGS_A_CURVE)
        desk.inventory(job("python train.py {logdir}/curve", workers=1, grace=1))
        assert "it would accept the job" in desk.orch("doctor").stdout
        run = desk.json("deploy")["run"]
        until(lambda: "logged" in desk.orch("logs", "w-0").stdout, 120)
        assert desk.json("runs", **second_desk(desk))["runs"][0]["state"] == "running"
        assert "Slurm login node  job" in desk.orch("hosts").stdout
        url = next_line(desk.spawn("tensorboard"))
        until(lambda: "curve" in desk.run(sys.executable, "-c", FETCH, url).stdout, 60)
        (haul,) = desk.json("pull")["hosts"].values()
        assert "logs/w-0.log" in haul["files"] and any("tfevents" in f for f in haul["files"])
        assert desk.json("clean", "--yes")["deleted"] == []
        desk.orch("kill")
        assert desk.json("clean", "--yes")["deleted"][0]["run"] == run
