"""Two ends of a transfer, on a socket pair and real folders."""

import contextlib
import ctypes
import os
import random
import shutil
import socket
import threading
import time
import tracemalloc
from types import SimpleNamespace
from unittest import mock

import pytest

from orchestrator.agent.system import disk
from orchestrator.agent.transfer import ledger, receive, send
from orchestrator.agent.transfer.channel import Channel
from orchestrator.agent.transfer.ledger import Entry, Kind, Tree
from orchestrator.agent.transfer.receive import NoRoom, receive_tree
from orchestrator.agent.transfer.send import Greeting, send_tree
from tests.support.jobs import tree as contents

HOUR = 3600


class Side:
    def __init__(self, folder, host, **options):
        self.root = folder / host / "tree"
        self.tree = Tree(str(self.root), str(folder / host / "records"), host, **options)

    def write(self, name, data, age=0):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        at = time.time_ns() - age * 10**9
        os.utime(path, ns=(at, at))
        return path

    def take(self, other, writers="", on_progress=lambda done, total: None, sender=None):
        near, far = socket.socketpair()

        def serve():
            with far, contextlib.suppress(OSError):
                (sender or send_tree)(Channel(far), other.tree)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            return receive_tree(Channel(near), self.tree, writers or other.tree.host, on_progress)
        finally:
            near.shutdown(socket.SHUT_RDWR)
            near.close()
            thread.join()

    @property
    def files(self):
        return contents(self.root)


@pytest.fixture
def sides(tmp_path):
    return [Side(tmp_path, host) for host in "abc"]


@pytest.fixture
def plain_user():
    """Drop this thread's capabilities, so that the modes of files bind root too."""
    libc = ctypes.CDLL(None)
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    before = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, before) == 0
    assert libc.capset(header, (ctypes.c_uint32 * 6)(0, *before[1:])) == 0
    yield
    assert libc.capset(header, before) == 0


def test_files_links_and_folders_arrive_as_they_are_and_only_once(sides):
    a, b, _ = sides
    a.write("ckpt/odd \n\udcff name", b"weights").chmod(0o750)
    a.write("empty", b"")
    (a.root / "bare").mkdir()
    (a.root / "latest").symlink_to(a.root / "ckpt")
    os.mkfifo(a.root / "pipe")
    os.utime(a.root / "ckpt", (1000, 1000))
    assert b.take(a).files == 2
    assert b.files == {"ckpt/odd \n\udcff name": b"weights", "empty": b"", "latest": "ckpt"}
    assert sorted(os.listdir(b.root)) == ["bare", "ckpt", "empty", "latest"]
    assert (b.root / "ckpt/odd \n\udcff name").stat().st_mode & 0o777 == 0o750
    assert (b.root / "ckpt").stat().st_mtime == 1000
    assert b.take(a).files == a.take(b).files == 0


def test_a_later_write_wins_whatever_its_time_says(sides):
    a, b, c = sides
    a.write("last.pt", b"1", age=-HOUR)
    b.take(a)
    b.write("last.pt", b"2", age=HOUR)
    b.take(a)
    c.take(a)
    c.take(b)
    c.take(a)
    a.take(c)
    assert a.files == b.files == c.files == {"last.pt": b"2"}


def test_each_rank_keeps_its_own_file_of_a_common_name(sides):
    a, b, c = sides
    a.write("state", b"rank 0", age=5)
    b.write("state", b"rank 1")
    c.write("state", b"from an old run", age=HOUR)
    a.take(b, "ab")
    b.take(a, "ab")
    c.take(a, "ab")
    c.take(b, "ab")
    assert [side.files["state"] for side in sides] == [b"rank 0", b"rank 1", b"rank 0"]


def test_what_the_job_deleted_goes_everywhere_and_does_not_come_back(sides):
    a, b, _ = sides
    a.write("checkpoint-1/weights", b"w")
    b.write("checkpoint-1/rng", b"r")
    a.take(b, "ab")
    b.take(a, "ab")
    shutil.rmtree(a.root / "checkpoint-1")
    a.write("checkpoint-1", b"now a file")
    a.take(b, "ab")
    b.take(a, "ab")
    assert a.files == b.files == {"checkpoint-1": b"now a file"}


