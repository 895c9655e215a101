"""tmux windows, `attach`, and hosts without tmux."""

import os
import shutil
import signal
import time
from pathlib import Path

from tests.support.jobs import await_end, await_log, job, log_of, states
from tests.support.pythons import VENV
from tests.support.sshd import SYSTEM_PATH
from tests.support.wait import until

DEBUGGED = """\
import os, time
answer = 6 * 7
if os.environ["ORCH_PROCESS"] == "w-1":
    breakpoint()
    print("going on")
else:
    print("this is", os.environ["ORCH_PROCESS"])
time.sleep(600)
"""


def tmux(desk, process, *words):
    """Runs a command in the tmux server that shows this process."""
    attach = desk.json("attach", process)["command"]
    return desk.run(*attach[: attach.index("attach-session")], *words).stdout


def windows(desk, process):
    return tmux(desk, process, "list-windows", "-aF", "#{window_name}").split()


def test_attach_gives_pdb_and_ctrl_c_ends_the_process_for_good(desk, ssh_terminal):
    desk.write("debugged.py", DEBUGGED)
    roles = {"worker": {"count": 3, "restarts": 2}, "ps": {"count": 1, "hosts": ["gpu1"]}}
    extra = ["echo this is extra; sleep 600"]
    desk.inventory(job("python debugged.py", roles=roles, windows=extra, grace=10))
    status = desk.json("deploy")
    assert sorted(windows(desk, "w-0")) == ["echo", "ps-0", "w-0", "w-1"]
    assert "needs a terminal" in desk.make("attach", check=2).stderr

    tmux(desk, "w-1", "set", "-g", "assume-paste-time", "0")  # or keys this fast are not commands
    unknown_to_the_host = {"TERM": "a-new-terminal"}
    terminal = desk.on_terminal(
        "attach", "w-1", program=[VENV / "bin/inv"], env=unknown_to_the_host
    )
    terminal.expect("(Pdb)")
    terminal.type("p answer * 101\r")
    terminal.expect("4242")
    terminal.type("c\r")
    terminal.expect("going on")
    terminal.type("\x02n")
    terminal.expect(" is ")
    terminal.type("\x02d")
    assert terminal.wait() == 0
    assert terminal.mode == terminal.first_mode

    terminal = desk.on_terminal("attach")
    terminal.expect("this is w-0")
    terminal.type("\x03")
    assert terminal.wait() == 0  # and not on to the next window, where a second Ctrl-C would land
    await_log(desk, status, "w-0", "KeyboardInterrupt")
    after = until(lambda: states(now := desk.status())["w-0"] != "running" and now)
    assert states(after) == {"w-0": "killed", **dict.fromkeys(["w-1", "w-2", "ps-0"], "running")}
    assert log_of(desk, status, "w-0").count("this is") == 1


def test_attach_ends_well_when_the_run_ends_before_its_window(local_desk):
    desk = local_desk
    desk.inventory(job("echo on; sleep 600", workers=1))
    desk.orch("deploy")
    terminal = desk.on_terminal("attach")
    terminal.expect("w-0")
    tmux(desk, "w-0", "set", "-g", "remain-on-exit", "on")
    folder = Path(tmux(desk, "w-0", "display", "-p", "#{socket_path}").strip()).parent
    client = int(tmux(desk, "w-0", "list-clients", "-F", "#{client_pid}"))
    os.kill(client, signal.SIGSTOP)  # as on a busy host
    kill = desk.spawn("kill")
    until(lambda: not folder.exists())
    time.sleep(0.1)
    os.kill(client, signal.SIGCONT)
    assert terminal.wait() == 0
    assert terminal.mode == terminal.first_mode
    assert kill.wait(60) == 0


def test_host_without_tmux_runs_under_nohup(desk):
    bare = desk.hosts["gpu2"]
    bare.sshd.stop()
    for folder in SYSTEM_PATH.split(":"):
        for program in Path(folder).iterdir():
            if program.name != "tmux" and not os.path.lexists(bare.bin / program.name):
                (bare.bin / program.name).symlink_to(program)
    bare.sshd.env["PATH"] = str(bare.bin)
    bare.start_sshd()
    desk.inventory(job("echo started; sleep 600"))
    assert "gpu2 has no tmux" in desk.orch("deploy", "--mode", "tmux", check=1).stderr
    status = desk.json("deploy")
    await_log(desk, status, "w-1", "started")
    has_tmux = [any("tmux" in p.name for p in host.processes()) for host in desk.hosts.values()]
    assert has_tmux == [True, False]
    assert "logs -f w-1" in desk.orch("attach", "w-1", "--json", check=2).stderr
    desk.orch("kill")
    await_end(desk)


def test_jobs_with_like_names_and_the_users_own_tmux_stay_apart(local_desk):
    desk = local_desk
    own = [shutil.which("tmux"), "-S", desk.folder / "tmux"]
    desk.run(*own, "new-session", "-ds", "a3c-big", "sleep 600")
    try:
        (desk.home / ".tmux.conf").write_text("set -g destroy-unattached on\nset -g base-index 1\n")
        desk.inventory(job(workers=1))
        inside_tmux = {"TMUX": f"{desk.folder}/tmux,1,0"}
        runs = {
            name: desk.json("deploy", "--name", name, env=inside_tmux)["run"]
            for name in ("a3c", "lr0.01", "lr0_01")
        }
        refusal = desk.orch("kill", check=2).stderr
        assert all(run in refusal for run in runs.values())
        assert runs["lr0.01"] in desk.orch("kill", "lr0.01").stdout
        assert runs["a3c"] in desk.orch("kill", "--run", "a3c").stdout
        assert desk.status("lr0_01")["state"] == "running"
        assert windows(desk, "lr0_01") == ["w-0"]
        assert runs["lr0_01"] in desk.orch("kill").stdout
        assert desk.run(*own, "list-sessions", "-F", "#S").stdout == "a3c-big\n"
    finally:
        desk.run(*own, "kill-server")
