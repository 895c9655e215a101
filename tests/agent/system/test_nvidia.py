"""tests/support/machines.py says where the simulated cards' values come from."""

import os

import pytest

from orchestrator.agent.system import card_use, nvidia
from orchestrator.agent.system.visible_cards import Confinement
from tests.support.gpus import Gpus
from tests.support.machines import A100, MACHINES, MPS_SERVER, NA, NO_PID, REMOTE_DESKTOP, card

IDLE = "0, GPU-a, 4, 81436, 81920, 0, Disabled, Default, Disabled, NVIDIA A100-SXM4-80GB\n"
HIDDEN = "a process that we cannot see"
SOMEBODY = f"pid {NO_PID}"
MIG = "split by MIG, so its use is unknown"
SCREEN = "a card for the screen, used only if named"
VERDICTS = {
    "DGX Spark": [""],
    "DGX Spark at work": [SOMEBODY],
    "Jetson Orin": [""],
    "idle MPS server": [""],
    "MPS server at work": [f"{SOMEBODY}, 167 MiB"],
    "V100 in a container": [""],
    "two RTX 5090 with hidden jobs": [f"{HIDDEN}, 29324 MiB", f"{HIDDEN}, 30357 MiB"],
    "RTX 4090 with a desktop": [""],
    "two GTX 1080 with a desktop": ["", ""],
    "DGX Station with MIG": [MIG, MIG, MIG, SCREEN, MIG],
    "DGX Station": ["", "", "", SCREEN, ""],
    "compute modes": ["in compute mode Prohibited", ""],
}


@pytest.fixture
def smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Gpus(tmp_path)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_cards_of_many_kinds_of_machine(smi, machine):
    smi.install_cards(MACHINES[machine])
    cards = nvidia.measure().cards
    assert [each.busy or each.withheld for each in cards] == VERDICTS[machine]
    assert all(each.total_mb > 0 for each in cards)


@pytest.mark.parametrize(
    ("composed", "busy", "stays_busy"),
    [
        (card("RTX 3090", 310, 24576, load=2), "", False),
        (card("RTX 3090", 1900, 24576, load=12, display="Enabled"), "", False),
        (card("RTX 3090", 1900, 24576, load=99, display="Enabled"), HIDDEN, False),
        (card("RTX 3090", 1900, 24576), HIDDEN, False),
        (card("RTX 3090", 900, 24576, users=[("/opt/chrome --type=gpu --a=b,c", 90)]), "", False),
        (card("T4", 105, 15360, users=[("python", 50)]), SOMEBODY, False),
        (card("T4", 300, 15360, users=[(REMOTE_DESKTOP, 164), ("python", NA)]), SOMEBODY, False),
        (card("K80", 1226, 11441, users=[(MPS_SERVER, 1220)]), HIDDEN, False),
        (card("T4", 66, 15360, mode="Exclusive_Process", users=[(MPS_SERVER, 62)]), "", False),
        (
            card("T4", 170, 15360, mode="Exclusive_Process", users=[(REMOTE_DESKTOP, 164)]),
            SOMEBODY,
            False,
        ),
        (card("NVIDIA GB10", NA, NA, users=[(REMOTE_DESKTOP, 176)]), "", False),
        (card("NVIDIA GB10", NA, NA, load=96), HIDDEN, False),
        (card("GeForce GTX 780", 9, 3020, load="[Not Supported]"), "", False),
        (card("RTX 5090", 2, 32607, load=NA), "use unknown", True),
        (card("A100", *["[Insufficient Permissions]"] * 2), "use unknown", True),
    ],
)
def test_a_card_is_free_only_if_nobody_computes_on_it(smi, composed, busy, stays_busy):
    smi.install_cards([composed])
    (found,) = nvidia.measure().cards
    assert found.busy.startswith(busy) and bool(found.busy) == bool(busy)
    assert found.stays_busy is stays_busy


def test_a_small_card_is_for_the_screen_only_beside_a_far_larger_one(smi):
    small = card("NVIDIA T400 4GB", 5, 4096)
    smi.install_cards([small, A100])
    assert [each.withheld for each in nvidia.measure().cards] == [SCREEN, ""]
    smi.install_cards([small, small])
    assert [each.withheld for each in nvidia.measure().cards] == ["", ""]


def test_warnings_and_rows_without_values_are_passed_over():
    jetson = f"1, {', '.join([NA] * 8)}, Orin (nvgpu)\n"
    text = f"{IDLE}{jetson}WARNING: infoROM is corrupted at gpu 0000:3B:00.0\n"
    first, second = card_use.parse(text, ", ".join([NA] * 4))
    assert (first.index, first.uuid, first.used_mb, first.total_mb) == (0, "GPU-a", 4, 81920)
    assert not second.busy and second.uuid != NA


@pytest.mark.parametrize(
    ("value", "visible"),
    [
        ("1", [1]),
        ("2, 0", [0, 2]),
        ("", []),
        ("-1", []),
        ("0,7,1", [0]),
        ("GPU-b", [1]),
        ("GPU-", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(value, visible):
    rows = (IDLE.replace("0, GPU-a", f"{n}, GPU-{letter}0") for n, letter in enumerate("abc"))
    cards = card_use.parse("".join(rows), "")
    assert [c.index for c in Confinement(value, True).apply(cards) if not c.forbidden] == visible
    assert [c.index for c in Confinement(value, False).apply(cards) if not c.withheld] == visible


@pytest.mark.parametrize(
    ("before", "words", "code"),
    [
        ("", "Failed to initialize NVML: Driver/library version mismatch", 18),
        ("", "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9),
        ("", "No devices were found", 6),
        ("", "Failed to initialize NVML: GPU access blocked by the operating system", 0),
        (IDLE, "Unable to determine the device handle for GPU1: 0000:0B:00.0: Unknown Error", 0),
    ],
)
def test_a_broken_driver_gives_its_own_words_and_no_cards(smi, before, words, code):
    smi.answer(f"{before}{words}\n", code)
    reading = nvidia.measure()
    assert reading.cards == [] and words in reading.error


def test_a_driver_that_hangs_is_given_up_on(smi):
    smi.hang()
    assert nvidia.measure(0.3)[:2] == ([], "nvidia-smi failed: nvidia-smi gave no answer in 0.3 s")


@pytest.mark.parametrize(("devices", "is_error"), [(["null", "nvidia0"], True), (["null"], False)])
def test_cards_without_nvidia_smi_do_not_pass_for_none(monkeypatch, devices, is_error):
    monkeypatch.setattr(nvidia.programs, "which", lambda *_: None)
    monkeypatch.setattr(nvidia.os, "listdir", lambda _: devices)
    assert bool(nvidia.measure().error) is is_error
