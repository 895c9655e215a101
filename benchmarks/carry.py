"""A kept logdir that follows a deploy to another host, beside rsync between the same two."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import PATIENCE, Clock, Row, lab
from tests.support.lab import Lab

_CASES = {
    "500 MB in two files": "for n in 1 2; do head -c 250M /dev/urandom > $n; done",
    "10,000 files of 4 kB": "head -c 40000k /dev/urandom | split -b 4k -a 4",
}
_ROUNDS = 3


def measure() -> Iterator[Row]:
    for what, make in _CASES.items():
        with lab(2, files=2, rtt_ms=0) as desk:
            clock = _time_both(desk, make)
        ours = clock["with files"] - clock["without"]
        measured = f"{ours:.2f} s; rsync -a over SSH {clock['rsync']:.2f} s"
        yield Row(f"carry, {what}: speed", measured, clock["rsync"] / ours, "x")


def _time_both(desk: Lab, make: str) -> Clock:
    """Our time is what the files add to a deploy and its wait, with the second host's start."""
    target, source = desk.hosts.values()
    ssh = _let_log_in(desk)
    source.run(f"mkdir kept && cd kept && {make}", timeout=PATIENCE)
    expected = _sizes(source.home / "kept")
    clock = Clock()

    def deploy(logdir: str) -> None:
        desk.orch("deploy", "--hosts", target.name, "--logdir", logdir, timeout=PATIENCE)
        desk.orch("wait", timeout=PATIENCE)

    def check_and_remove() -> None:
        assert _sizes(target.home / "kept") == expected
        shutil.rmtree(target.home / "kept")
        target.run("sync")

    desk.inventory({"command": "true", "tensorboard": False, "roles": {"worker": {"count": 1}}})
    deploy("~/empty")
    for _ in range(_ROUNDS):
        clock.time("without", lambda: deploy("~/empty"))
        clock.time("with files", lambda: deploy("~/kept"))
        check_and_remove()
        rsync = f"rsync -a -e '{ssh}' {source.address}:kept ."
        clock.time("rsync", lambda rsync=rsync: target.run(rsync, timeout=PATIENCE))
        check_and_remove()
    return clock


def _let_log_in(desk: Lab) -> str:
    """Only rsync needs a key from one host to the other. Return its SSH command."""
    target, source = desk.hosts.values()
    target.run("ssh-keygen -q -t ed25519 -N '' -f rsync-key")
    source.authorize((target.home / "rsync-key.pub").read_text())
    return "ssh -i rsync-key -o StrictHostKeyChecking=accept-new"


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir()}
