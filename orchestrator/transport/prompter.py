"""Turn the questions of many connections into as few as possible for the user."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.transport.pipe import Prompts

_TIMEOUT = 3  # The question about host keys waits this many seconds for a silent host.
_PASSPHRASE_TRIES = 3


class Prompter:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._terminal = threading.Lock()
        self._answered = 0.0
        self._changed = threading.Condition()
        self._connecting = 0
        self._waiting = 0
        self._verdicts: dict[tuple[str, str], bool | None] = {}
        self._passphrases: dict[str, str] = {}
        self._tries: Counter[str] = Counter()

    @property
    def last_busy(self) -> float:
        """Return when the user was last being asked something."""
        return time.monotonic() if self._terminal.locked() else self._answered

    def expect(self, change: int) -> None:
        """Count hosts that begin or finish connecting: each may bring an unknown key."""
        with self._changed:
            self._connecting += change
            self._changed.notify_all()

    def trust(self, name: str, fingerprint: str) -> bool:
        key = (name, fingerprint)
        with self._changed:
            self._verdicts.setdefault(key, None)
            self._waiting += 1
            self._changed.notify_all()
            while self._verdicts[key] is None and self._waiting < self._connecting:
                if not self._changed.wait(_TIMEOUT):
                    break
        try:
            with self._hold_terminal():
                if self._verdicts[key] is None:
                    self._ask_about_keys()
            return bool(self._verdicts[key])
        finally:
            with self._changed:
                self._waiting -= 1

    def _ask_about_keys(self) -> None:
        with self._changed:
            keys = sorted(key for key, verdict in self._verdicts.items() if verdict is None)
        lines = "".join(f"  {name}  {fingerprint}\n" for name, fingerprint in keys)
        verdict = self._prompts.confirm(
            f"These host keys are not in known_hosts:\n{lines}Trust them from now on?"
        )
        with self._changed:
            self._verdicts.update(dict.fromkeys(keys, verdict))
            self._changed.notify_all()

    def passphrase(self, path: str, wrong: str | None) -> str:
        """Return the key's passphrase, or "" to skip it. A known answer is reused until `wrong`."""
        with self._hold_terminal():
            known = self._passphrases.get(path)
            if known is None or (known and known == wrong):
                self._passphrases[path] = self._ask_for_passphrase(path)
            return self._passphrases[path]

    def list_locked_keys(self) -> list[str]:
        """Return the keys that the user skipped, or whose tries are used up."""
        return [
            path
            for path, answer in self._passphrases.copy().items()
            if not answer or self._tries[path] >= _PASSPHRASE_TRIES
        ]

    def _ask_for_passphrase(self, path: str) -> str:
        self._tries[path] += 1
        if self._tries[path] > _PASSPHRASE_TRIES:
            return ""
        again = "Wrong passphrase. " if self._tries[path] > 1 else ""
        return self._prompts.secret(f"{again}Passphrase for {path}: ")

    def secret(self, question: str) -> str:
        with self._hold_terminal():
            return self._prompts.secret(question)

    def confirm(self, question: str) -> bool:
        with self._hold_terminal():
            return self._prompts.confirm(question)

    @contextmanager
    def _hold_terminal(self) -> Iterator[None]:
        with self._terminal:
            yield
            self._answered = time.monotonic()
