"""A verb as an Invoke task.

Invoke has no optional positional, takes unknown flags for its own, takes a value that looks like a
flag for one, and exits 1 on a mistake. So we read the verb's part of the command line ourselves,
and give Invoke just enough positionals to pass over it.
"""

import os
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from orchestrator.cli.parse import INVOKE_DRY, Options, parse
from orchestrator.cli.verbs import VERBS, Verb
from orchestrator.core.errors import BadInput


class VerbTask(Task[Callable[..., None]]):
    def __init__(self, verb: Verb) -> None:
        def body(context: Context, /, *words: str, **given: Any) -> None:
            from orchestrator.cli.main import execute

            if "token_0" in given:
                options = self._options()
            else:  # typed with no flags, or called from another task
                flags = {name.replace("_", "-"): value for name, value in given.items()}
                options = Options(flags, words, _command_for(verb))
            options.flags["dry-run"] = options.on("dry-run") or context.config.run.dry
            options.next_task = _next_task(verb)
            if code := execute("inv", verb, options):
                raise Exit(code=code)

        body.__doc__ = f"{verb.summary}."
        super().__init__(body, name=verb.name)
        self.verb = verb

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        words, spans = _words(), _spans(self.verb)
        if not spans and "--complete" not in words:
            return []  # Invoke would copy them all several times, for a task that is not run
        if "--complete" in words:
            return [
                Argument(
                    names=(flag.name, *filter(None, [flag.short])),
                    kind=list if flag.repeats else str if flag.value else bool,
                    help=flag.help,
                )
                for flag in self.verb.flags
            ]
        own = words[spans[0]]
        # After a task of the user's, our name may be just its argument: only Invoke can tell.
        if next(word for word in words if word[:1] != "-") in VERBS:
            self._options()
        if any(word in INVOKE_DRY and before != "--args" for before, word in _pairs(own)):
            os.environ["INVOKE_RUN_DRY"] = "1"  # it holds for every task on the line
        count = sum(map(_tokens, own))
        return [Argument(f"token_{number}", positional=True) for number in range(count)]

    def _options(self) -> Options:
        """Exits if our part of the command line is wrong, or asks for help."""
        from orchestrator.cli.main import execute
        from orchestrator.cli.ui.console import Console

        words, (span, *others) = _words(), _spans(self.verb)
        try:
            if others:
                raise BadInput(f"{self.verb.name} is given twice", "Make it two commands.")
            options = parse(self.verb, words[span] + _command() * (span.stop == len(words)))
        except BadInput as error:
            Console("inv").error(error)
            sys.exit(error.exit_code)
        if options.on("help") or words[: span.start - 1][-1:] in (["-h"], ["--help"]):
            sys.exit(execute("inv", self.verb, Options({"help": True})))
        return options


def _words() -> list[str]:
    return sys.argv[1 : len(sys.argv) - len(_command())]


def _command() -> list[str]:
    """From `--` on. Invoke would join these words into one."""
    return sys.argv[sys.argv.index("--") :] if "--" in sys.argv else []


def _command_for(verb: Verb) -> list[str]:
    """The words after `--`, unless a later verb on the line takes them."""
    last = len(_words())
    rivals = [each for each in VERBS.values() if each.takes_command and each is not verb]
    is_taken = any(span.stop == last for each in rivals for span in _spans(each))
    if not verb.takes_command or (is_taken and _spans(verb)):
        return []
    return _command()[1:]


def _spans(verb: Verb) -> list[slice]:
    """Where the verb stands as a task, the words up to the next of our tasks."""
    words = _words()
    takes_value = {f"--{flag.name}" for each in VERBS.values() for flag in each.flags if flag.value}
    pairs = enumerate(_pairs(words))
    starts = [at for at, (before, word) in pairs if word in VERBS and before not in takes_value]
    ends = [*starts[1:], len(words)]
    return [
        slice(at + 1, end) for at, end in zip(starts, ends, strict=False) if words[at] == verb.name
    ]


def _next_task(verb: Verb) -> str:
    words = _words()
    return next((words[span.stop] for span in _spans(verb) if span.stop < len(words)), "")


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    return pairwise(["", *words])


def _tokens(word: str) -> int:
    """Into how many Invoke's parser splits it."""
    if word[:1] == "-" and "=" in word:
        return 1 + _tokens(word.partition("=")[2])
    return len(word) - 1 if word[:1] == "-" and word[:2] != "--" and len(word) > 2 else 1
