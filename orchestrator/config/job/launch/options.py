"""Part a launcher's options from its script, and hold what they ask for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.config.job.launch.line import Line, Word
from orchestrator.config.problems import nearest, quote
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Env

UNTOUCHED = "To run the launcher itself as one process, add --framework none."


@dataclass
class Launch:
    """A launch is what a line asks for. None stands for what it leaves open."""

    ranks: int | None = None  # A line gives the ranks of all hosts, or those of each.
    ranks_per_host: int | None = None
    fills_cards: bool = False  # Unless it gives a number, there is a rank for each card.
    nodes: int | None = None
    cards: list[str] | None = None  # An empty list means the CPU.
    restarts: int | None = None
    env: Env = field(default_factory=dict)
    setup: str = ""
    local_rank_option: str = ""  # The script is told its local rank by this option.
    remark: str = ""


class Syntax(NamedTuple):
    """Options are named here without their first dashes, and with underscores for the others."""

    switches: Collection[str]
    with_value: Collection[str]
    short: Mapping[str, str]


class Option(NamedTuple):
    shown: str
    value: str
    words: list[Word]


class Options:
    """Each option must be taken, replaced or refused, so that none is dropped in silence."""

    def __init__(self, line: Line, syntax: Syntax) -> None:
        self.line = line
        self.replaced: list[str] = []
        self._syntax = syntax
        self._typed: list[tuple[str, Option]] = []
        self.script = list(line.arguments)
        while self.script and self.script[0].text.startswith("-"):
            if self.script[0].text == "--":
                del self.script[0]
                break
            self._read_option()
        if not self.script:
            raise BadInput(f"{line.launcher} is given no script", "Name it after the options.")
        self._given = dict(self._typed)
        self._open = set(self._given)

    def _read_option(self) -> None:
        shown, equals, value = self.script[0].text.partition("=")
        has_value = bool(equals)
        if not shown.startswith("--") and len(shown) > 2:
            has_value = True
            value = shown[2:]
            shown = shown[:2]
        name = self._full_name(shown)
        length = 1
        if name in self._syntax.switches:
            value = "True"
        elif not has_value:
            if len(self.script) < 2:
                raise BadInput(f"{shown} has no value", "Give one, and then the script.")
            value = self.script[1].text
            length = 2
        self._typed.append((name, Option(shown, value, self.script[:length])))
        del self.script[:length]

    def _full_name(self, shown: str) -> str:
        """As in the launchers, the start of a name will do if only one option begins so."""
        name = self._syntax.short.get(shown, shown.removeprefix("--").replace("-", "_"))
        known = [*self._syntax.switches, *self._syntax.with_value]
        matches = [name] if name in known else [each for each in known if each.startswith(name)]
        if len(matches) == 1:
            return matches[0]
        close = nearest(name, known)
        first = f"Did you mean --{close}?" if close else "The script's options go after its name."
        message = f"{quote(shown)} is not an option of {self.line.launcher} that we can honour"
        raise BadInput(message, f"{first} {UNTOUCHED}")

    def add_default(self, name: str, value: str, shown: str) -> None:
        """Add a setting of the launcher's config file. What was typed wins over it."""
        if name not in self._given:
            self._given[name] = Option(shown, value, [])
            self._open.add(name)

    def take(self, name: str) -> str | None:
        self._open.discard(name)
        option = self._given.get(name)
        if option and not all(word.is_literal for word in option.words):
            raise self.refuse(name, "is only known once a shell has run", instead="VALUE")
        return option.value if option else None

    def number(self, name: str, least: int = 1) -> int | None:
        text = self.take(name)
        if text is None:
            return None
        if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
            raise self.refuse(name, f"needs a whole number from {least}", instead="N")
        return int(text)

    def replace(self, *names: str) -> None:
        """Note the options whose work orchestrator does in its own way."""
        for name in names:
            if name in self._open:
                self._open.remove(name)
                self.replaced.append(self._given[name].shown)

    def replace_node_rank(self, name: str) -> None:
        """Refuse the line of a later host, since a deploy of it would start a second world."""
        value = self._given[name].value if name in self._given else ""
        if value.isdecimal() and value.strip("0"):
            raise self.refuse(name, "is for one host, but one deploy starts the ranks of all")
        self.replace(name)

    def refuse(self, name: str, reason: str, instead: str = "", advice: str = "") -> BadInput:
        option = self._given[name]
        hint = f"Type: {self._line_without([name], instead)}"
        if not option.words:
            hint = "Change it in that file."
        subject = option.shown
        if name not in self._syntax.switches:
            subject += f" {quote(option.value)}"
        return BadInput(f"{subject} {reason}", f"{advice} {hint}".lstrip())

    def refuse_the_rest(self) -> None:
        names = [name for name in self._given if name in self._open]
        if not names:
            return
        shown = ", ".join(self._given[name].shown for name in names)
        hint = f"Or type: {self._line_without(names)}"
        if not all(self._given[name].words for name in names):
            hint = "Or remove what is named."
        raise BadInput(f"{self.line.launcher}: we cannot honour {shown}", f"{UNTOUCHED} {hint}")

    def _line_without(self, names: list[str], instead: str = "") -> str:
        words = [*self.line.lead, *self.line.call]
        for name, option in self._typed:
            if name not in names:
                words += option.words
            elif instead:
                words.append(Word.of(f"{option.shown}={instead}"))
        return self.line.with_words([*words, *self.script]).strip()


def split_cards(text: str) -> list[str]:
    return [] if text in ("", "-1") else [card.strip() for card in text.split(",")]
