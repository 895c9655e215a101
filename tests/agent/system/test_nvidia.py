"""The shapes of output are those that public bug reports show."""

import os

import pytest

from orchestrator.agent.system import nvidia
from tests.support.gpus import Gpus

IDLE = "0, GPU-a, NVIDIA A100-SXM4-80GB, 4, 81920, 0, Disabled\n"


@pytest.fixture
def smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Gpus(tmp_path)


@pytest.mark.parametrize(
    ("row", "apps", "busy"),
    [
        ("NVIDIA A100-SXM4-80GB, 4, 81920, 0, Disabled", "", ""),
        ("NVIDIA GeForce RTX 3090, 310, 24576, 2, [N/A]", "", ""),
        ("Tesla T4, 9000, 15360, 98, [N/A]", "GPU-b, 71, 8996\n", "user 71, 9000 MiB"),
        (
            "Tesla T4, 105, 15360, 0, [N/A]",
            "GPU-b, 7, 50\nGPU-b, 8, [N/A]\n",
            "user 7, user 8, 105",
        ),
        ("Tesla T4, 9000, 15360, 0, [N/A]", "", "a process that we cannot see, 9000 MiB"),
        ("NVIDIA A100-SXM4-80GB, 87, 81920, [N/A], Enabled", "", "split by MIG"),
        (
            "NVIDIA A100-SXM4-80GB, [Insufficient Permissions], [Insufficient Permissions], "
            "[N/A], Enabled",
            "",
            "split by MIG",
        ),
        ("NVIDIA GB10, [N/A], [N/A], 0, [N/A]", "", "use unknown: nvidia-smi says [N/A]"),
        ("NVIDIA GeForce RTX 5090, 2, 32607, [N/A], [N/A]", "", "use unknown"),
    ],
)
def test_a_card_is_free_only_if_it_is_known_to_be_idle(row, apps, busy):
    text = f"{IDLE}1, GPU-b, {row}\nWARNING: infoROM is corrupted at gpu 0000:3B:00.0\n"
    first, second = nvidia.parse(text, apps, "user {}".format).cards
    assert (first.index, first.uuid, first.used_mb, first.total_mb) == (0, "GPU-a", 4, 81920)
    assert not first.busy
    assert second.busy.startswith(busy) and bool(second.busy) == bool(busy)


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


def test_a_driver_that_hangs_is_given_up_on(smi, monkeypatch):
    monkeypatch.setattr(nvidia, "TIMEOUT", 0.3)
    smi.hang()
    assert nvidia.measure() == ([], "nvidia-smi failed: nvidia-smi gave no answer in 0.3 s")


@pytest.mark.parametrize(("devices", "is_error"), [(["null", "nvidia0"], True), (["null"], False)])
def test_cards_without_nvidia_smi_do_not_pass_for_none(monkeypatch, devices, is_error):
    monkeypatch.setattr(nvidia.programs, "which", lambda *_: None)
    monkeypatch.setattr(nvidia.os, "listdir", lambda _: devices)
    assert bool(nvidia.measure().error) is is_error
