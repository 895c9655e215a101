import os
import random
import shlex

import pytest

from orchestrator.agent.rpc.pull.listing import File, Folder
from orchestrator.ops.pull.local_files import Download, LocalFolder
from tests.records.test_format1 import restore
from tests.support.desk import patched_orch
from tests.support.jobs import job
from tests.support.verbs import finished, folder
from tests.support.wait import until

WRITES = "echo {host} > {logdir}/model.pt; echo made > result.txt; echo said {index}"
HELD_UP = """\
import os, time
from orchestrator.ops.pull.local_files import Download
def write(download, span, chunk, really=Download.write):
    really(download, span, chunk)
    while not os.path.exists(os.path.expanduser("~/go")):
        time.sleep(0.05)
Download.write = write
"""


def held_up_pull(desk, here):
    """Start a pull that writes its first chunk, and then waits for ~/go."""
    pulling = desk.spawn("pull", program=patched_orch(HELD_UP))
    until(lambda: any(path.stat().st_size for path in here.glob(".partial/*")), 60)
    return pulling


def files_in(root):
    paths = (path for path in root.rglob("*") if not path.is_dir())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def moved(pulled):
    return {host: (haul["files"], haul["bytes"]) for host, haul in pulled["hosts"].items()}


@pytest.mark.slow
def test_keeps_hosts_apart_and_then_moves_only_what_is_new(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.inventory(job(WRITES))
    run = finished(desk)
    logdir, here = folder(gpu1, run) / "logdir", desk.project / "pulled" / run
    (logdir / "last.pt").symlink_to("model.pt")
    (logdir / "private").symlink_to(gpu1.home)
    os.mkfifo(logdir / "pipe")
    (logdir / "odd \x1b[2J\udcff").write_text("odd")

    assert "gpu2/logs/w-1.log" in desk.orch("pull", "-n").stdout
    assert not here.parent.exists()
    done = desk.orch("pull", "-v")
    assert "gpu1/logdir/private" in done.stderr and "\x1b" not in done.stdout
    assert files_in(here) == {
        "command.txt": (here / "command.txt").read_bytes(),
        **{f"gpu{n + 1}/logs/w-{n}.log": f"said {n}\n".encode() for n in (0, 1)},
        **{f"{host}/logdir/model.pt": f"{host}\n".encode() for host in desk.hosts},
        **{f"{host}/workdir/result.txt": b"made\n" for host in desk.hosts},
        "gpu1/logdir/last.pt": b"gpu1\n",
        "gpu1/logdir/odd \x1b[2J\udcff": b"odd",
    }
    assert moved(desk.json("pull")) == {"gpu1": ([], 0), "gpu2": ([], 0)}

    with open(folder(gpu1, run) / "code/result.txt", "a") as file:
        file.write("more\n")
    (folder(gpu2, run) / "logdir/model.pt").write_text("GPU2\n")
    assert moved(desk.json("pull")) == {
        "gpu1": (["workdir/result.txt"], 5),
        "gpu2": (["logdir/model.pt"], 5),
    }
    assert (here / "gpu1/workdir/result.txt").read_text() == "made\nmore\n"
    assert (here / "gpu2/logdir/model.pt").read_text() == "GPU2\n"

    out = desk.folder / "out"
    gpu2.write("notes/a.txt", "a")
    desk.orch("pull", "*.txt", "--to", out, "--hosts", "gpu1")
    desk.orch("pull", "~/notes", "--to", out)
    assert set(files_in(out / run)) == {
        "gpu1/workdir/result.txt",
        f"gpu2/files{gpu2.home}/notes/a.txt",
    }
    assert "matches 'nothing'" in desk.orch("pull", "nothing", check=1).stderr
    assert not (folder(gpu1, finished(desk)) / "code/pulled").exists()


@pytest.mark.slow
def test_goes_on_after_an_interruption_and_keeps_the_old_file_until_then(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.inventory(job(WRITES))
    run = finished(desk)
    here = desk.project / "pulled" / run
    desk.orch("pull")
    weights = random.Random(0).randbytes(1 << 20) * 120
    (folder(gpu1, run) / "logdir/model.pt").write_bytes(weights)
    pulling = held_up_pull(desk, here)
    pulling.kill()
    pulling.wait()
    assert (here / "gpu1/logdir/model.pt").read_text() == "gpu1\n"

    kept = sum(path.stat().st_size for path in here.glob(".partial/*"))
    gpu2.sshd.stop()
    pulled = desk.json("pull", check=1)
    assert moved(pulled) == {"gpu1": (["logdir/model.pt"], len(weights) - kept)}
    assert list(pulled["unreachable"]) == ["gpu2"]
    assert (here / "gpu1/logdir/model.pt").read_bytes() == weights
    assert not (here / ".partial").exists()


def test_a_shared_folder_comes_once_and_no_link_at_the_desk_is_written_through(local_desk):
    desk = local_desk
    desk.inventory(job("echo {index} > {logdir}/{process}.pt", install="echo once"))
    run = finished(desk)
    here, outside = desk.project / "pulled" / run, desk.folder / "outside"
    outside.mkdir()
    (here / "gpu2").mkdir(parents=True)
    (here / "gpu2/logs").symlink_to(outside)
    assert "never written through" in desk.orch("pull", check=1).stderr
    assert not list(outside.iterdir())
    assert set(files_in(here)) == {
        "command.txt",
        "gpu1/logs/w-0.log",
        "gpu1/logs/install.log",
        "gpu1/logdir/w-0.pt",
        "gpu1/logdir/w-1.pt",
    }


@pytest.mark.parametrize(
    ("host", "path"),
    [
        ("a", "../../x"),
        ("a", "/etc/x"),
        ("a", "b/../../../x"),
        ("..", "x"),
        ("a", "x\0"),
        ("a", ""),
    ],
)
def test_a_name_from_a_host_cannot_leave_the_folder(tmp_path, host, path):
    for folder_path, name in [(path, "x"), ("logdir", path)]:
        with pytest.raises(PermissionError):
            Download(LocalFolder(tmp_path, host, Folder(folder_path, "", "", [])), File(name, 1, 0))


@pytest.mark.slow
def test_a_file_that_is_rewritten_meanwhile_does_not_replace_a_whole_one(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(job("echo whole > {logdir}/model.pt", workers=1))
    run = finished(desk)
    desk.orch("pull")
    source, here = folder(host, run) / "logdir/model.pt", desk.project / "pulled" / run
    source.write_bytes(bytes(200 << 20))
    pulling = held_up_pull(desk, here)
    with open(source, "r+b") as file:
        file.write(b"the next epoch")
    (desk.home / "go").touch()
    assert "changed while it was copied" in pulling.communicate(timeout=120)[1]
    assert (pulling.returncode, (here / "gpu1/logdir/model.pt").read_text()) == (1, "whole\n")


def test_brings_the_command_line_the_commit_and_the_diff(local_desk):
    desk = local_desk
    desk.inventory(job("true", workers=1))
    desk.write("train.py", "rate = 1\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        desk.run(*git, *words)
    desk.write("train.py", "rate = 2\n")
    run = finished(desk, "--", "echo", "two words; $HOME")
    here = desk.project / "pulled" / run

    assert "git.diff" in desk.orch("pull", "-n").stdout and not here.exists()
    assert desk.json("pull")["origin"] == ["command.txt", "commit.txt", "git.diff"]
    words = shlex.split((here / "command.txt").read_text(), comments=True)
    assert words[1:] == ["deploy", "--follow", "--json", "--", "echo", "two words; $HOME"]
    assert (here / "commit.txt").read_text() == desk.run("git", "rev-parse", "HEAD").stdout
    desk.run("git", "checkout", "train.py")
    desk.run("git", "apply", here / "git.diff")
    assert (desk.project / "train.py").read_text() == "rate = 2\n"
    assert "is up to date" in desk.orch("pull").stdout


def test_brings_the_command_line_of_a_run_in_format_1(desk):
    restore(desk)
    pulled = desk.json("pull", "--run", "plain")
    assert " deploy" in (desk.project / pulled["folder"] / "command.txt").read_text()
    (item,) = desk.json("clean", "--run", pulled["run"], "-n")["deleted"]
    assert item["pulled"] == "all"
