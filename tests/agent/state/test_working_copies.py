"""An experiment's copy of the project, through its starts, ends and crashes."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from orchestrator.agent.state.working_copies import Copy
from orchestrator.core.model.folders import Folders
from tests.support.jobs import tree

FILES = {name: name.encode() for name in ("a", "b", "c", "d", "pkg/e", "pkg/sub/f", "gone/g")}


@pytest.fixture
def run(tmp_path):
    folders = Folders(str(tmp_path), "run", "host")
    for name, content in FILES.items():
        path = Path(folders.code, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folders


def enter(run, trial, process="w-0", is_shared=False):
    folders = run.copy(trial, is_shared)
    copy = Copy(folders, f"{trial}/{process}", keeps_spare=True)
    copy.enter(lambda: None)
    return copy, Path(folders.code)


def work(code):
    """Returns the files that are the trial's own, and the whole of what it should find again."""
    before = (code / "a").stat()
    (code / "a").write_bytes(b"A")
    os.utime(code / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    (code / "b").rename(code / "pkg/moved")
    os.link(code / "c", code / "twin")
    shutil.rmtree(code / "gone")
    (code / "out").write_bytes(b"result")
    own = {"a": b"A", "pkg/moved": b"b", "c": b"c", "twin": b"c", "out": b"result"}
    return own, {**{name: FILES[name] for name in ("d", "pkg/e", "pkg/sub/f")}, **own}


def await_next_tick(folder):
    """An edit that hides its size and time shows only by the disk's clock."""
    probe = folder / "probe"
    probe.touch()
    first = probe.stat().st_ctime_ns
    while probe.stat().st_ctime_ns == first:
        probe.touch()


def test_an_ended_copy_keeps_its_changes_and_hands_on_the_rest(run, tmp_path):
    copy, code = enter(run, "t0")
    inode = (code / "d").stat().st_ino
    await_next_tick(tmp_path)
    own, whole = work(code)

    copy.leave()
    _, following = enter(run, "t1")

    assert tree(code) == own
    assert tree(following) == tree(run.code) == FILES
    assert (following / "d").stat().st_ino == inode
    for _ in range(3):
        enter(run, "t0")
        assert tree(code) == whole
        copy.leave()
        assert tree(code) == own
    assert len(os.listdir(run.copy("t0").spares)) == 1


class Crash(BaseException):
    pass


def test_a_crash_at_any_step_loses_nothing(run, tmp_path, monkeypatch):
    def crashes_at(number, step):
        calls = itertools.count()

        def guarded(real):
            def call(*args, **options):
                if next(calls) >= number:  # nor does any clearing up get done
                    raise Crash
                return real(*args, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir", "mkdir", "utime"):
                patch.setattr(os, name, guarded(getattr(os, name)))
            try:
                step()
            except Crash:
                return True
        return False

    for number in itertools.count():
        trial = f"t{number}"
        crashed = [crashes_at(number, lambda trial=trial: enter(run, trial))]
        copy, code = enter(run, trial)
        assert tree(code) == FILES
        await_next_tick(tmp_path)
        _, whole = work(code)
        crashed.append(crashes_at(number, copy.leave))
        crashed.append(crashes_at(number, lambda trial=trial: enter(run, trial)))
        enter(run, trial)
        assert tree(code) == whole
        if not any(crashed):
            break
    assert number > 10


def test_links_lead_within_the_copy_and_environments_are_not_copied(run, tmp_path):
    source = Path(run.code)
    (source / ".venv").mkdir()
    (source / ".venv/pyvenv.cfg").touch()
    (source / "pkg/node_modules").mkdir()
    (source / "pkg/absolute").symlink_to(source / "a")
    (source / "pkg/relative").symlink_to("../a")
    (source / "outside").symlink_to("../../../data")
    (source / "data").symlink_to(tmp_path / "data")

    _, code = enter(run, "t0")

    assert (code / "pkg/absolute").resolve() == (code / "pkg/relative").resolve() == code / "a"
    assert (code / "outside").resolve() == (code / "data").resolve() == tmp_path / "data"
    for name in (".venv", "pkg/node_modules"):
        assert (code / name).resolve() == source / name


def test_nothing_is_taken_from_a_folder_that_the_trial_moved_and_linked_to(run, tmp_path):
    copy, code = enter(run, "t0")
    (code / "pkg").rename(tmp_path / "kept")
    (code / "pkg").symlink_to(tmp_path / "kept")

    copy.leave()

    assert tree(tmp_path / "kept") == {"e": b"pkg/e", "sub/f": b"pkg/sub/f"}


def test_copies_are_trimmed_on_a_disk_without_flock(run, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    (lone, emptied), (shared, also_emptied) = enter(run, "t0"), enter(run, "t1", is_shared=True)

    lone.leave()
    shared.leave()

    assert (tree(emptied), tree(also_emptied)) == ({}, {})
