"""Find the launcher in a command, and keep each word as it was typed."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.core.command.bash import Context, contexts
from orchestrator.core.model.job import Command

ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_PYTHON = re.compile(r"python[\d.]*")
_PROGRAMS = {
    "torchrun": "torchrun",
    "deepspeed": "deepspeed",
    "accelerate-launch": "accelerate launch",
}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torch.distributed.launch",
    "accelerate.commands.launch": "accelerate launch",
    "deepspeed.launcher.runner": "deepspeed",
}
# These run the rest of their words as a command, so they can run each rank instead.
_WRAPPERS = ("env", "exec", "nice", "nohup", "time", "timeout", "stdbuf", "taskset", "numactl")
_RUNNERS = ("uv", "poetry", "pdm", "pipenv", "pixi", "hatch", "conda", "mamba", "micromamba")
# The word after one of these options of a wrapper is a name or a path, and never the program.
_NAMING_OPTIONS = (
    *("--with", "--extra", "--group", "--package", "--project", "--directory", "--python"),
    *("-n", "--name", "-p", "--prefix", "--cwd", "-e", "--environment"),
)
# These options of a wrapper take no value, so the program may come next.
_SWITCHES = ("--frozen", "--locked", "--no-sync", "--offline", "--no-capture-output", "--")
_KEYWORDS = ("if", "then", "else", "do", "{", "!")
# These only prepare the shell, so it does no harm that each rank runs them.
_PREPARATIONS = ("cd", "export", "unset", "set", "source", ".", "module", "ulimit", "echo", "mkdir")


class Word(NamedTuple):
    bash: str
    text: str  # The quotes are removed, and nothing is expanded.
    is_literal: bool = True  # Bash would expand nothing in it.

    @classmethod
    def of(cls, text: str) -> "Word":
        return cls(text if text == "{args}" else shlex.quote(text), text)


@dataclass(frozen=True)
class Line:
    """A line is a command that calls a launcher."""

    launcher: str
    lead: list[Word]  # These are the variables and wrappers ahead of the launcher.
    call: list[Word]  # These name the launcher.
    python: list[Word]  # These start the launcher's interpreter.
    arguments: list[Word]
    before: str = ""  # This and `after` are the rest of a bash line.
    after: str = ""
    folder: str = ""  # A `cd` ahead of the launcher leads here.
    once_only: str = ""  # This part of the bash line must not be run by every rank.

    def with_words(self, words: list[Word]) -> str:
        return self.before + " ".join(word.bash for word in words) + self.after


def find_launcher(command: Command) -> Line | None:
    if not isinstance(command, str):
        return _read_call([Word.of(word) for word in command])
    parts = _split_commands(command)
    for spans in parts:
        words = [_read_word(command[start:end]) for start, end in spans]
        if line := _read_call(words):
            return _with_surroundings(line, command, spans, parts)
    return None


_Spans = list[tuple[int, int]]


def leading_variables(command: Command) -> list[tuple[str, str]]:
    """Return what a command sets ahead of its programs, also by `export` or `env`."""
    if isinstance(command, str):
        parts = [
            [_read_word(command[start:end]).text for start, end in spans]
            for spans in _split_commands(command)
        ]
    else:
        parts = [command]
    found = []
    for words in parts:
        for word in words:
            if ASSIGNMENT.match(word):
                name, _, value = word.partition("=")
                found.append((name, value))
            elif word not in ("export", *_WRAPPERS, *_KEYWORDS):
                break
    return found


def _with_surroundings(line: Line, command: str, own: _Spans, parts: list[_Spans]) -> Line:
    folder = ""
    once_only = ""
    for spans in parts:
        words = [_read_word(command[start:end]).text for start, end in spans]
        if spans is own:
            # Each rank would open the file for itself, and overwrite what the others wrote.
            if redirection := re.search(r">(?!&\d).*", _mask(command)[own[0][0] : own[-1][1]]):
                once_only = command[own[0][0] + redirection.start() : own[-1][1]]
        elif spans > own or not _only_prepares(words):
            once_only = once_only or command[spans[0][0] : spans[-1][1]]
        elif words[0] == "cd":
            folder = words[-1]
    before = command[: own[0][0]]
    after = command[own[-1][1] :]
    return replace(line, before=before, after=after, folder=folder, once_only=once_only)


def _only_prepares(words: list[str]) -> bool:
    return (
        words[0] in _PREPARATIONS
        or words[1:2] == ["activate"]
        or all(ASSIGNMENT.match(word) for word in words)
    )


def _mask(line: str) -> str:
    """Return the line with all that cannot part words or commands replaced, at the same length."""
    masked = ""
    for character, context in zip(line, contexts(line), strict=True):
        if context is Context.PLAIN:
            masked += character
        else:
            masked += " " if context is Context.COMMENT else "_"
    masked = masked.replace("\\\\", "__").replace("\\\n", "  ")
    inner = re.compile(r"\\.|\$\([^()]*\)|`[^`]*`|\$\{[^{}]*\}")
    while inner.search(masked):
        masked = inner.sub(lambda match: "_" * len(match[0]), masked)
    return masked


def _split_commands(line: str) -> list[_Spans]:
    """Return where the words of each simple command begin and end."""
    parts: list[_Spans] = [[]]
    for match in re.finditer(r"((?:[<>]&|&>|[^\s;&|()])+)|[\n;&|()]", _mask(line)):
        if match[1]:
            parts[-1].append(match.span())
        else:
            parts.append([])
    return [spans for spans in parts if spans]


def _read_word(bash: str) -> Word:
    try:
        text = "".join(shlex.split(bash))
    except ValueError:  # Bash has kinds of quotes that shlex does not know.
        return Word(bash, bash, is_literal=False)
    return Word(bash, text, is_literal=not set(bash).intersection("$`~"))


def _read_call(words: list[Word]) -> Line | None:
    is_wrapped = False
    for at, word in enumerate(words):
        lead = words[:at]
        name = word.text.rpartition("/")[2]
        following = [each.text for each in words[at + 1 : at + 2]]
        previous = [each.text for each in lead[-2:]]
        if ASSIGNMENT.match(word.text) or word.text in _KEYWORDS or _is_name(previous):
            continue
        if name in _PROGRAMS:
            return Line(_PROGRAMS[name], lead, [word], [_python_beside(word)], words[at + 1 :])
        elif name == "accelerate" and following == ["launch"]:
            call = words[at : at + 2]
            return Line("accelerate launch", lead, call, [_python_beside(word)], words[at + 2 :])
        elif _PYTHON.fullmatch(name):
            return _read_module(words, at)
        elif name in _WRAPPERS or (name in _RUNNERS and following == ["run"]):
            is_wrapped = True
        elif not (is_wrapped and _may_be_for_wrapper(word, previous[-1])):
            # A variable may hold the interpreter, as in `$PYTHON -m torch.distributed.run`.
            return None if word.is_literal else _read_module(words, at)
    return None


def _is_name(previous: list[str]) -> bool:
    """Tell whether the next word is the value of a wrapper's option. `time -p` takes none."""
    return bool(previous) and previous[-1] in _NAMING_OPTIONS and previous != ["time", "-p"]


