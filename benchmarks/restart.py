"""From the death of a rank to the start of its group's last new process, on two hosts."""

from collections.abc import Iterator
from statistics import median

from benchmarks.common import Row, await_calm, lab
from tests.support.lab import Lab
from tests.support.pythons import VENV_ALL

# The hosts share one clock. The last rank dies once, and in the second attempt all end at once.
RANK = """
echo "start $EPOCHREALTIME" >> ~/trace
[[ -e ~/again-$LOCAL_RANK ]] && exit 0
touch ~/again-$LOCAL_RANK
[[ $RANK = 3 ]] || exec sleep 600
sleep 2
echo "death $EPOCHREALTIME" >> ~/trace
kill -9 $$
"""
ROUNDS = 5


def measure() -> Iterator[Row]:
    ours = []
    without_carry = []
    theirs = []
    with lab(2, rtt_ms=0) as desk:
        desk.write("rank.sh", RANK)
        for host in desk.hosts.values():
            host.use_venv(VENV_ALL)
            host.write("rank.sh", RANK)
        roles = {"worker": {"count": 4, "nodes": 2, "restarts": 1}}
        job = {
            "command": "bash rank.sh",
            "framework": "torch",
            "tensorboard": False,
            "roles": roles,
        }
        torchrun = (
            f"{VENV_ALL}/bin/torchrun --nnodes 1 --nproc-per-node 4 --max-restarts 1 "
            "--master-addr 127.0.0.1 --no-python bash rank.sh"
        )
        for _ in range(ROUNDS):
            await_calm()
            for carry, gaps in ((True, ours), (False, without_carry)):
                desk.inventory({**job, "carry": carry})
                desk.orch("deploy", "--follow")
                gaps.append(_take_gap(desk))
            desk.hosts["gpu1"].run(torchrun, timeout=120)
            theirs.append(_take_gap(desk))
    what = "From a rank's death to its group's new processes"
    yield Row(what, f"4 ranks on 2 hosts; at worst {max(ours):.2f} s", median(ours), " s")
    worst = f"at worst {max(without_carry):.2f} s"
    yield Row("The same, with `carry: false`", worst, median(without_carry), " s")
    measured = f"{median(ours):.2f} s; torchrun on one host {median(theirs):.2f} s"
    yield Row(what, measured, median(ours) / median(theirs), "x")


def _take_gap(desk: Lab) -> float:
    """Read the round's traces, and clear them for the next."""
    lines = []
    for host in desk.hosts.values():
        lines += host.run("touch trace; cat trace; rm -f trace again-*").stdout.splitlines()
    (death,) = [float(line.split()[-1]) for line in lines if line.startswith("death")]
    starts = [float(line.split()[-1]) for line in lines if line.startswith("start")]
    later = [start for start in starts if start > death]
    assert len(later) == 4, lines
    return max(later) - death
