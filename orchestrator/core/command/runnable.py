"""Bash that sees whether a command's program and script are there, without running the command.

It refuses only what is sure to fail. Words are kept as bash text, so that they expand in the check
just as they will in the command.
"""

import re
from dataclasses import dataclass
from shlex import quote, split
from typing import List, Optional

from orchestrator.core.command.bash import Context, contexts
from orchestrator.core.model.job import Command

REFUSED = "!"  # A check that fails writes this to the descriptor `$_orch_started`.

# Expanding such a word has no effect, and gives one word.
_WORD = re.compile(
    r"""(?:[\w./~+=:,@%-]|'[^']*'|"(?:[^"$`\\]|\$[A-Za-z_]|\$\{\w+\})*"|\$HOME/)+(?=[\s&|]|\Z)"""
)
_GAP = re.compile(r"(?:[ \t]|\\\n)*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_PYTHON_SWITCHES = re.compile(r"-[bBdEiIOPqRsSuvx]+|-[WX].+")
_SHELLS = ("bash", "sh", "dash", "zsh")
_SHELL_SWITCHES = re.compile(r"-[euvx]+")
_LAUNCHERS = ("torchrun", "deepspeed", "accelerate")
_LAUNCHES_NO_FILE = re.compile(r"-m|--module|--no[-_]python")
_SUFFIXES = {"Rscript": ".R", "julia": ".jl", "node": ".js", "perl": ".pl", "ruby": ".rb"}

# The messages are those of bash and Python, which `diagnosis` knows.
_REFUSE = f"""\
_orch_refuse() {{ printf '%s\\n' "$2" >&2; echo '{REFUSED}' >&$_orch_started; exit "$1"; }}
_orch_no_file() {{ _orch_refuse "$1" "can't open file '$2': No such file or directory"; }}"""
# Before a script or module counts as missing, its interpreter is asked. That may see other files,
# as one in a container does.
_TESTS = {
    "program": """\
_orch_program() {
  if [[ $1 != */* ]]; then type -- "$1" &>/dev/null || _orch_refuse 127 "$1: command not found"
  elif [[ ! -e $1 ]]; then _orch_no_file 127 "$1"
  elif [[ -d $1 || ! -x $1 ]]; then _orch_refuse 126 "$1: Permission denied"; fi
}""",
    "file": """_orch_file() { [[ -e $2 || $2 == -* ]] || _orch_no_file 2 "$2"; }""",
    "shell": """_orch_shell() { [[ -e $2 ]] || "$1" -n "$2" &>/dev/null || _orch_file "$@"; }""",
    "python": """\
_orch_python() {
  local code='import os, sys; sys.exit(0 if os.path.exists(sys.argv[1]) else 44)'
  [[ -e $2 ]] || "$1" -c "$code" "$2" </dev/null &>/dev/null || (($? != 44)) || _orch_file "$@"
}""",
    "module": """\
_orch_module() {
  local code='import importlib.util as u, sys; sys.exit(0 if u.find_spec(sys.argv[1]) else 44)'
  local top=${2%%.*}  # to look deeper would import it; without ORCH_PROCESS, nothing is profiled
  [[ -e $top || -e $top.py ]] ||
    (unset ORCH_PROCESS; "$1" -c "$code" "$top") </dev/null &>/dev/null ||
    (($? != 44)) || _orch_refuse 1 "$1: No module named $top"
}""",
}


@dataclass(frozen=True)
class _Start:
    """A command begins with these."""

    folder: Optional[str]  # This comes from a leading `cd FOLDER &&`.
    assignments: List[str]
    program: str
    arguments: List[str]  # Only the first few are kept.


@dataclass(frozen=True)
class _Source:
    """An interpreter is given this to run."""

    test: str
    word: str


def check(command: Command) -> List[str]:
    """Return lines for the shell in which the command is about to run."""
    start = _start(command)
    if start is None:
        return []
    functions = [_REFUSE, _TESTS["program"]]
    calls = [["_orch_program", start.program]]
    if source := _source(start):
        functions += [_TESTS[test] for test in dict.fromkeys(["file", source.test])]
        calls.append([f"_orch_{source.test}", start.program, source.word])
    line = "; ".join(" ".join([*start.assignments, *call]) for call in calls)
    if start.folder:
        enter = f"cd {start.folder} >/dev/null || _orch_no_file 1 {start.folder}"
        line = f"({enter}; {line}) || exit"
    return [*functions, line]


def files_needed(command: Command) -> List[str]:
    """Return the program and the script, where they are plain paths in the working folder."""
    start = _start(command)
    if start is None or start.folder:
        return []
    words = [start.program] if "/" in start.program else []
    source = _source(start)
    # A shell also looks for its script on PATH, which only the machine that runs it knows.
    if source and source.test != "module" and (source.test != "shell" or "." in source.word):
        words.append(source.word)
    return [split(word)[0] for word in words if _is_inside(word)]


def words_checked(command: Command) -> List[str]:
    """Return the words on which the outcome of `check` depends."""
    start = _start(command)
    if start is None:
        return []
    source = _source(start)
    words = [start.folder, *start.assignments, start.program, source.word if source else None]
    return [word for word in words if word]


def _is_inside(word: str) -> bool:
    return not re.search(r"^['\"]?[/~]|\$|\.\.", word)


def _start(command: Command) -> Optional[_Start]:
    folder = None
    if isinstance(command, str):
        line = command.strip()
        if _outlives_a_failure(line):
            return None
        words = _leading_words(line)
        before, joint, after = line.partition("&&")
        if joint and len(words) == 2 and before.split() == ["cd", words[1]]:
            folder = words[1]
            words = _leading_words(after)
        takes_assignments = True
    else:
        words = [quote(word) for word in command]
        takes_assignments = words[:1] == ["env"]
    if words[:1] in (["env"], ["exec"], ["time"]) and words[1:] and words[1][0] != "-":
        words = words[1:]
    assignments = []
    while takes_assignments and words and _ASSIGNMENT.match(words[0]):
        assignments.append(words.pop(0))
    # Quotes can hide an assignment, or an option of `env`.
    if not words or (takes_assignments and re.search(r"=|^\W?-", words[0])):
        return None
    return _Start(folder, assignments, words[0], words[1:])


def _outlives_a_failure(line: str) -> bool:
    """Tell whether the line may go on after its first command has failed, or defines a function."""
    masked = re.sub(r"\\.|[<>]&|&>|&&|\|&", "__", line, flags=re.DOTALL)
    plain = "".join(c if at is Context.PLAIN else "_" for c, at in zip(masked, contexts(line)))
    return bool(re.search(r"[;&\n]|\|\||\(\s*\)", plain))


def _leading_words(line: str) -> List[str]:
    words = []
    at = 0
    while (gap := _GAP.match(line, at)) and (word := _WORD.match(line, gap.end())):
        words.append(word[0])
        at = word.end()
    return words


def _source(start: _Start) -> Optional[_Source]:
    name = start.program.rpartition("/")[2].rstrip("'\"")
    words = iter(start.arguments)
    for word in words:
        is_option = word.lstrip("'\"").startswith(("-", "+"))
        if _PYTHON.fullmatch(name):
            if word in ("-W", "-X"):
                next(words, None)
            elif word == "-m" and (module := next(words, None)):
                return _Source("module", module)
            elif not _PYTHON_SWITCHES.fullmatch(word):
                return None if is_option else _Source("python", word)
        elif name in _SHELLS:
            if not _SHELL_SWITCHES.fullmatch(word):
                return None if is_option else _Source("shell", word)
        elif name in _LAUNCHERS and not _LAUNCHES_NO_FILE.fullmatch(word):
            if word.endswith(".py") and not is_option:
                return _Source("file", word) if _is_inside(word) else None
        elif name in _SUFFIXES and word.endswith(_SUFFIXES[name]) and _is_inside(word):
            return _Source("file", word)
        else:
            return None
    return None