def _may_be_for_wrapper(word: Word, previous: str) -> bool:
    """Any other word is the program, whose own arguments may well name a launcher."""
    if word.text.endswith((".py", ".sh")):
        return False
    if previous in _SWITCHES:
        return word.text.startswith("-")
    if word.text == "run" and previous.rpartition("/")[2] in _RUNNERS:
        return True
    return previous.startswith("-") or bool(re.match(r"[-\d$]", word.text))


def _read_module(words: list[Word], python_at: int) -> Line | None:
    at = python_at + 1
    while at < len(words) and re.fullmatch(r"-[bBEIOqsSu]+|-[WX].*", words[at].text):
        at += 2 if words[at].text in ("-W", "-X") else 1
    # Python takes the module in the same word as -m, or in the next.
    for end in (at + 1, at + 2):
        option = "".join(word.text for word in words[at:end])
        if option.startswith("-m") and option[2:] in _MODULES:
            call = words[python_at:end]
            launcher = _MODULES[option[2:]]
            return Line(launcher, words[:python_at], call, words[python_at:at], words[end:])
    return None


def _python_beside(launcher: Word) -> Word:
    """Every environment has `python3`, but a system may lack `python`."""
    folder, slash, name = launcher.text.rpartition("/")
    if not slash or folder.endswith(".local/bin"):  # `pip install --user` puts no Python there.
        return Word.of("python3")
    head, _, tail = launcher.bash.rpartition(name)
    return Word(f"{head}python3{tail}", f"{folder}/python3", launcher.is_literal)
