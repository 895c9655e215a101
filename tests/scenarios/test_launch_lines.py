"""A launcher's line starts one world of its size, though the launcher is not even installed."""

import re

from tests.support.jobs import job

SHOW = """\
#!/bin/sh
echo "rank $RANK of $WORLD_SIZE, $LOCAL_SIZE on host $CROSS_RANK: $1 $NOTE [$CUDA_VISIBLE_DEVICES]"
"""


def test_the_ranks_are_spread_over_the_hosts_and_keep_off_busy_cards(desk, backend):
    if backend == "ssh":
        for host in desk.hosts.values():
            host.gpus.install(3)
            host.gpus.busy(0)
    desk.write("show", SHOW).chmod(0o755)
    desk.inventory(job("true"))
    line = ["NOTE=a $b", "deepspeed", "--num_nodes=2", "--num_gpus=2", "--no_python", "./show"]

    done = desk.orch("deploy", "--follow", "--", *line, timeout=200)

    assert "Read deepspeed as 4 ranks on 2 hosts" in done.stderr
    seen = sorted(re.findall(r"(rank \d.*) \[(.*)\]", done.stdout))
    assert [text for text, _ in seen] == [
        f"rank {rank} of 4, 2 on host {rank // 2}: --local_rank={rank % 2} a $b"
        for rank in range(4)
    ]
    if backend == "ssh":
        assert {cards for _, cards in seen} == {"1,2"}
