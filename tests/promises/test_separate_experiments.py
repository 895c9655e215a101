"""Trials and independent processes never overwrite each other's files."""

import json
import sys
from contextlib import suppress

import pytest

from tests.support.jobs import await_end, folder_of, tree
from tests.support.sshd import free_port
from tests.support.tensorboard import curves
from tests.support.verbs import next_line
from tests.support.wait import until

# It goes on from its checkpoint, edits one file of the project and deletes another.
TRAIN = """\
import json, os, pathlib, sys
import helper

lr, out = sys.argv[1:]
last = pathlib.Path("checkpoints/last.pt")
history = json.loads(last.read_text()) if last.exists() else []
history.append([lr, open("notes.txt").read(), os.path.exists("once.txt"), open("built").read()])
last.parent.mkdir(exist_ok=True)
last.write_text(json.dumps(history))
pathlib.Path(out, "model.pt").write_text(lr + open("data/set").read())
with open("alias.txt", "r+") as notes:
    notes.write(lr)
pathlib.Path("once.txt").unlink(missing_ok=True)
assert os.path.samefile(os.path.dirname(helper.__file__), "src")
sys.exit(lr == os.environ.get("FAILS_ONCE") and len(history) == 1)
"""


def write_project(desk, **keys):
    for host in desk.hosts.values():
        (host.home / "data").mkdir(exist_ok=True)
        (host.home / "data/set").write_text(" on data")
    desk.write("train.py", TRAIN)
    desk.write("src/helper.py", "")
    desk.write("notes.txt", "-")
    desk.write("once.txt", "")
    desk.write("weights.bin", "w" * 100_000)
    (desk.project / "alias.txt").symlink_to("notes.txt")
    job = {
        "command": "python3 train.py {lr} {logdir}",
        "install": "echo -n made > built",
        "sync": {"links": {"data": "~/data"}},
        "tensorboard": False,
    }
    desk.inventory({**job, **keys})


def pulled(desk, area):
    """The files of one area, whichever host they came from."""
    desk.orch("pull", "--to", str(desk.folder / "pulled"))
    files = tree(desk.folder / "pulled").items()
    return {path.partition(f"/{area}/")[2]: data for path, data in files if f"/{area}/" in path}


def assert_kept_apart(desk, labels, retried=None):
    """`labels` has the label for each value of lr."""
    workdir = pulled(desk, "workdir")
    assert workdir.pop("built") == b"made"
    for lr, label in labels.items():
        history = [[lr, "-", True, "made"]]
        if lr == retried:
            history.append([lr, lr, False, "made"])
        assert json.loads(workdir.pop(f"{label}/checkpoints/last.pt")) == history
        assert workdir.pop(f"{label}/notes.txt") == lr.encode()
    assert not workdir
    models = {f"{label}/model.pt": f"{lr} on data".encode() for lr, label in labels.items()}
    assert pulled(desk, "logdir") == models


def test_each_trial_has_its_own_files_and_leaves_only_its_changes(desk):
    roles = {"worker": {"restarts": 1}}
    keys = {"matrix": {"lr": "1..5"}, "parallel": 2, "env": {"FAILS_ONCE": "2"}, "roles": roles}
    write_project(desk, **keys)

    desk.orch("deploy")
    desk.orch("wait")
    await_end(desk)

    assert_kept_apart(desk, {str(n + 1): f"t{n}-lr={n + 1}" for n in range(5)}, retried="2")
    status = desk.status()
    for host in desk.hosts.values():
        folder = folder_of(host, status)
        assert list(folder.rglob("weights.bin")) == [folder / "code/weights.bin"]


def test_independent_processes_have_their_own_copies_and_logdirs(local_desk):
    roles = {"worker": {"each": {"lr": [1, 2, 3, 4]}}}
    write_project(local_desk, roles=roles, logdir="kept")

    local_desk.orch("deploy")
    local_desk.orch("wait")

    assert_kept_apart(local_desk, {str(n + 1): f"w-{n}-lr={n + 1}" for n in range(4)})


