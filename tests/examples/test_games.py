"""A game for each card, from the command line alone."""

import re

from tests.support.jobs import await_end, states
from tests.support.wait import until

# As `conda init` leaves it: a function that only an interactive shell gets.
BASHRC = """\
case $- in *i*) ;; *) return ;; esac
conda() { [[ $1 == activate && -d ~/envs/$2 ]] && PATH=~/envs/$2:$PATH; }
"""
COMMAND = "python examples/recipes/main.py --env-name {game}NoFrameskip-v4"


def test_games_run_in_the_foreground_and_outlive_a_crash_until_ctrl_c(desk):
    host = desk.hosts["gpu1"]
    host.gpus.install(3)
    host.write(".bashrc", BASHRC)
    host.write("envs/rl/python", '#!/bin/sh\necho "in rl"; exec python3 "$@"\n').chmod(0o755)
    desk.copy("examples/recipes")
    desk.inventory({"tensorboard": False})
    terminal = desk.on_terminal(
        *("deploy", "--hosts", "gpu1", "--each", "game=Pong,Breakout,Chess", "--cards", "2,0,1"),
        *("--name", "agent", "--setup", "conda activate rl", "--foreground"),
        *("--", *COMMAND.split()),
    )
    terminal.expect("there is no game Chess")
    terminal.expect("PongNoFrameskip-v4 scores")
    until(lambda: len(set(re.findall(r"\ragent: up (\S+);", terminal.shown))) >= 2)
    until(lambda: "BreakoutNoFrameskip-v4 has card 0" in terminal.shown)
    assert "PongNoFrameskip-v4 has card 2" in terminal.shown
    assert terminal.shown.count("in rl") == 3

    until(lambda: re.search(r"w-2 .* failed .*game=Chess", desk.orch("status", check=None).stdout))
    assert re.search(r"w-1 .* running .*game=Breakout", desk.orch("status", check=None).stdout)
    attach = desk.json("attach")["command"]
    listing = [*attach[: attach.index("attach-session")], "list-windows", "-aF", "#W"]
    until(lambda: desk.run(*listing).stdout.splitlines() == ["w-0 Pong", "w-1 Breakout"])

    terminal.type("\x03")
    assert terminal.wait() == 130
    assert re.search(r"It ran for \d+[sm]", terminal.shown)
    assert states(desk.status(check=None)) == {"w-0": "killed", "w-1": "killed", "w-2": "failed"}
    await_end(desk)


def test_lists_of_unequal_length_are_refused(local_desk):
    local_desk.inventory()
    for other in (("--cards", "0,1,2"), ("--each", "seed=1,2,3")):
        refusal = local_desk.orch(
            "deploy", "--each", "game=Pong,Breakout", *other, "--", "echo", "{game}", check=2
        ).stderr
        assert re.search(r"\b2\b", refusal) and re.search(r"\b3\b", refusal), refusal
    assert not (local_desk.home / ".orchestrator").exists()


def test_a_terminal_is_asked_for_the_command_and_a_script_is_refused(local_desk):
    local_desk.inventory({"tensorboard": False})
    flags = ("deploy", "--each", "game=Pong,Breakout", "--foreground")
    assert "command" in local_desk.orch(*flags, check=2).stderr
    terminal = local_desk.on_terminal(*flags)
    terminal.expect("Command to run:")
    terminal.type("echo playing {game}\r")
    assert terminal.wait() == 0
    assert "playing Pong" in terminal.shown and "playing Breakout" in terminal.shown
