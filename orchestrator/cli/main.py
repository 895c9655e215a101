"""The `orch` program, and the one place where a verb's outcome becomes an exit code."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from orchestrator.cli import help
from orchestrator.cli.parse import Options, nearest, parse
from orchestrator.cli.ui.console import Console
from orchestrator.cli.verbs import VERBS, Verb
from orchestrator.core.errors import BadInput, OrchestratorError

if TYPE_CHECKING:
    from orchestrator.client.desk import Desk

INTERRUPTED = 130
_PIPE_CLOSED = 141
_FINISH_NO_KILL_FIRST = ("init", "export", "kill")


def main() -> NoReturn:
    sys.exit(guarded(Console("orch"), lambda: _dispatch(sys.argv[1:])))


def _dispatch(argv: list[str]) -> int:
    if argv[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"orchestrator {version('orchestrator')}")
        return 0
    if argv[:1] in (["completion"], ["--complete"]):
        from orchestrator.cli import completion

        print(completion.answer(argv))
        return 0
    if argv[:1] == ["help"] and argv[1:]:
        argv = [argv[1], "--help"]
    if not argv or argv[0] in ("-h", "--help", "-l", "--list", "help"):
        print(help.overview("orch"))
        return 0
    at = next((at for at, word in enumerate(argv) if word in VERBS), 0) if argv[0][:1] == "-" else 0
    if argv[at] not in VERBS:
        hint = f"{nearest(argv[at], list(VERBS))}`orch --help` lists them."
        raise BadInput(f"there is no verb {argv[at]!r}", hint)
    verb = VERBS[argv.pop(at)]
    return execute("orch", verb, parse(verb, argv))


def execute(program: str, verb: Verb, options: Options) -> int:
    if options.on("help"):
        print(help.of_verb(program, verb))
        return 0
    console = Console(program, options.on("quiet"), options.on("verbose"), options.on("json"))

    def run() -> int:
        gc.freeze()  # imports make many objects and no garbage, and the exit would walk them all
        gc.set_threshold(50_000)
        from orchestrator.cli.ui.progress import ProgressReporter
        from orchestrator.cli.ui.prompts import terminal_prompts
        from orchestrator.client.desk import Desk

        command = import_module(f"orchestrator.cli.commands.{verb.name.replace('-', '_')}")
        inventory, dry = options.text("inventory"), options.on("dry-run")
        line = [program, verb.name, *_own_words(options)]
        with (
            terminal_prompts(console) as prompts,
            Desk(Path.cwd(), inventory, ProgressReporter(console), prompts, dry, line) as desk,
        ):
            if verb.name not in _FINISH_NO_KILL_FIRST:
                _finish_owed_kills(desk)
            code = int(command.run(desk, console, options))
            if verb.name == "kill":  # afterwards, so that its own --grace and --signal count
                _finish_owed_kills(desk)
        gc.freeze()
        return code

    return guarded(console, run)


def _own_words(options: Options) -> list[str]:
    """Spell out the verb's options, since `sys.argv` may hold other tasks and their secrets."""
    words = list(options.words)
    for name, given in options.flags.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is None or value is False:
                continue
            if value is True:
                words.append(f"--{name}")
            elif str(value).startswith("-"):
                words.append(f"--{name}={value}")
            else:
                words += [f"--{name}", str(value)]
    return [*words, "--", *options.command] if options.command else words


def _finish_owed_kills(desk: "Desk") -> None:
    from orchestrator.lookup.unfinished_kills import finish_owed_kills

    finish_owed_kills(desk)


def guarded(console: Console, run: Callable[[], int]) -> int:
    try:
        try:
            return run()
        finally:
            console.clear_line()
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if console.is_verbose:
            from traceback import format_exc

            console.say(format_exc())
        if not isinstance(error, OrchestratorError):
            hint = "" if console.is_verbose else "Add -v to see where it happened."
            error = OrchestratorError(f"{type(error).__name__}: {error}", hint)
        console.error(error)
        return error.exit_code
