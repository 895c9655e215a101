import os

from tests.support.wait import until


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
