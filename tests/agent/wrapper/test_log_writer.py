"""Logs on a disk that is nearly full, with the disk's size imitated."""

import io
import random
import re
from contextlib import ExitStack

import pytest

from orchestrator.agent.rpc import logs as logs_rpc
from orchestrator.agent.session import Session
from orchestrator.agent.state.log_file import LogFile, LogText
from orchestrator.agent.system import disk
from orchestrator.agent.wrapper.log_writer import Log

GAP = rb"\[(\d+) bytes of output dropped: the disk was nearly full\]\n"


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self.size = 2_000_000
        self.reserve = 1_500_000

    def space(self, _=None):
        used = sum(path.stat().st_size for path in self.folder.rglob("output.log*"))
        return disk.Space(self.size - used, self.reserve)


@pytest.fixture
def small(tmp_path, monkeypatch):
    small = Disk(tmp_path)
    monkeypatch.setattr(disk, "space", small.space)
    return small


def numbers(count, first=0):
    return b"".join(b"%d\n" % n for n in range(first, first + count))


def write(path, data, piece=50_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as opened:
        log = Log(str(path), opened)
        for start in range(0, len(data), piece):
            log.write(data[start : start + piece])
        log.finish()
        return log.is_cut


def text(path):
    return io.BufferedReader(LogText(LogFile(str(path)))).read()


def check(shown, written):
    """Every byte that is shown is in its place, and each gap is as long as it says."""
    parts, offsets = re.split(GAP, shown), {0}
    for kept, dropped in zip(parts[::2], [*parts[1::2], 0], strict=True):
        # The newline before a gap's line may be ours.
        readings = {kept, kept.removesuffix(b"\n")} if dropped else {kept}
        ends = {at + len(one) for at in offsets for one in readings if written.startswith(one, at)}
        offsets = {end + int(dropped) for end in ends}
    assert len(written) in offsets
    return parts[::2]


def test_restarts_of_a_flood_keep_its_start_and_latest_part_in_whole_lines(small):
    path, written = small.folder / "output.log", b""
    for attempt in range(8):
        output = numbers(150_000, attempt * 150_000)
        written += output
        assert write(path, output)
        start, latest = check(text(path), written)
        assert len(start) > 400_000 and len(latest) > 4000
        assert written.startswith(start) and written.endswith(b"\n" + latest)
        assert small.space().free > 0.9 * small.reserve


def test_many_floods_leave_most_of_the_reserve_and_a_quiet_log_whole(small):
    flood = numbers(100_000)
    for trial in range(40):
        write(small.folder / f"t{trial}/output.log", flood, 200_000)
        assert text(small.folder / f"t{trial}/output.log").endswith(b"99998\n99999\n")
    assert small.space().free > small.reserve / 2
    assert not write(small.folder / "output.log", numbers(10_000), 3000)
    assert text(small.folder / "output.log") == numbers(10_000)


def test_output_without_newlines_is_bounded_too(small):
    small.size = small.reserve // 2
    assert write(small.folder / "output.log", b"." * 200_000, 500)
    assert len(text(small.folder / "output.log")) < 16_000


def test_a_full_disk_is_waited_out_in_memory(small):
    path, small.size = small.folder / "output.log", 0
    with ExitStack() as opened:
        log = Log(str(path), opened)
        log.write(numbers(50_000))
        assert log.is_behind
        small.size = 10**9
        log.write()
    assert path.read_bytes() == numbers(50_000)


@pytest.mark.parametrize("seed", range(5))
def test_a_follower_sees_each_byte_or_its_gap_while_space_comes_and_goes(small, seed):
    rng, session = random.Random(seed), Session(str(small.folder), "gpu1")
    path = small.folder / "runs/run/hosts/gpu1/processes/w-0/output.log"
    path.parent.mkdir(parents=True)
    written, shown = numbers(400_000), b""
    reader = logs_rpc.Reader(session, logs_rpc.Query("run", "w-0", follow=True))
    with ExitStack() as opened:
        log, offset = Log(str(path), opened), 0
        while offset < len(written):
            count = rng.choice([1, 100, 5000, 200_000])
            log.write(written[offset : offset + count])
            offset += count
            small.size = rng.choice([1_000_000, 1_000_000, 10**7])
            if rng.random() < 0.3 or offset >= len(written):
                reader.rescan()
                shown += b"".join(piece.data for piece in reader.read(False))
    assert len(check(shown, written)) > 1
    whole = text(path)
    check(whole, written)

    def read(**options):
        batch = logs_rpc.read(session, logs_rpc.Query("run", "w-0", **options))
        return b"".join(piece.data for piece in batch.pieces)

    lines = whole.splitlines(keepends=True)
    assert read() == whole
    for count in 3, len(lines) - 5:
        assert read(lines=count) == b"".join(lines[-count:])
    assert read(grep="^(0|399999)$", lines=2) == b"0\n399999\n"
