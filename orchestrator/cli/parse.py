"""Build a Click command from each verb of the table, and read a command line with it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import click

from orchestrator.cli import completion
from orchestrator.cli.verbs import INVOKE_DRY, Flag, Verb
from orchestrator.core.errors import BadInput

_UNSET_HINT = "If it comes from a shell variable, check that this is set."
_WHAT = "WHAT is a process (w-3), a role (worker), a trial (t7, t7/w-0), or a run's name or id."
_LARGEST_NUMBER = 10**12


class Options:
    """Options hold what a verb was given: flags by name, arguments, and the command after --."""

    def __init__(
        self, flags: Mapping[str, Any], words: Sequence[str] = (), command: Sequence[str] = ()
    ) -> None:
        self.flags = dict(flags)
        self.words = list(words)
        self.command = list(command)
        self.next_task = ""  # Under `inv`, this is the verb that follows on the line.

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

    def number(self, name: str, least: int = 0, most: int = _LARGEST_NUMBER) -> int | None:
        text = self.text(name)
        if text is None:
            return None
        if text.isdecimal() and len(text) < 20 and least <= int(text) <= most:
            return int(text)
        end = f"to {most}" if most < _LARGEST_NUMBER else "up"
        raise BadInput(f"--{name} is {text!r}", f"Give a whole number from {least} {end}.")


class VerbCommand(click.Command):
    """Click splits the verb's flags with this command, and writes its help and completions."""

    def __init__(self, verb: Verb) -> None:
        params: list[click.Parameter] = [_build_option(flag) for flag in verb.flags]
        params.append(click.Option([*INVOKE_DRY, "invoke_dry"], is_flag=True, hidden=True))
        params.append(click.Option(["-h", "--help"], is_flag=True, help="Show this help"))
        complete = partial(completion.complete_argument, verb)
        params.append(click.Argument(["words"], nargs=-1, shell_complete=complete))
        about = f"{verb.summary}. {_WHAT}" if verb.word == "WHAT" else f"{verb.summary}."
        super().__init__(verb.name, params=params, help=about, add_help_option=False)
        self.verb = verb

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        pieces = ["[OPTIONS]"]
        if self.verb.word:
            pieces.insert(0, f"[{self.verb.word}]")
        if self.verb.takes_command:
            pieces.append("[-- COMMAND...]")
        return pieces

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        program = ctx.find_root().info_name
        with formatter.section("Examples"):
            for example in self.verb.examples:
                formatter.write(f"  {program} {example}\n")


def format_help(program: str, verb: Verb) -> str:
    root = click.Context(click.Group(), info_name=program)
    return click.Context(VerbCommand(verb), root, info_name=verb.name).get_help()


def parse(verb: Verb, argv: Sequence[str]) -> Options:
    """Read the words that follow the verb. Raise BadInput, with a hint, if they are wrong."""
    # Click would mix the words after -- with the verb's own arguments.
    end = argv.index("--") if "--" in argv else len(argv)
    try:
        params = VerbCommand(verb).make_context(verb.name, list(argv[:end])).params
    except click.UsageError as error:
        raise BadInput(error.format_message(), _see_help(verb)) from None
    if params["help"]:
        return Options({"help": True})
    options = Options({}, params["words"], argv[end + 1 :])
    for flag in verb.flags:
        given = params[flag.name.replace("-", "_")]
        if given and flag.metavar:
            _check_values(flag, given, argv[:end])
            options.flags[flag.name] = list(given) if flag.repeats else given[0]
        elif given:
            options.flags[flag.name] = True
    if params["invoke_dry"]:
        options.flags["dry-run"] = True
    _check_arguments(verb, options.words)
    if options.command and not verb.takes_command:
        raise BadInput(f"{verb.name} takes no command after --", _see_help(verb))
    if verb.takes_command and "--" in argv and not options.command:
        raise BadInput("no command follows --", "Add one, or leave out the --.")
    return options


def _build_option(flag: Flag) -> click.Option:
    names = [f"--{flag.name}"]
    if flag.short:
        names.append(f"-{flag.short}")
    if not flag.metavar:
        return click.Option(names, is_flag=True, help=flag.help)
    return click.Option(
        names,
        multiple=True,  # Otherwise Click silently keeps the last value of a flag given twice.
        metavar=flag.metavar,
        help=f"{flag.help}; repeatable" if flag.repeats else flag.help,
        shell_complete=partial(completion.complete_value, flag),
    )


def _check_values(flag: Flag, values: Sequence[str], argv: Sequence[str]) -> None:
    """Refuse the slips that Click lets through."""
    for value in values:
        # With RUN unset, `kill --run $RUN --dry-run` must not take --dry-run for a run's name.
        is_next_flag = value.startswith("--") and f"--{flag.name}={value}" not in argv
        if is_next_flag and flag.metavar != "WORDS":
            raise BadInput(f"--{flag.name} needs a value", f"Write --{flag.name}={flag.metavar}.")
        # Nor must `kill --run "$RUN"` mean any run.
        if not value and flag.name not in ("args", "setup", "grep"):
            raise BadInput(f"--{flag.name} is empty", _UNSET_HINT)
    if len(values) > 1 and not flag.repeats:
        raise BadInput(f"--{flag.name} is given twice", "Give it once.")


def _check_arguments(verb: Verb, words: list[str]) -> None:
    if "" in words:
        raise BadInput(f"{verb.name} got an empty word", _UNSET_HINT)
    allowed = 1 if verb.word else 0
    if len(words) <= allowed or verb.word.endswith("..."):
        return
    extra = words[allowed]
    hint = _see_help(verb)
    if verb.takes_command:
        hint = f"Put a command after --: {verb.name} -- {extra} ..."
    raise BadInput(f"{verb.name} does not expect {extra!r}", hint)


def _see_help(verb: Verb) -> str:
    return f"See `orch {verb.name} --help`."
