"""Turn a role whose command calls a launcher into one whose processes are the ranks."""

import shlex
from pathlib import Path

from orchestrator.config.document import Scalar
from orchestrator.config.job.launch import accelerate, deepspeed, torchrun
from orchestrator.config.job.launch.line import (
    ASSIGNMENT,
    Line,
    Word,
    find_launcher,
    leading_variables,
)
from orchestrator.config.job.launch.options import UNTOUCHED, Launch, Options, split_cards
from orchestrator.config.job.sweep import swept_keys
from orchestrator.config.problems import Place, Problems, quote
from orchestrator.config.schema import scalars
from orchestrator.config.schema.shapes import Section
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import PER_GPU, PER_HOST, Command, Env

_VISIBLE = "CUDA_VISIBLE_DEVICES"
# A launcher overwrites these, so what a line says of them must not reach the ranks.
_GROUP_VARIABLES = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT"),
)


def read_launch_lines(job: Section, project: Path, problems: Problems) -> list[str]:
    """Change the job's roles to what their commands ask for, and say how each was read."""
    roles = job.section("roles").values
    active = [name for name, role in roles.items() if role.get("count") != 0]
    notes = []
    for name in active:
        role = roles[name]
        owner = role if "command" in role else job
        command = owner.get("command")
        if not command:
            continue
        editor = _RoleEditor(name, job, owner.at("command"), problems)
        line = find_launcher(command)
        with problems.at(owner.at("command")):
            if line and job.get("framework") != "none":
                _check_holds_ranks(name, active, line, job)
                notes.append(editor.read_launcher(line, isinstance(command, str), project))
                job.values["framework"] = "torch"
            elif not isinstance(command, str) and ASSIGNMENT.match(command[0]):
                editor.read_variables(command)
            else:
                _check_cards_are_reserved(command, role)
    return notes


def _check_cards_are_reserved(command: Command, role: Section) -> None:
    """Refuse a command that would move itself to cards that the role does not name."""
    reserved = {card.rpartition(":")[2] for card in role.get("cards", [])}
    for name, value in leading_variables(command):
        cards = split_cards(value) if name == _VISIBLE else []
        if any(card.isdecimal() and card not in reserved for card in cards):
            raise BadInput(
                f"{_VISIBLE} is set from the cards reserved for each process",
                "Remove it from the command, and use `gpus` or `cards` (--gpus, --cards).",
            )


def _check_holds_ranks(name: str, active: list[str], line: Line, job: Section) -> None:
    if job.get("framework", "torch") != "torch":
        message = f"{line.launcher} starts PyTorch, but the framework is {job.get('framework')}"
        raise BadInput(message, "Leave the framework out.")
    if name != "worker" and "worker" in active:
        message = f"{name} calls {line.launcher}, but only `worker` can hold the job's ranks"
        raise BadInput(message, f"Give {name} another command. {UNTOUCHED}")


