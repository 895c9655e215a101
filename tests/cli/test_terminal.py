"""Completion, progress, help and closed pipes."""

import os
import random
import shlex

import pytest

from orchestrator.cli import help
from orchestrator.cli.parse import parse
from orchestrator.cli.verbs import VERBS
from tests.support.verbs import Screen, finished, job
from tests.support.wait import until

SHELLS = {"bash": ("bash", "--norc", "--noprofile"), "zsh": ("zsh", "-f")}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(local_desk, shell):
    desk = local_desk
    desk.inventory(job("true", workers=1, name="big one"), hosts={"zeta": {"local": True}})
    finished(desk)
    completions = {
        "orch tens": "orch tensorboard",
        "orch deploy --hosts gpu1,z": "orch deploy --hosts gpu1,zeta",
        "orch deploy --framework=to": "orch deploy --framework=torch",
        "orch logs w-": "orch logs w-0",
        "orch deploy --job hosts.y": "orch deploy --job hosts.yaml",
        "inv doct": "inv doctor",
        "inv clean --old": "inv clean --older-than",
    }
    with Screen(desk, SHELLS[shell]) as screen:
        screen.type(f'eval "$(orch completion {shell})"; ')
        screen.type(f'eval "$(inv --print-completion-script {shell})"; echo $((6 * 7))\n')
        screen.expect("42")
        for typed, completed in completions.items():
            screen.type(f"{typed}\t")
            screen.expect(completed)
            screen.tmux("send-keys", "C-u")
    assert "big one" in desk.orch("--complete", "kill", "--run", "b").stdout.splitlines()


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


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_help_fits_80_columns_and_its_examples_are_valid(verb):
    assert max(map(len, help.of_verb("orch", verb).splitlines())) <= 80
    assert verb.examples
    for name, *words in map(shlex.split, verb.examples):
        assert name == verb.name
        parse(verb, words)
