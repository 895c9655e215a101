"""Progress, questions and closed pipes."""

import os
import random

from tests.support.verbs import job
from tests.support.wait import until


def test_progress_is_a_bar_on_a_terminal_and_plain_in_a_pipe(local_desk):
    desk = local_desk
    (desk.project / "data").write_bytes(random.Random(0).randbytes(3 << 20))
    writes = "head -c 9000000 /dev/zero > {logdir}/model"
    install = "echo fetching; until [ -e ~/go ]; do sleep 0.1; done"
    desk.inventory(job(writes, workers=1, install=install))
    terminal = desk.on_terminal("deploy", "--follow")
    for text in ("\rcopy to gpu1  \x1b[36m━", "\rinstall on gpu1  \x1b[2m━"):
        terminal.expect(text)
    desk.hosts["gpu1"].write("go", "")
    assert terminal.wait() == 0 and "gpu1 | fetching" in terminal.shown
    terminal = desk.on_terminal("pull")
    terminal.expect("\rpull from gpu1  \x1b[36m━")
    assert terminal.wait() == 0
    assert desk.orch("pull", "--to", "again").stderr == "pull from gpu1: 9.0 MB\n"


def test_a_question_is_seen_though_the_output_goes_to_a_file(desk):
    desk.ssh.add("new", desk.hosts["gpu2"].sshd, HostKeyAlias="stranger", known=False)
    desk.inventory(hosts={"new": {}})
    terminal = desk.on_terminal("orch exec --hosts new -- echo in &>log", program=["bash", "-c"])
    terminal.expect("[y/N] ")
    terminal.type("y\n")
    assert terminal.wait() == 0 and (desk.project / "log").read_text() == "in\n"


TALKS_DURING_A_QUESTION = """
import threading
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.prompts import terminal_prompts
console = Console("orch")
with terminal_prompts(console) as prompts:
    asking = threading.Thread(target=prompts.confirm, args=["Trust it?"])
    asking.start()
    open("asked").read()
    console.set_line("Waiting for gpu2")
    console.out("gpu1 is fine")
    open("talked", "w").close()
    asking.join()
"""


def test_other_output_waits_until_a_question_is_answered(local_desk):
    project = local_desk.project
    os.mkfifo(project / "asked")
    terminal = local_desk.on_terminal(TALKS_DURING_A_QUESTION, program=["python", "-c"])
    terminal.expect("[y/N] ")
    (project / "asked").write_text("")
    until((project / "talked").exists)
    assert terminal.shown == "Trust it? [y/N] "
    terminal.type("y\n")
    assert terminal.wait() == 0 and terminal.shown.endswith("gpu1 is fine\r\n")


def test_is_quiet_when_its_reader_leaves(local_desk):
    local_desk.inventory()
    done = local_desk.run("bash", "-c", "orch exec --hosts gpu1 -- yes | head -1")
    assert (done.stdout, done.stderr) == ("y\n", "")
