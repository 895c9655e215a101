"""Simulated GPUs for a test host."""

import contextlib
import json
import shutil
import uuid
from pathlib import Path

from tests.support.machines import A100, NO_PID
from tests.support.wait import until

PROGRAM = Path(__file__).with_name("nvidia_smi.py")


class Gpus:
    """Controls the nvidia-smi in `folder`, which is not there until a method is called."""

    def __init__(self, folder):
        self._program = Path(folder) / "nvidia-smi"
        self._cards = []
        self._holders = {}
        self._delay = 0

    @property
    def uuids(self):
        return [card["uuid"] for card in self._cards]

    def install(self, count):
        """Show `count` idle cards."""
        self.install_cards([A100] * count)

    def install_cards(self, cards):
        """Show cards as machines.py describes them.

        Reservations are machine-wide, so no two cards share a UUID.
        """
        self._cards = [
            {**card, "index": index, "uuid": f"GPU-{uuid.uuid4()}"}
            for index, card in enumerate(cards)
        ]
        self._holders = {
            index: [(NO_PID, name, memory) for name, memory in card["users"]]
            for index, card in enumerate(cards)
        }
        self._show_cards()

    def busy(self, index, pid=None, memory=40000):
        """Fill a card; with no `pid` its holder is hidden, as one in another container is."""
        self._cards[index].update({"memory.used": memory, "utilization.gpu": 97})
        if pid is not None:
            self._holders[index] = [(pid, "python", memory)]
        self._show_cards()

    def free(self, index):
        self._cards[index].update({"memory.used": 4, "utilization.gpu": 0})
        self._holders.pop(index, None)
        self._show_cards()

    def slow_down(self, seconds):
        self._delay = seconds
        self._show_cards()

    def count_calls(self):
        """Return a function that says how often nvidia-smi has been run since now."""
        calls = self._program.with_suffix(".calls")
        calls.write_text("")
        return lambda: len(calls.read_text())

    def answer(self, text, exit_code=0, apps=None):
        """Print `text` for the cards, and `apps` (default: `text` on failure) for their holders."""
        if apps is None:
            apps = text if exit_code else ""
        self._write(text, apps, exit_code=exit_code)

    def hang(self):
        self._delay = 600
        self._write("", "")
        self._delay = 0

    @contextlib.contextmanager
    def held_up(self, start):
        """Keep the command that `start` spawns waiting for its first reading, and no other."""
        self._program.with_suffix(".pause").touch()
        command, paused = start(), self._program.with_suffix(".paused")
        until(paused.exists, 60)
        yield command
        paused.unlink()

    def _show_cards(self):
        cards = [{**card, "memory.free": _free_memory(card)} for card in self._cards]
        apps = [
            {"gpu_uuid": cards[index]["uuid"], "pid": pid, "process_name": name, "used_memory": mb}
            for index, holders in self._holders.items()
            for pid, name, mb in holders
        ]
        self._write(cards, apps)

    def _write(self, cards, apps, exit_code=0):
        state = {"--query-gpu": cards, "--query-compute-apps": apps}
        draft = self._program.with_suffix(".draft")
        draft.write_text(json.dumps({**state, "exit_code": exit_code, "delay": self._delay}))
        draft.chmod(0o644)
        draft.replace(self._program.with_suffix(".json"))
        if not self._program.exists():
            shutil.copyfile(PROGRAM, self._program)
            self._program.chmod(0o755)


def _free_memory(card):
    used = card["memory.used"]
    return card["memory.total"] - used if isinstance(used, int) else used
