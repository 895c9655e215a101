"""Read a verb's words from the command line."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator.cli.verbs import Flag, Verb
from orchestrator.core.errors import BadInput

INVOKE_DRY = ("--dry", "-R")
_UNSET = "If it comes from a shell variable, check that this is set."
_MAY_BE_EMPTY = ("args", "setup", "grep")


class Options:
    def __init__(
        self, flags: Mapping[str, Any], words: Sequence[str] = (), command: Sequence[str] = ()
    ) -> None:
        self.flags, self.words, self.command = dict(flags), list(words), list(command)
        self.next_task = ""  # under `inv`, the verb that follows on the line

    @property
    def word(self) -> str | None:
        return self.words[0] if self.words else None

    def on(self, name: str) -> bool:
        return bool(self.flags.get(name))

    def text(self, name: str) -> str | None:
        value = self.flags.get(name)
        return None if value is None else str(value)

    def texts(self, name: str) -> list[str]:
        return list(self.flags.get(name) or [])

    def seconds(self, name: str) -> float | None:
        from orchestrator.config.values import parse_duration

        text = self.text(name)
        try:
            return None if text is None else parse_duration(text)
        except BadInput as error:
            raise BadInput(f"--{name}: {error.message}", error.hint) from error

    def number(self, name: str, least: int = 0, most: int = 10**12) -> int | None:
        text = self.text(name)
        if text is not None and not (
            text.isdecimal() and len(text) < 20 and least <= int(text) <= most
        ):
            span = f"from {least}" + (f" to {most}" if most < 10**12 else " up")
            raise BadInput(f"--{name} is {text!r}", f"Give a whole number {span}.")
        return None if text is None else int(text)


def parse(verb: Verb, argv: Sequence[str]) -> Options:
    options, rest = Options({}), iter(argv)
    for token in rest:
        if token == "--":
            options.command = list(rest)
            if verb.takes_command and not options.command:
                raise BadInput("no command follows --", "Add one, or leave out the --.")
        elif token in ("-h", "--help"):
            return Options({"help": True})
        elif token in INVOKE_DRY:
            options.flags["dry-run"] = True
        elif token.startswith("--"):
            name, equals, value = token[2:].partition("=")
            _take(options, _flag(verb, f"--{name}"), value if equals else None, rest)
        elif token.startswith("-") and len(token) > 1:
            for position, letter in enumerate(token[1:], 2):
                flag = _flag(verb, f"-{letter}")
                _take(options, flag, (token[position:] or None) if flag.value else None, rest)
                if flag.value:
                    break
        elif not token:
            raise BadInput(f"{verb.name} got an empty word", _UNSET)
        elif verb.word.endswith("...") or (verb.word and not options.words):
            options.words.append(token)
        else:
            where = (
                f"Put a command after --: {verb.name} -- {token} ..." if verb.takes_command else ""
            )
            raise BadInput(f"{verb.name} does not expect {token!r}", where or _see_help(verb))
    if options.command and not verb.takes_command:
        raise BadInput(f"{verb.name} takes no command after --", _see_help(verb))
    return options


def nearest(word: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"Did you mean {each}? " for each in get_close_matches(word, known, 1))


def _flag(verb: Verb, spelled: str) -> Flag:
    for flag in verb.flags:
        if spelled in (f"--{flag.name}", f"-{flag.short}"):
            return flag
    guess = nearest(spelled, [f"--{flag.name}" for flag in verb.flags])
    raise BadInput(f"{verb.name} has no flag {spelled}", guess + _see_help(verb))


def _take(options: Options, flag: Flag, value: str | None, rest: Iterator[str]) -> None:
    if not flag.value:
        if value is not None:
            raise BadInput(f"--{flag.name} takes no value", f"Write just --{flag.name}.")
        options.flags[flag.name] = True
        return
    given = next(rest, None) if value is None else value
    if given is None or (value is None and given.startswith("--") and flag.value != "WORDS"):
        raise BadInput(f"--{flag.name} needs a value", f"Write --{flag.name}={flag.value}.")
    if not given and flag.name not in _MAY_BE_EMPTY:  # `kill --run "$RUN"` must not mean any run
        raise BadInput(f"--{flag.name} is empty", _UNSET)
    if flag.name in options.flags and not flag.repeats:
        raise BadInput(f"--{flag.name} is given twice", "Give it once.")
    options.flags[flag.name] = [*options.texts(flag.name), given] if flag.repeats else given


def _see_help(verb: Verb) -> str:
    return f"See `orch {verb.name} --help`."