class _RoleEditor:
    def __init__(self, name: str, job: Section, place: Place, problems: Problems) -> None:
        self._name = name
        self._role = job.section("roles").section(name)
        self._job = job
        self._place = place
        self._problems = problems

    def read_variables(self, command: list[str]) -> None:
        """Move the VAR=value words that lead a plain command into the role's `env`."""
        words = list(command)
        env: Env = {}
        while words and ASSIGNMENT.match(words[0]):
            name, _, value = words.pop(0).partition("=")
            env[name] = value
        if not words:
            raise BadInput("there are variables, but no program", "Name it after them.")
        if (visible := env.pop(_VISIBLE, None)) is not None:
            cards = split_cards(visible)
            if len(cards) > 1 or (cards and self._role.get("count", 1) != 1):
                raise BadInput(
                    f"{_VISIBLE} is set from the cards reserved for each process",
                    f"Type: --gpus {len(cards)} -- {shlex.join(_without_visible(command))}",
                )
            self._set_cards(cards)
        self._set_env(env)
        self._set("command", words)

    def read_launcher(self, line: Line, is_bash: bool, project: Path) -> str:
        options, launch = _read_options(line, project)
        interpreter = line.python
        if options.take("no_python"):
            interpreter = []
        elif options.take("module"):
            interpreter = [*line.python, Word.of("-m")]
        options.refuse_the_rest()
        if _VISIBLE + "=" in line.before:
            raise BadInput(
                f"{_VISIBLE} is set from the cards reserved for the ranks",
                "Remove it from the command, or name the cards with --cards.",
            )
        _check_surroundings(line)
        lead = _take_variables(line.lead, launch, options)
        self._set_nodes(launch, line)
        self._set_count(launch, line)
        if line.once_only and self._role.get("count") != 1:
            alone = " ".join(word.bash for word in [*line.lead, *line.call, *line.arguments])
            raise BadInput(
                f"every rank of {line.launcher} would run {quote(line.once_only)}",
                "Each rank has a log already, and `install` runs once on each host. "
                f"Type: {alone.removesuffix(line.once_only).rstrip()}",
            )
        if launch.cards is not None:
            self._set_cards(launch.cards)
        if launch.restarts is not None:
            self._agree("restarts", launch.restarts, line)
        self._set_env(launch.env)
        if launch.setup:
            setup = self._role.get("setup", self._job.get("setup", ""))
            self._set("setup", f"{launch.setup}\n{setup}".rstrip())
        script, *arguments = options.script
        if launch.local_rank_option:
            option = f"{launch.local_rank_option}=$LOCAL_RANK"
            arguments.insert(0, Word(f'"{option}"', option))
        words = [*lead, *interpreter, script, *arguments]
        command: Command = [word.text for word in words]
        if is_bash or launch.local_rank_option:
            command = line.with_words(words)
        self._set("command", command)
        size = self._describe_size()
        note = f"Read {line.launcher} as {size}, each running: {' '.join(w.bash for w in words)}."
        if options.replaced:
            note += f" Our own addresses, ports and logs replace {', '.join(options.replaced)}."
        return f"{note} {launch.remark}".rstrip()

    def _set_nodes(self, launch: Launch, line: Line) -> None:
        role = self._role
        slurm_nodes = role.section("slurm").get("nodes", "")
        is_open = not (launch.ranks or launch.ranks_per_host or launch.cards)
        if launch.nodes:
            self._agree("nodes", launch.nodes, line)
        elif "nodes" in role:
            return
        elif slurm_nodes.isdecimal():
            self._set("nodes", int(slurm_nodes))
        elif not (is_open and self._has_size):
            self._set("nodes", 1)

    @property
    def _has_size(self) -> bool:
        return "count" in self._role or "cards" in self._role

    def _set_count(self, launch: Launch, line: Line) -> None:
        role = self._role
        for key in ("each", "matrix"):
            if role.section(key).places:
                raise BadInput(
                    f"a role's `{key}` makes processes, but those of {line.launcher} are its ranks",
                    "For a group of ranks for each value, use the job's `matrix` (--matrix).",
                )
        nodes = role.get("nodes", 1)
        count = launch.ranks_per_host * nodes if launch.ranks_per_host else launch.ranks
        if launch.cards:
            if not count:  # Unless it is told more, torchrun starts one rank for all the cards.
                count = len(launch.cards) if launch.fills_cards else role.get("count", nodes)
            if nodes > 1 or count != len(launch.cards):
                raise BadInput(
                    f"the line names the cards {','.join(launch.cards)} for "
                    f"{_count(count, 'rank')} on {_count(nodes, 'host')}",
                    "Leave the cards out: each rank gets a free one, or as many as --gpus says.",
                )
        if count:
            self._agree("count", count, line)
        elif self._has_size:
            return
        elif not launch.fills_cards or launch.cards == [] or role.get("gpus") == 0:
            self._set("count", nodes)
        elif self._name != "worker" or swept_keys(self._job).places or "gpus" in role:
            # Any other role fills the cards by default, and also runs on hosts that have none.
            self._set("count", PER_GPU)

    def _describe_size(self) -> str:
        role = self._role
        count = role.get("count", len(role.get("cards", [])) or PER_GPU)
        words = {PER_GPU: "a rank for each card", PER_HOST: "a rank for each host"}
        size = words.get(count) or _count(count, "rank")
        if role.get("gpus", 0) > 1:
            size += f" ({role.get('gpus'):g} cards to a rank)"
        return f"{size} on {_count(role.get('nodes'), 'host')}" if "nodes" in role else size

    def _agree(self, key: str, value: int, line: Line) -> None:
        if self._role.get(key, value) != value:
            raise BadInput(
                f"{line.launcher} is asked for a `{key}` of {value}, "
                f"but {self._role.at(key)} says {self._role.get(key)}",
                "Keep only one of the two.",
            )
        self._set(key, value)

    def _set_cards(self, cards: list[str]) -> None:
        for key in ("cards", "gpus"):
            if key in self._role and (cards or self._role.get(key)):
                message = f"the line chooses its cards, and so does {self._role.at(key)}"
                raise BadInput(message, "Keep only one of the two.")
        if not cards:
            self._set("gpus", 0)
        elif all(scalars.CARD.read(self._text(c), "the card", self._problems) for c in cards):
            self._set("cards", cards)

    def _set_env(self, env: Env) -> None:
        for name in env:
            scalars.VARIABLE.read(self._text(name), "the variable", self._problems)
        added = Section(self._place, dict(env), dict.fromkeys(env, self._place))
        self._set("env", self._role.section("env") | added)

    def _text(self, text: str) -> Scalar:
        return Scalar(self._place, text, plain=False)

    def _set(self, key: str, value: object) -> None:
        self._role.values[key] = value
        self._role.places.setdefault(key, self._place)


def _read_options(line: Line, project: Path) -> tuple[Options, Launch]:
    if line.launcher == "accelerate launch":
        options = Options(line, accelerate.SYNTAX)
        return options, accelerate.read(options, project)
    if line.launcher == "deepspeed":
        options = Options(line, deepspeed.SYNTAX)
        return options, deepspeed.read(options)
    options = Options(line, torchrun.SYNTAX)
    return options, torchrun.read(options)


def _check_surroundings(line: Line) -> None:
    if second := find_launcher(line.after):
        raise BadInput(
            f"the command calls {second.launcher} after {line.launcher}, but a role is one group",
            "Deploy the second by itself, with --after.",
        )
    if line.after.strip() == "&":
        message = f"`&` would end each rank of {line.launcher} as soon as it began"
        raise BadInput(message, "Remove it. A run goes on by itself after the deploy.")
    for name, _ in leading_variables(line.before):
        if name in _GROUP_VARIABLES:
            raise BadInput(f"{name} is set for each rank already", "Remove it from the command.")


def _take_variables(lead: list[Word], launch: Launch, options: Options) -> list[Word]:
    """Move the variables ahead of the launcher into the launch, and return the other words."""
    kept: list[Word] = []
    env: Env = {}
    for word in lead:
        name, _, value = word.text.partition("=")
        if name == _VISIBLE:
            if launch.cards is None:
                launch.cards = split_cards(value)
        elif name in _GROUP_VARIABLES:
            options.replaced.append(name)
        elif ASSIGNMENT.match(word.text) and word.is_literal and not kept:
            env[name] = value
        else:
            kept.append(word)
    launch.env = env | launch.env
    return kept


def _without_visible(command: list[str]) -> list[str]:
    return [word for word in command if not word.startswith(f"{_VISIBLE}=")]


def _count(number: int | str, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
