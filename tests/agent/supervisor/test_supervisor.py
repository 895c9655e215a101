"""A supervisor goes on working while the programs that it runs are slow."""

import shutil

from orchestrator.agent.state import events
from orchestrator.agent.system import control_socket
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import messages
from tests.support.jobs import job
from tests.support.wait import until


def folders_of(desk, status):
    return Folders(str(desk.home / ".orchestrator"), status["run"], "gpu1")


def is_answering(folders, detail=False):
    answer = control_socket.ask(folders, messages.Poll(detail), 30)
    return answer.heard == ["gpu1"]


def test_polls_and_stops_are_served_while_nvidia_smi_is_slow(local_desk):
    desk = local_desk
    desk.gpus.install(2)
    desk.inventory(job("sleep 60{x}", workers=1, mode="nohup", matrix={"x": [1, 2, 3]}))
    folders = folders_of(desk, desk.json("deploy", "--hosts", "gpu1"))

    def ask(request):
        return control_socket.ask(folders, request, 30)

    def running():
        return set(control_socket.connect_all(folders)) - {control_socket.SUPERVISOR}

    until(lambda: running() == {"t0/w-0", "t1/w-0"})
    # The third trial takes over the first one's card, which has to be checked.
    with desk.gpus.held_up(lambda: ask(messages.Control(["t0/"], restart=False))):
        assert is_answering(folders, detail=True)
        ask(messages.Control(["t1/"], restart=False))
        until(lambda: not running())
    until(lambda: running() == {"t2/w-0"})
    assert [event.cause for event in events.read(folders) if event.kind.value == "error"] == []


def test_polls_and_stops_are_served_while_tmux_is_slow(local_desk):
    desk = local_desk
    pause = desk.folder / "pause"
    tmux = desk.bin / "tmux"
    tmux.write_text(
        f"#!/bin/sh\nif [ -e {pause} ]; then\n  touch {pause}d\n"
        f"  while [ -e {pause} ]; do sleep 0.05; done\nfi\n"
        f'exec {shutil.which("tmux")} "$@"\n'
    )
    tmux.chmod(0o755)
    desk.inventory(job(workers=3, mode="tmux"))
    folders = folders_of(desk, desk.json("deploy", "--hosts", "gpu1"))
    pause.touch()
    control_socket.ask(folders, messages.Control(["w-0"], restart=True), 30)
    until(pause.with_name("paused").exists)
    assert is_answering(folders)
    control_socket.ask(folders, messages.Control(["w-1"], restart=False), 30)
    until(lambda: not control_socket.connect_all(folders, "w-1"))
    assert not control_socket.connect_all(folders, "w-0")
    pause.unlink()
    until(lambda: control_socket.connect_all(folders, "w-0"))
    desk.orch("kill")
    kinds = [event.kind.value for event in events.read(folders)]
    assert {"run_committed", "process_restarted", "run_killed"} <= set(kinds)
    assert "error" not in kinds
