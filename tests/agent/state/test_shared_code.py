"""Ended runs share the disk for a project's unchanged files, and none can change another's."""

import random

import pytest

from tests.support.jobs import await_end, folder_of, job
from tests.support.wait import until

WEIGHTS = random.Random(0).randbytes(3_000_000)
CHANGED = WEIGHTS + b"more\n"


def ended_runs(desk, *commands):
    """Return the folder of each run's copy."""
    (desk.project / "weights").write_bytes(WEIGHTS)
    desk.write("train.py", "rate = 1\n")
    desk.inventory(job("true"))
    runs = [desk.json("deploy", "--follow", "--", "sh", "-c", command) for command in commands]
    await_end(desk)
    return [folder_of(desk.hosts["gpu1"], run) / "code" for run in runs]


def inode(path):
    return path.stat().st_ino


def test_only_large_unchanged_files_are_shared_and_a_resume_writes_to_its_own(local_desk):
    desk = local_desk
    writes_when_resumed = "[ {index} = 1 ] || ([ ! -e ran ] || echo more >>weights; touch ran)"
    # The time and size stay as they were, so only the contents tell.
    hidden = "[ {index} = 1 ] || (touch -r weights t; printf x 1<>weights; touch -r t weights)"
    first, second, changed = ended_runs(desk, "true", writes_when_resumed, hidden)
    assert inode(first / "weights") == inode(second / "weights") != inode(changed / "weights")
    assert not (first / "weights").stat().st_mode & 0o222
    assert inode(first / "train.py") != inode(second / "train.py")
    assert (changed / "weights").read_bytes() == b"x" + WEIGHTS[1:]
    pulled = desk.json("pull", "--run", first.parent.name)
    assert pulled["hosts"]["gpu1"]["files"] == ["logs/w-0.log"]

    desk.orch("resume", second.parent.name, "--follow")
    await_end(desk)
    assert (second / "weights").read_bytes() == CHANGED
    assert (first / "weights").read_bytes() == WEIGHTS


@pytest.mark.slow
def test_a_start_by_hand_and_another_run_get_files_of_their_own(local_desk):
    desk = local_desk
    go = desk.folder / "go"
    first, by_hand, borrowed = ended_runs(
        desk, "true", f"[ ! -e {go} ] || echo more >>weights", ":"
    )
    go.touch()
    desk.run(by_hand.parent / "hosts/gpu1/cmd.sh", check=None)
    until(lambda: (by_hand / "weights").read_bytes() == CHANGED)
    desk.inventory(job("echo more >>weights", workers=1, workdir=str(borrowed)))
    desk.orch("deploy", "--follow")
    assert (borrowed / "weights").read_bytes() == CHANGED
    assert (first / "weights").read_bytes() == WEIGHTS


@pytest.mark.slow
def test_a_shared_file_that_a_person_has_written_to_is_not_run(local_desk):
    desk = local_desk
    first, second = ended_runs(desk, "true", "true")
    (first / "weights").chmod(0o644)
    (first / "weights").write_bytes(b"spoilt")
    assert "was written to" in desk.orch("resume", second.parent.name, check=1).stderr
    (second / "weights").unlink()
    (second / "weights").write_bytes(WEIGHTS)
    desk.orch("resume", second.parent.name, "--follow")
    assert (ended_runs(desk, "true")[0] / "weights").read_bytes() == WEIGHTS
