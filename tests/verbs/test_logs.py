"""`logs`, on large files, progress bars and narrow or broken connections."""

import json
import os
import subprocess

from tests.support.jobs import await_log, folder_of, job
from tests.support.wait import until

BAR = """\
seq 7
python3 -ISc 'print("".join(f"\\r{{n}} of many" for n in range(600_000)), end="")'
until [ -e ~/go ]; do sleep 0.1; done
printf '\\rmoving'
sleep 600
"""


def append(desk, status, name, data):
    path = folder_of(desk.hosts["gpu1"], status) / f"hosts/gpu1/processes/{name}/output.log"
    with path.open("ab") as file:
        file.write(data)
    return path


def test_lines_grep_and_names_after_the_run_has_ended(local_desk):
    desk = local_desk
    desk.inventory(job("seq -f '{process} %g' 30; printf '\\377 last'"))
    status = desk.json("deploy", "--follow")

    def lines(*args):
        return desk.inv("logs", *args).stdout.splitlines()

    assert lines("w-1") == [*(f"w-1 {n}" for n in range(1, 31)), "\udcff last"]
    both = lines()
    assert (len(both), both[0], both[-1]) == (40, "w-0  | w-0 12", "w-1  | \ufffd last")
    assert lines("worker", "-n", "1", "--grep", "-. 2") == ["w-0  | w-0 29", "w-1  | w-1 29"]
    followed = lines("w-0", "-fn2", "--json")
    assert json.loads(followed[0]) == {"process": "w-0", "line": "w-0 30"}
    assert "regular expression" in desk.orch("logs", "--grep", "(", check=2).stderr

    os.truncate(append(desk, status, "w-0", b"\n"), 10**11)  # sparse, and too large to read
    append(desk, status, "w-0", b"\nhead\n" + b"a line of the log\n" * 600_000 + b"tail\n")
    assert lines("w-0", "-n", "2") == ["a line of the log", "tail"]
    assert lines("w-0", "-n", "2", "--grep", "^(head|tail)$") == ["head", "tail"]
    reader = desk.spawn("logs", "w-0", text=False)
    assert reader.stdout.readline() == b"w-0 1\n"
    reader.stdout.close()
    assert (reader.wait(60), reader.stderr.read()) == (141, b"")


def test_progress_bar_shows_its_last_state_and_moves(local_desk):
    desk = local_desk
    desk.inventory(job(BAR, workers=1))
    status = desk.json("deploy")
    await_log(desk, status, "w-0", "599999 of many")
    assert desk.orch("logs", "w-0", "-n", "3").stdout == "6\n7\n599999 of many"
    terminals = [desk.on_terminal("logs", *what, "-f", "-n", "1") for what in (["w-0"], [])]
    for terminal in terminals:
        terminal.expect("599999 of many")
    desk.hosts["gpu1"].write("go", "")
    for terminal in terminals:
        terminal.expect("moving")
        assert len(terminal.shown) < 200

    silent = desk.spawn("logs", "w-0", "-f", "--grep", "7$")
    assert silent.stdout.readline() == "7\n"
    silent.stdout.close()
    assert silent.wait(60) == 141


def test_twelve_workers_are_followed_over_one_session_and_a_lost_connection(desk):
    host = desk.add_ssh_host("narrow", ["MaxSessions 1"])
    desk.inventory(job("{ echo before; cat; } <~/gate; echo after", workers=12))
    os.mkfifo(host.home / "gate")
    gate = os.open(host.home / "gate", os.O_RDWR)
    try:
        status = desk.json("deploy", "--hosts", "narrow")
        follower = desk.spawn("logs", "-f", stderr=subprocess.DEVNULL)
        seen = [follower.stdout.readline() for _ in range(12)]
        until(lambda: sum(process.name == "cat" for process in host.processes()) == 24)
        host.sshd.drop_connections()
    finally:
        os.close(gate)
    seen += follower.stdout.readlines()
    names = [process["name"] for process in status["processes"]]
    assert sorted(seen) == sorted(f"{n:4} | {w}\n" for n in names for w in ("before", "after"))
    assert follower.wait(60) == 0
