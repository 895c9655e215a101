"""The recipe for Apptainer, as docs/environment.md gives it."""

import os
import re
import shutil

import pytest
import yaml

from tests.support.pythons import CHECKOUT
from tests.support.wait import until

TRAIN = """\
import os, subprocess, sys, time
subprocess.Popen(["sleep", "654"], start_new_session=True, env={})
open(sys.argv[2] + "/result", "w").write(open("/marker").read())
print("inside as", os.environ["ORCH_PROCESS"])
time.sleep(600)
"""


@pytest.mark.slow
def test_apptainer_has_the_runs_files_and_variables_and_kill_reaches_into_it(local_desk):
    desk = local_desk
    path = f"{desk.env['PATH']}:{CHECKOUT}/.venv-apptainer/bin"
    if not shutil.which("apptainer", path=path):
        pytest.skip("no Apptainer; `make test-all` installs one")
    if not os.path.exists("/usr/bin/python3") or not os.path.islink("/lib"):
        pytest.skip("the image borrows /usr, which has no whole Python here")
    if desk.run("unshare", "--user", "--map-root-user", "true", check=None).returncode:
        pytest.skip("this user may not make user namespaces")
    # The image is a folder that borrows the machine's /usr, so that nothing is downloaded.
    image = desk.home / "images/train.sif"
    for name in ("usr", "tmp", "proc", "dev", "sys", "etc", "var/tmp"):
        (image / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (image / name).symlink_to(f"usr/{name}")
    (image / "marker").write_text("of the image")
    page = (CHECKOUT / "docs/environment.md").read_text()
    job = yaml.safe_load(re.search(r"(?s)## Containers.*?```yaml(.*?)```", page)[1])["job"]
    env = {"PATH": path, "APPTAINER_BIND": "/usr", "APPTAINER_USERNS": "1"}
    desk.inventory({**job, "tensorboard": False, "env": env})
    desk.write("train.py", TRAIN)

    desk.orch("deploy", "--hosts", "gpu1")
    until(lambda: "inside as w-0" in desk.orch("logs").stdout)
    [result] = desk.home.glob(".orchestrator/runs/*/logdir/result")
    assert result.read_text() == "of the image"
    assert "sleep 654" in [process.cmdline for process in desk.processes()]
    desk.orch("kill")
    until(lambda: not desk.processes())