def test_freeing_space_on_one_host_deletes_nothing_on_another(tmp_path):
    a, b = (Side(tmp_path, host, may_be_cleared=True) for host in "ab")
    a.write("one", b"1")
    a.write("two", b"2")
    b.take(a)
    (b.root / "one").unlink()
    b.take(a)
    assert b.files == a.files
    shutil.rmtree(b.root)
    a.take(b)
    assert a.files == {"one": b"1", "two": b"2"}


def test_in_a_kept_tree_only_what_a_process_deleted_is_deleted_elsewhere(tmp_path):
    a, b = (Side(tmp_path, host, may_be_cleared=True) for host in "ab")
    for name in ("rotated", "by-hand", "last"):
        a.write(name, b"old")
    b.take(a)
    for name in ("rotated", "by-hand"):
        (b.root / name).unlink()
    a.take(b)  # The process that deleted the first may still run.
    assert sorted(a.files) == ["by-hand", "last", "rotated"]
    ledger.note_deletions(b.tree.records, {"rotated"})
    a.take(b)
    b.take(a, "ab")
    assert a.files == b.files == {"by-hand": b"old", "last": b"old"}


def test_a_file_that_is_written_anew_after_a_deletion_by_hand_wins(tmp_path):
    a, b = (Side(tmp_path, host, may_be_cleared=True) for host in "ab")
    a.write("other", b"")
    a.write("last.pt", b"old")
    b.take(a)
    (b.root / "last.pt").unlink()
    a.take(b)
    b.write("last.pt", b"new", age=HOUR)
    b.take(a, "ab")
    a.take(b, "ab")
    assert a.files == b.files == {"other": b"", "last.pt": b"new"}


def test_emptying_a_tree_but_for_its_hidden_files_deletes_nothing_elsewhere(tmp_path):
    a, b = (Side(tmp_path, host, may_be_cleared=True) for host in "ab")
    a.write(".lock", b"")
    a.write("last.pt", b"weights")
    b.take(a)
    (a.root / "last.pt").unlink()
    b.take(a)
    assert b.files == {".lock": b"", "last.pt": b"weights"}


def test_a_copy_from_before_its_writer_started_afresh_is_replaced(tmp_path):
    a, b = (Side(tmp_path, host, may_be_cleared=True) for host in "ab")
    a.write("last.pt", b"old training", age=HOUR)
    b.take(a)
    shutil.rmtree(a.root)
    b.take(a)
    a.write("last.pt", b"new training")
    a.take(b, "ab")
    b.take(a, "ab")
    assert a.files == b.files == {"last.pt": b"new training"}


def test_what_lies_in_an_unreadable_folder_is_not_deleted_elsewhere(sides, plain_user):
    a, b, c = sides
    a.write("ckpt/weights", b"w")
    b.take(a)
    (a.root / "ckpt").chmod(0)
    b.take(a)
    missed = c.take(a).missed
    (a.root / "ckpt").chmod(0o700)
    assert b.files == {"ckpt/weights": b"w"}
    assert missed == ["ckpt/weights", "ckpt"]


def test_a_folder_that_was_never_readable_is_missed_and_does_not_arrive_empty(sides, plain_user):
    a, b, _ = sides
    a.write("ckpt/weights", b"w").parent.chmod(0)
    assert b.take(a).missed == ["ckpt"]
    assert os.listdir(b.root) == []
    (a.root / "ckpt").chmod(0o700)
    assert b.take(a).missed == []
    assert b.files == a.files


def test_an_unreadable_tree_does_not_pass_for_an_empty_one(sides, plain_user):
    a, b, _ = sides
    a.write("weights", b"w").parent.chmod(0)
    with pytest.raises(ConnectionError):
        b.take(a)
    a.root.chmod(0o700)


def test_a_read_only_tree_is_brought_up_to_date_and_stays_read_only(sides, plain_user):
    a, b, _ = sides
    a.write("new", b"2")
    b.write("old", b"1").parent.chmod(0o555)
    b.take(a)
    assert b.files == {"old": b"1", "new": b"2"}
    assert b.root.stat().st_mode & 0o777 == 0o555
    b.root.chmod(0o700)


