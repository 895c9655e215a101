import errno
import os
import time

import pytest

from orchestrator.agent.system import file_lock
from orchestrator.agent.system.file_lock import FileLock, is_held
from tests.support.wait import until


def without_flock(patch, number=errno.ENOSYS):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    patch.setattr("fcntl.flock", refuse)


@pytest.fixture(params=[0, errno.ENOSYS, errno.ENOLCK], ids=["flock", "ENOSYS", "ENOLCK"])
def path(request, tmp_path, monkeypatch):
    if request.param:
        without_flock(monkeypatch, request.param)
    return str(tmp_path / "lock")


def in_fork(work):
    """Return the pid of a child that does the work and exits with no tidying up."""
    pid = os.fork()
    if not pid:
        try:
            work()
        finally:
            os._exit(0)
    return pid


def test_readers_share_and_a_writer_is_alone(path):
    first, second, writer = FileLock(path, True), FileLock(path, True), FileLock(path)
    assert not is_held(path)
    assert first.try_take() and second.try_take() and not writer.try_take()
    assert is_held(path) and not is_held(path, by_anyone=False)
    first.release()
    assert not writer.try_take()
    second.release()
    assert writer.try_take() and is_held(path, by_anyone=False)
    assert not first.try_take() and not FileLock(path).try_take()
    writer.release()
    assert not is_held(path)


def test_a_lock_ends_with_its_process(path):
    os.waitpid(in_fork(FileLock(path).take), 0)
    assert os.path.exists(path) and not is_held(path)
    with FileLock(path) as lock:
        assert lock.try_take()


@pytest.mark.parametrize("listing", [file_lock.store.listing, lambda _: []], ids=["seen", "unseen"])
def test_no_update_is_lost_even_if_the_holders_cannot_be_seen(path, tmp_path, monkeypatch, listing):
    monkeypatch.setattr(file_lock.store, "listing", listing)
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count():
        for _ in range(15):
            with FileLock(path) as lock:
                lock.take()
                seen = int(counter.read_text())
                time.sleep(0.001)
                counter.write_text(str(seen + 1))

    for pid in [in_fork(count) for _ in range(4)]:
        os.waitpid(pid, 0)
    assert counter.read_text() == "60"


def test_a_holder_elsewhere_counts_until_it_stops_touching_its_file(tmp_path, monkeypatch):
    without_flock(monkeypatch)
    path = str(tmp_path / "lock")
    with monkeypatch.context() as patch:
        patch.setattr(file_lock, "_machine", lambda: "elsewhere")
        os.waitpid(in_fork(FileLock(path).take), 0)
    with FileLock(path) as lock:
        assert not lock.try_take()
        (holder,) = tmp_path.glob(".lock.holders/exclusive/*")
        os.utime(holder, (0, time.time() - file_lock.LEASE_SECONDS - 5))
        monkeypatch.setattr(file_lock, "LEASE_SECONDS", 0.5)
        assert lock.try_take()
        (own,) = tmp_path.glob(".lock.holders/exclusive/*")
        os.utime(own, (0, 0))
        until(lambda: own.stat().st_mtime > 0)


def test_a_machine_with_flock_respects_one_without(tmp_path, monkeypatch):
    path = str(tmp_path / "lock")
    with FileLock(path) as without, FileLock(path) as with_flock:
        with monkeypatch.context() as patch:
            without_flock(patch)
            assert without.try_take()
        assert is_held(path) and not with_flock.try_take()
        without.release()
        assert with_flock.try_take()
        without_flock(monkeypatch)
        assert not without.try_take()
