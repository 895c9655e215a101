import re

from orchestrator.cli.commands.hosts import gpu_rows
from orchestrator.ops.hosts import Gpu, HostState
from tests.support.jobs import job
from tests.support.verbs import Screen


def test_shows_every_card_with_who_is_on_it(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.gpus.install(4)
    gpu1.gpus.busy(0, pid=gpu1.start("sleep 600"))
    desk.inventory(job(workers=1), hosts={"gpu1": {"gpus": [0, 1, 2]}})
    run = desk.json("deploy", "--hosts", "gpu1")["run"]
    gpu2.gpus.answer("Failed to initialize NVML: \x1b[2Jmismatch", exit_code=18)
    desk.add_ssh_host("gpu3").sshd.stop()
    desk.inventory(hosts={"gpu1": {"gpus": [0, 1, 2]}})

    first, second, third = desk.json("hosts", check=1)["hosts"]
    cards = [(card["free"], card["allowed"], card["processes"]) for card in first["gpus"]]
    assert cards[:2] == [(False, True, {}), (False, True, {run: ["w-0"]})]
    assert cards[2:] == [(True, True, {}), (True, False, {})]
    assert 0 < first["memory_used"] < first["memory_total"] and first["runs"] == {run: ["w-0"]}
    assert "NVML" in second["gpu_error"] and not third["reachable"]

    with Screen(desk) as screen:
        screen.orch("hosts")
        text = screen.expect("exit=1")
    assert re.search(r"gpu1 .* 1 of 3 +job\n", text)
    assert re.search(r"gpu1:0 +A100 +━━━━╺━━━ 39/80G +97% +sleep \(pid \d+", text)
    assert re.search(r"gpu1:1 .* you: job w-0\n", text)
    assert "NVML: mismatch" in text and "unreachable: gpu3" in text


def test_a_big_cluster_folds_the_cards_that_look_alike():
    def card(index, holder):
        return Gpu(index, "", "NVIDIA H100", 0, 81920, 0, True, not holder, holder, {})

    def host(n):
        return HostState(
            f"n{n}", True, gpus=[card(i, "bob" if n == i == 2 else "") for i in range(8)]
        )

    rows = gpu_rows([host(n) for n in range(1, 17)])
    assert [row[0] for row in rows] == ["n[1,3-16]:0-7", "n2:0-1,3-7", "n2:2"]
