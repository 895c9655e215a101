"""Make each verb an Invoke task.

Invoke has no optional positional, takes unknown flags for its own, takes a value that looks like a
flag for one, and exits 1 on a mistake. So Click reads the verb's part of the command line, as
for `orch`, and Invoke gets just enough positionals to pass over it. Click is imported only once a
verb is used, which keeps `inv --list` light.
"""

import os
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from orchestrator.cli.verbs import INVOKE_DRY, VERBS, Flag, Verb
from orchestrator.core.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.cli.parse import Options


class VerbTask(Task[Callable[..., None]]):
    def __init__(self, verb: Verb) -> None:
        def body(context: Context, /, *words: str, **given: Any) -> None:
            from orchestrator.cli.main import execute
            from orchestrator.cli.parse import Options

            if "token_0" in given:
                options = self._parse()
            else:  # The verb was typed with no flags, or another task called it.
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
        words = _words()
        spans = _find_spans(self.verb)
        if "--complete" in words:
            return [_build_argument(flag) for flag in self.verb.flags]
        if not spans:
            return []  # Invoke would copy the arguments several times, for a task that is not run.
        own_words = words[spans[0]]
        # After a task of the user's, our name may be just its argument. Only Invoke can tell.
        first_task = next(word for word in words if not word.startswith("-"))
        if first_task in VERBS:
            self._parse()
        pairs = _pair_with_previous(own_words)
        if any(word in INVOKE_DRY and previous != "--args" for previous, word in pairs):
            os.environ["INVOKE_RUN_DRY"] = "1"  # A dry run holds for every task on the line.
        count = sum(map(_count_tokens, own_words))
        return [Argument(f"token_{number}", positional=True) for number in range(count)]

    def _parse(self) -> "Options":
        """Read the verb's part of the command line. Exit if it is wrong, or asks for help."""
        from orchestrator.cli.main import execute
        from orchestrator.cli.parse import Options, parse
        from orchestrator.cli.ui.console import Console

        words = _words()
        span, *repeats = _find_spans(self.verb)
        own_words = words[span]
        if span.stop == len(words):
            own_words += _remainder()
        try:
            if repeats:
                raise BadInput(f"{self.verb.name} is given twice", "Make it two commands.")
            options = parse(self.verb, own_words)
        except BadInput as error:
            Console("inv").error(error)
            sys.exit(error.exit_code)
        follows_help_flag = span.start >= 2 and words[span.start - 2] in ("-h", "--help")
        if options.on("help") or follows_help_flag:
            sys.exit(execute("inv", self.verb, Options({"help": True})))
        return options


def _build_argument(flag: Flag) -> Argument:
    """Describe a flag to Invoke, which needs that only for its completion."""
    names = (flag.name, flag.short) if flag.short else (flag.name,)
    if not flag.metavar:
        return Argument(names=names, kind=bool, help=flag.help)
    return Argument(names=names, kind=list if flag.repeats else str, help=flag.help)


def _words() -> list[str]:
    """Return the command line up to any --."""
    return sys.argv[1 : len(sys.argv) - len(_remainder())]


def _remainder() -> list[str]:
    """Return the words from -- on, which Invoke would join into one."""
    return sys.argv[sys.argv.index("--") :] if "--" in sys.argv else []


def _command_for(verb: Verb) -> list[str]:
    """Return the words after --, unless a later verb on the line takes them."""
    last = len(_words())
    others = [each for each in VERBS.values() if each.takes_command and each is not verb]
    is_taken = any(span.stop == last for each in others for span in _find_spans(each))
    if not verb.takes_command or (is_taken and _find_spans(verb)):
        return []
    return _remainder()[1:]


def _find_spans(verb: Verb) -> list[slice]:
    """For each place where the verb is a task, return the words up to the next of our tasks."""
    words = _words()
    takes_value = {
        f"--{flag.name}" for each in VERBS.values() for flag in each.flags if flag.metavar
    }
    starts = [
        position
        for position, (previous, word) in enumerate(_pair_with_previous(words))
        if word in VERBS and previous not in takes_value
    ]
    bounds = pairwise([*starts, len(words)])
    return [slice(start + 1, end) for start, end in bounds if words[start] == verb.name]


def _next_task(verb: Verb) -> str:
    words = _words()
    return next((words[span.stop] for span in _find_spans(verb) if span.stop < len(words)), "")


def _pair_with_previous(words: list[str]) -> Iterator[tuple[str, str]]:
    return pairwise(["", *words])


def _count_tokens(word: str) -> int:
    """Return the number of tokens into which Invoke's parser splits the word."""
    if word.startswith("-") and "=" in word:
        return 1 + _count_tokens(word.partition("=")[2])
    if word.startswith("-") and not word.startswith("--") and len(word) > 2:
        return len(word) - 1
    return 1