def test_a_read_only_folder_is_brought_up_to_date_and_stays_read_only(sides, plain_user):
    a, b, _ = sides
    a.write("ckpt/1", b"1")
    (a.root / "ckpt").chmod(0o555)
    b.take(a)
    (b.root / "ckpt/1").unlink()
    b.write("ckpt/next/2", b"2")
    a.take(b)
    assert a.files == {"ckpt/next/2": b"2"}
    assert (a.root / "ckpt").stat().st_mode & 0o777 == 0o555
    (a.root / "ckpt").chmod(0o700)


def test_a_read_only_file_that_was_not_put_in_place_can_be_tried_again(sides, plain_user):
    a, b, _ = sides
    a.write("best", b"w").chmod(0o444)
    rename = os.replace

    def cut(source, target):
        if target.endswith("/best"):
            raise InterruptedError
        rename(source, target)

    with mock.patch("os.replace", cut), pytest.raises(InterruptedError):
        b.take(a)
    b.take(a)
    assert b.files == {"best": b"w"}
    assert (b.root / "best").stat().st_mode & 0o777 == 0o444


def test_a_cut_transfer_shows_nothing_goes_on_and_is_checked_in_little_memory(sides):
    a, b, _ = sides
    data = random.Random(0).randbytes(20 << 20)
    a.write("a-small", b"s")
    a.write("big/weights", data)

    def cut(done, total):
        if done > total / 2:
            raise ConnectionError

    def cut_short():
        with pytest.raises(ConnectionError):
            b.take(a, on_progress=cut)
        assert b.files == {}

    cut_short()
    partial = max(b.root.parent.glob("records/partial-b/*"), key=os.path.getsize)
    with partial.open("r+b") as file:
        file.write(b"damage")
    assert b.take(a).missed == ["big/weights"]
    assert "big/weights" not in b.files
    (b.root / "a-small").unlink(missing_ok=True)
    cut_short()
    steps = []
    tracemalloc.start()
    b.take(a, on_progress=lambda done, total: steps.append(done))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert steps[0] > len(data) / 2 and peak < 8 << 20
    assert b.files == a.files
    assert not list(b.root.parent.glob("records/partial-b"))


def test_a_file_that_changes_as_it_is_read_is_not_put_in_place(sides):
    a, b, _ = sides
    path = a.write("weights", bytes(8 << 20))
    assert b.take(a, on_progress=lambda *_: path.write_bytes(b"new")).missed == ["weights"]
    assert b.files == {}
    b.take(a)
    assert b.files == {"weights": b"new"}


def test_times_are_moved_to_the_receivers_clock(sides, monkeypatch):
    a, b, _ = sides
    a.write("weights", b"w", age=60 - 3 * HOUR)
    ahead = SimpleNamespace(time_ns=lambda: time.time_ns() + 3 * HOUR * 10**9)
    monkeypatch.setattr(send, "time", ahead)
    b.take(a)
    assert 55 < time.time() - (b.root / "weights").stat().st_mtime < 120
    assert b.take(a).files == 0


def test_a_shared_folder_is_not_even_listed(sides, tmp_path):
    a, b, _ = sides
    a.write("weights", b"w")
    b.root.parent.mkdir()
    b.root.symlink_to(a.root)
    assert b.take(a).files == 0
    assert os.listdir(a.root) == ["weights"] and not list(tmp_path.glob("*/records"))


def test_what_does_not_fit_is_refused_before_it_is_sent(sides, monkeypatch):
    a, b, _ = sides
    a.write("weights", bytes(1000))
    monkeypatch.setattr(receive.disk, "space", lambda _: disk.Space(free=1500, reserve=1000))
    with pytest.raises(NoRoom) as refusal:
        b.take(a)
    assert (refusal.value.needed, refusal.value.allowed, b.files) == (1000, 750, {})


@pytest.mark.parametrize("path", ["../outside/made", "{outside}/made", "link/made"])
def test_a_path_from_a_peer_stays_in_its_folder(sides, path):
    a, b, _ = sides
    outside = b.root.parent / "outside"
    outside.mkdir(parents=True)

    def offer(channel, _):
        channel.receive(str)
        channel.send(Greeting(False, time.time_ns()))
        made = Entry(path.format(outside=outside), Kind.FOLDER)
        channel.send_all([Entry("link", Kind.LINK, link=str(outside)), made])
        channel.receive(list)

    with contextlib.suppress(PermissionError):
        assert b.take(a, sender=offer).missed == [path]
    assert os.listdir(outside) == []
