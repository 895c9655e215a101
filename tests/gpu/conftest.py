"""A `local: true` host with one card: a real one under `make test-gpu`, or a simulated one."""

import functools
import os
import shutil
import subprocess

import pytest

from tests.support.desk import Desk
from tests.support.pythons import VENV_ALL

_CHECK = "import torch; print(torch.cuda.is_available())"
# The job's shell does not inherit these from the desk, and a CUDA build of torch may need them.
_OF_CUDA = ("LD_LIBRARY_PATH", "PYTHONPATH")


@functools.cache
def pythons_with_torch():
    """Map each Python that has torch to whether that torch can use CUDA."""
    given = os.environ.get("GPU_PYTHON")
    found = {}
    for name in [given] if given else ["python3", str(VENV_ALL / "bin/python")]:
        if python := shutil.which(name):
            answer = subprocess.run([python, "-c", _CHECK], capture_output=True, text=True)
            if answer.returncode == 0:
                found[os.path.abspath(python)] = answer.stdout.split()[-1] == "True"
    return found


class Machine:
    def __init__(self, desk, is_real):
        self.desk = desk
        self.host = desk.add_local_host("gpu1")
        self.is_real = is_real
        self.device = "cuda" if is_real else "cpu"
        self.python = self._choose_python()
        if is_real:
            (desk.bin / "nvidia-smi").unlink(missing_ok=True)
            if "CUDA_VISIBLE_DEVICES" in os.environ:
                desk.env["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
        else:
            desk.gpus.install(1)
        desk.inventory()
        free = [card for card in self.cards() if card["free"] and card["allowed"]]
        assert free, f"no card is free: {desk.orch('hosts').stdout}"
        self.index = free[0]["index"]
        self.uuid = free[0]["uuid"]
        env = {name: os.environ[name] for name in _OF_CUDA if name in os.environ}
        job = {"tensorboard": False, "mode": "nohup", "grace": 5, "env": env}
        desk.inventory(job, {"gpu1": {"gpus": [self.index]}})

    def cards(self):
        (host,) = self.desk.json("hosts")["hosts"]
        assert not host["gpu_error"]
        return host["gpus"]

    def card(self):
        return next(card for card in self.cards() if card["index"] == self.index)

    def _choose_python(self):
        fitting = [
            p for p, has_cuda in pythons_with_torch().items() if has_cuda or not self.is_real
        ]
        if not fitting and self.is_real:
            pytest.fail("no torch here can use CUDA: run `make test-gpu GPU_PYTHON=PATH`")
        if not fitting:
            pytest.skip("no Python has torch: set GPU_PYTHON, or run `make test-heavy` once")
        return fitting[0]


def _why_no_real_card():
    if shutil.which("nvidia-smi") is None:
        return "this machine has no nvidia-smi, so no real card"
    if not os.environ.get("USE_REAL_CARD"):
        return "only `make test-gpu` takes a real card"
    return ""


@pytest.fixture(params=["simulated", "real"])
def machine(request, tmp_path):
    is_real = request.param == "real"
    if is_real and (reason := _why_no_real_card()):
        pytest.skip(reason)
    with Desk(tmp_path / "desk", has_ssh=False) as desk:
        yield Machine(desk, is_real)
