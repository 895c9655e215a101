"""Run the `orch` program. This is the one place where a verb's outcome becomes an exit code."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from orchestrator.cli import completion
from orchestrator.cli.parse import Options, VerbCommand, format_help, parse
from orchestrator.cli.ui.console import Console
from orchestrator.cli.verbs import VERBS, Verb
from orchestrator.config.problems import nearest
from orchestrator.core.errors import BadInput, OrchestratorError

if TYPE_CHECKING:
    from orchestrator.client.desk import Desk

INTERRUPTED = 130
_PIPE_CLOSED = 141
_FINISH_NO_KILL_FIRST = ("init", "export", "kill")


def main() -> NoReturn:
    sys.exit(run_guarded(Console("orch"), lambda: _dispatch(sys.argv[1:])))


def _dispatch(argv: list[str]) -> int:
    match argv:
        case ["--version", *_]:
            from importlib.metadata import version

            print(f"orchestrator {version('orchestrator')}")
        case ["completion", *arguments]:
            print(completion.get_script(arguments))
        case ["--complete", *words]:
            print("\n".join(completion.complete_line(_build_group(), words)))
        case ["help", name, *_] if name not in ("-h", "--help"):
            return _dispatch([name, "--help"])
        case [] | ["help" | "-h" | "--help" | "-l" | "--list", *_]:
            print(click.Context(_build_group(), info_name="orch").get_help())
        case _:
            position = _find_verb(argv)
            verb = VERBS[argv[position]]
            return execute("orch", verb, parse(verb, argv[:position] + argv[position + 1 :]))
    return 0


def _find_verb(argv: list[str]) -> int:
    """Return the verb's position. As with `inv`, flags may stand before it."""
    for position, word in enumerate(argv):
        if word in VERBS and (position == 0 or argv[0].startswith("-")):
            return position
    hint = "`orch --help` lists them."
    if close := nearest(argv[0], VERBS):
        hint = f"Did you mean {close}? {hint}"
    raise BadInput(f"there is no verb {argv[0]!r}", hint)


class _VerbGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Keep the order of the table, which has the most used verbs first."""
        return list(self.commands)


def _build_group() -> click.Group:
    """Build the commands of all verbs, which only the overview and completion need."""
    group = _VerbGroup(
        "orch",
        subcommand_metavar="VERB [OPTIONS]",
        options_metavar="",
        add_help_option=False,
        epilog="`orch VERB --help` has each verb's flags, and an example.",
    )
    for verb in VERBS.values():
        command = VerbCommand(verb)
        command.short_help = verb.summary
        group.add_command(command)
    shell = click.Argument(["shell"], type=click.Choice(list(completion.SCRIPTS)))
    about = 'For Tab in bash or zsh: eval "$(orch completion bash)"'
    group.add_command(click.Command("completion", params=[shell], short_help=about))
    return group


def execute(program: str, verb: Verb, options: Options) -> int:
    """Run a verb for `orch` or `inv`, and return its exit code."""
    console = Console(program, options.on("quiet"), options.on("verbose"), options.on("json"))

    def run() -> int:
        if options.on("help"):
            print(format_help(program, verb))
            return 0
        # Imports make many objects and no garbage, and the exit would walk them all.
        gc.freeze()
        gc.set_threshold(50_000)
        from orchestrator.cli.ui.progress import ProgressReporter
        from orchestrator.cli.ui.prompts import terminal_prompts
        from orchestrator.client.desk import Desk

        command = import_module(f"orchestrator.cli.commands.{verb.name.replace('-', '_')}")
        inventory = options.text("inventory")
        dry = options.on("dry-run")
        command_line = [program, verb.name, *_spell_options(options)]
        with (
            terminal_prompts(console) as prompts,
            Desk(
                Path.cwd(), inventory, ProgressReporter(console), prompts, dry, command_line
            ) as desk,
        ):
            if verb.name not in _FINISH_NO_KILL_FIRST:
                _finish_owed_kills(desk)
            code = int(command.run(desk, console, options))
            # `kill` finishes earlier kills last, so that its own --grace and --signal count.
            if verb.name == "kill":
                _finish_owed_kills(desk)
        gc.freeze()
        return code

    return run_guarded(console, run)


def _spell_options(options: Options) -> list[str]:
    """Spell out the verb's options, since `sys.argv` may hold other tasks and their secrets."""
    words = list(options.words)
    for name, given in options.flags.items():
        values = given if isinstance(given, list | tuple) else [given]
        for value in values:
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


def run_guarded(console: Console, run: Callable[[], int]) -> int:
    """Call `run`, and turn whatever it raises into a message and an exit code."""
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