def test_the_processes_of_a_trial_share_a_copy_until_the_last_has_ended(local_desk):
    desk = local_desk
    host = next(iter(desk.hosts))
    desk.write("shipped", "kept")
    records = "{logdir}/../../hosts/*/processes/{trial}/first-0/attempt-0.jsonl"
    await_first = f"until grep -qs succeeded {records}; do sleep 0.05; done"
    roles = {
        "first": {"command": "echo {n} > note"},
        "second": {"command": await_first + "; cat note shipped > {logdir}/seen"},
    }
    desk.inventory({"matrix": {"n": [1, 2]}, "roles": roles, "tensorboard": False})

    desk.orch("deploy", "--hosts", host)
    desk.orch("wait")

    assert pulled(desk, "logdir") == {"t0-n=1/seen": b"1\nkept", "t1-n=2/seen": b"2\nkept"}


def test_an_ended_trial_can_be_started_by_hand(local_desk):
    desk = local_desk
    name, host = next(iter(desk.hosts.items()))
    write_project(desk, matrix={"lr": [7]})
    desk.orch("deploy", "--hosts", name)
    desk.orch("wait")
    await_end(desk)
    folder = folder_of(host, desk.status())

    desk.run("bash", folder / f"hosts/{name}/processes/t0/w-0/cmd.sh")

    history = json.loads((folder / "copies/t0/code/checkpoints/last.pt").read_text())
    assert [notes for _, notes, _, _ in history] == ["-", "7"]


LOGS_TO_RUNS = """\
import os, sys, time
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

summary = Summary(value=[Summary.Value(tag="loss", simple_value=float(sys.argv[1]))])
os.makedirs(sys.argv[2], exist_ok=True)
with open(f"{sys.argv[2]}/events.out.tfevents.1.host", "ab") as file:
    RecordWriter(file).write(Event(wall_time=time.time(), summary=summary).SerializeToString())
"""


@pytest.mark.slow
def test_tensorboard_names_the_curves_in_each_copy_by_trial_and_values(desk):
    desk.write("train.py", LOGS_TO_RUNS)
    desk.run(sys.executable, "train.py", "9", "runs/earlier")
    command = f"{sys.executable} train.py {{lr}} runs/now && sleep 600"
    keys = {"matrix": {"lr": [1, 2]}, "parallel": 2, "tensorboard": {"port": free_port()}}
    desk.inventory({"command": command, "grace": 1, **keys})
    expected = {
        ("runs/earlier", "loss"): {9},
        ("t0-lr=1/runs/now", "loss"): {1},
        ("t1-lr=2/runs/now", "loss"): {2},
    }

    def await_curves():
        url = next_line(desk.spawn("tensorboard", "--port", free_port()))

        def are_shown():
            with suppress(OSError):
                return {name: set(values) for name, values in curves(url).items()} == expected

        until(are_shown, 90)

    desk.orch("deploy")
    await_curves()
    desk.orch("kill")
    await_curves()


@pytest.mark.slow
def test_a_trial_waits_until_the_disk_has_room_for_its_copy(lab):
    desk = lab(1, home_mb=20)
    desk.write("weights.bin", "w" * 4_000_000)
    command = "until [ -e ~/go ]; do sleep 0.1; done; wc -c < weights.bin > size{n}"
    keys = {"matrix": {"n": "1..4"}, "parallel": 4, "tensorboard": False}
    desk.inventory({"command": command, **keys})
    host = desk.hosts["gpu1"]

    status = desk.json("deploy")
    until(lambda: "waits for disk space" in desk.orch("status").stdout)
    (host.home / "go").touch()
    desk.orch("wait")

    sizes = [path.read_text() for path in folder_of(host, status).glob("copies/*/code/size*")]
    assert sizes == ["4000000\n"] * 4
