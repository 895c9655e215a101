"""What the README shows is what happens."""

import shlex
from xml.etree import ElementTree

from tests.docs import session
from tests.docs.pages import blocks, shape

ON_A_SLOW_DAY = ("Waiting for processes to be ready", "The head cannot hear")


def test_the_picture_is_the_output_for_the_hosts_yaml_above_it(desk):
    shown = [session.plain(line) for line in session.play(desk) if line]
    real = [line for line in shown if not line.startswith(ON_A_SLOW_DAY)]
    rows = ElementTree.parse(session.PICTURE).findall("{*}text")
    pictured = [shape("".join(row.itertext())) for row in rows]
    assert list(map(shape, real)) == pictured, "python -m tests.docs.session draws it again"
    assert max(map(len, real)) <= session.COLUMNS


def test_the_steps_for_a_project_of_ones_own_work(desk):
    (desk.project / "tasks.py").unlink()
    desk.write("train.py", "import os\nprint('trained in', os.environ['HOME'])\n")
    (steps,) = [block for block in blocks("README.md", "sh") if "orch init" in block]
    lines = [line for line in steps.splitlines() if line.startswith("orch ")]
    outputs = [desk.orch(*shlex.split(line, comments=True)[1:]).stdout for line in lines]
    for host in desk.hosts.values():
        assert f"trained in {host.home}" in outputs[-1]
