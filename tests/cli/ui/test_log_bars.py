import pytest

from orchestrator.cli.ui.log_bars import fit
from tests.support.jobs import job
from tests.support.verbs import Screen

NUMBERS = "450/1000 [00:10<00:12, 43.1it/s, loss=0.41]"
BAR = f"Epoch 3:  45%|{'█' * 45}▌{' ' * 54}| {NUMBERS}"
TRAIN = f"""\
import os, sys, time
print("begun")
while not os.path.exists(os.path.expanduser("~/go")):
    print("\\r" + {BAR!r}, end="", file=sys.stderr)
    time.sleep(0.1)
print()
print("finished")
"""


@pytest.mark.parametrize(
    ("width", "shown"),
    [
        (200, BAR),
        (69, f"Epoch 3:  45%|█████     | {NUMBERS}"),
        (58, f"Epoch 3:  45% {NUMBERS}"),
        (30, f"45% {NUMBERS}"),
    ],
)
def test_the_numbers_outlast_the_drawing_and_the_title(width, shown):
    assert fit(BAR, width) == shown


def test_other_lines_stay_as_they_are():
    assert fit("| a table | with cells |" * 9, 40) == "| a table | with cells |" * 9


def test_bars_are_redrawn_in_place_at_80_columns(local_desk):
    local_desk.write("train.py", TRAIN)
    local_desk.inventory(job("python3 train.py", workers=2))
    local_desk.orch("deploy")
    with Screen(local_desk) as screen:
        screen.orch("status", "--watch")
        screen.expect("45% 450/1000")
        screen.tmux("send-keys", "C-c")
        screen.expect("exit=130")

        screen.orch("logs", "-f")
        screen.expect("w-0  | Epoch 3")
        lines = screen.expect("w-1  | Epoch 3").splitlines()
        assert [line[:4] for line in lines if line.endswith(NUMBERS)] == ["w-0 ", "w-1 "]

        local_desk.hosts["gpu1"].write("go", "")
        lines = screen.expect("exit=0\n$").strip().splitlines()
    assert sum(line.endswith(NUMBERS) for line in lines) == 2
    assert len(lines) == 8  # Each process has three lines, and then come the exit and the prompt.
