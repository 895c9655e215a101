"""Simulated GPUs for a test host."""

import contextlib
import json
import shutil
import uuid
from pathlib import Path

from tests.support.wait import until

PROGRAM = Path(__file__).with_name("nvidia_smi.py")


class Gpus:
    """Controls the nvidia-smi in `folder`, which is not there until a method is called."""

    def __init__(self, folder):
        self._program = Path(folder) / "nvidia-smi"
        self._cards = []
        self._holders = {}

    @property
    def uuids(self):
        return [card["uuid"] for card in self._cards]

    def install(self, count):
        """Show `count` idle cards. Reservations are machine-wide, so no two share a UUID."""
        self._holders = {}
        self._cards = [
            {
                "index": index,
                "uuid": f"GPU-{uuid.uuid4()}",
                "name": "NVIDIA A100-SXM4-80GB",
                "memory.used": 4,
                "memory.total": 81920,
                "utilization.gpu": 0,
                "mig.mode.current": "Disabled",
            }
            for index in range(count)
        ]
        self._show_cards()

    def busy(self, index, pid=None, memory=40000):
        """Fill a card; with no `pid` its holder is hidden, as one in another container is."""
        card = self._cards[index]
        card.update({"memory.used": memory, "utilization.gpu": 97})
        if pid is not None:
            self._holders[index] = {"gpu_uuid": card["uuid"], "pid": pid, "used_memory": memory}
        self._show_cards()

    def free(self, index):
        self._cards[index].update({"memory.used": 4, "utilization.gpu": 0})
        self._holders.pop(index, None)
        self._show_cards()

    def answer(self, text, exit_code=0, apps=None):
        """Print `text` for the cards, and `apps` (default: `text` on failure) for their holders."""
        if apps is None:
            apps = text if exit_code else ""
        self._write(text, apps, exit_code=exit_code)

    def hang(self):
        self._write("", "", hang=True)

    @contextlib.contextmanager
    def held_up(self, start):
        """Keep the command that `start` spawns waiting for its first reading, and no other."""
        self._program.with_suffix(".pause").touch()
        command, paused = start(), self._program.with_suffix(".paused")
        until(paused.exists, 60)
        yield command
        paused.unlink()

    def _show_cards(self):
        self._write(self._cards, list(self._holders.values()))

    def _write(self, cards, apps, exit_code=0, hang=False):
        state = {"--query-gpu": cards, "--query-compute-apps": apps}
        draft = self._program.with_suffix(".draft")
        draft.write_text(json.dumps({**state, "exit_code": exit_code, "hang": hang}))
        draft.chmod(0o644)
        draft.replace(self._program.with_suffix(".json"))
        if not self._program.exists():
            shutil.copyfile(PROGRAM, self._program)
            self._program.chmod(0o755)
