"""Our own output on a disk that others use too."""

import os
import shutil

from tests.support.jobs import FOREVER, folder_of, job
from tests.support.wait import until

GAP = "bytes of output dropped: the disk was nearly full]"
FLOOD = """\
echo first
seq 3000000
echo up
until [ -e ~/go ]; do sleep 0.1; done
seq 100000
echo last words
exit 3
"""


def test_floods_leave_room_and_every_verb_reads_across_the_gap(lab):
    desk = lab(1, home_mb=20)
    host = desk.hosts["gpu1"]
    worker = {"count": 2, "ready": {"log": "^up"}, "on_failure": "continue"}
    desk.inventory({**job(FLOOD), "roles": {"worker": worker}})
    desk.orch("deploy")
    until(lambda: all(p["ready"] and p["log_cut"] for p in desk.status()["processes"]), 90)
    assert desk.process("w-0")["last_line"] == "up"
    assert shutil.disk_usage(host.home).free > 4_000_000
    follower = desk.spawn("logs", "w-0", "-f", "-n", "2")
    assert [follower.stdout.readline() for _ in range(2)] == ["3000000\n", "up\n"]

    host.write("go", "")
    assert follower.stdout.read().endswith("\n100000\nlast words\n")
    status = desk.json("wait", check=1)
    assert [process["log_cut"] for process in status["processes"]] == [True, True]
    assert status["failure"]["excerpt"].endswith("100000\nlast words")
    assert "Output of w-0, w-1 was dropped" in desk.orch("status").stdout
    whole = desk.orch("logs", "w-0").stdout
    assert whole.startswith("first\n1\n") and whole.endswith("\nlast words\n") and GAP in whole
    assert desk.orch("logs", "w-0", "--grep", "^[fl]").stdout == "first\nlast words\n"
    desk.orch("pull")
    assert (desk.project / "pulled" / status["run"] / "gpu1/logs/w-0.log").read_text() == whole


def test_install_and_the_mirror_leave_room_too(lab):
    desk = lab(1, home_mb=20)
    host = desk.hosts["gpu1"]
    command = f"head -c 3000000 /dev/urandom >{{logdir}}/events.out.tfevents.1; {FOREVER}"
    keys = {"tensorboard": {}, "setup": "PATH=/usr/bin:/bin", "logdir": "/tmp/logs"}
    desk.inventory(job(command, workers=1, install="seq -f %999g 20000; echo end", **keys))
    desk.orch("deploy")
    until(lambda: "lacks some curves" in "".join(desk.status()["notes"]), 60)
    assert shutil.disk_usage(host.home).free > 4_000_000
    whole = desk.orch("logs", "install", "-n", "2000").stdout
    assert GAP in whole and whole.endswith(" 20000\ninstall | end\n")


def test_a_kept_logdir_is_mirrored_once(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    command = (
        "mkdir -p {logdir}/{run}; printf %30s {run} >{logdir}/{run}/events.out.tfevents.1; "
        + FOREVER
    )
    desk.inventory(job(command, 1, logdir="kept", tensorboard={}, setup="PATH=/usr/bin:/bin"))

    def mirrored(folder):
        return [p for p in folder.glob("**/mirror/*/events*") if p.stat().st_size >= 30]

    def deploy(count):
        folder = folder_of(host, desk.json("deploy"))
        until(lambda: len(mirrored(folder)) == count, 60)
        return folder

    runs = host.home / ".orchestrator/runs"
    for count in 1, 2, 3:
        deploy(count)
        assert len({os.stat(path).st_ino for path in mirrored(runs)}) == count
        desk.orch("kill")
        assert len(list(runs.glob("*/hosts/*/mirror/*"))) == count

    folder = deploy(4)
    desk.orch("clean", "--yes")
    assert list(runs.iterdir()) == [folder]
    desk.orch("kill")
    assert len(mirrored(folder)) == 4
