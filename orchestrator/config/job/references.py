"""Check that every placeholder will have a value, and that the values given are used."""

from collections.abc import Collection, Iterator
from functools import cache

from orchestrator.config.job.overlay import SET
from orchestrator.config.job.roles import HostSelection
from orchestrator.config.job.sweep import swept_keys
from orchestrator.config.problems import Place, Problems, nearest, quote
from orchestrator.config.schema.shapes import Section
from orchestrator.core.command.placeholders import BUILT_IN, ROLE_FACTS, Reference, references
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Job, Role

_RUN_WIDE = ("run", "trial")
_WHERE_USED = "Placeholders work in command, env, logdir, workdir and done.file."
Template = tuple[Place, str]  # A template is a text that may hold placeholders, with its place.


def check_references(
    job: Job, section: Section, selection: HostSelection, problems: Problems
) -> set[str]:
    """Return the names that placeholders use."""
    found_in = cache(lambda text: list(dict.fromkeys(references(text))))
    roles = section.section("roles")
    used = _check_logdir(job, section, problems)
    host_templates = cache(lambda names: _host_templates(names, selection))
    for role in job.roles:
        own = roles.section(role.name)
        scope = _Scope(job, role, section, own)
        scope.check_names(problems)
        templates = list(_role_templates(section, own))
        templates.extend(host_templates(tuple(role.hosts)))
        places = {each: place for place, text in reversed(templates) for each in found_in(text)}
        for reference, place in places.items():
            used |= {reference.name, reference.key or ""}
            with problems.at(place):
                scope.check(reference)
    return used


def check_used(section: Section, used: set[str], problems: Problems) -> None:
    settings = {key: place for key, place in section.section("vars").places.items() if place == SET}
    swept = swept_keys(section)
    for key, place in ({key: swept.at(key) for key in swept.values} | settings).items():
        if key not in used:
            close = nearest(key, used - set(BUILT_IN))
            hint = f"Did you mean {quote(close)}?" if close else _WHERE_USED
            problems.add(place, f"nothing uses {{{key}}}", hint)


def _role_templates(job: Section, role: Section) -> Iterator[Template]:
    owner = role if "command" in role else job
    command = owner.get("command", [])
    words = [command] if isinstance(command, str) else command
    for text in words:
        yield owner.at("command"), text
    yield from _env_templates(job.section("env") | role.section("env"))
    yield job.at("workdir"), job.get("workdir", "")
    yield role.section("done").at("file"), role.section("done").get("file", "")


def _host_templates(names: tuple[str, ...], selection: HostSelection) -> list[Template]:
    sections = selection.inventory.sections
    found: dict[str, Place] = {}
    seen: set[int] = set()  # The hosts of a range share one section.
    for name in names or (host.name for host in selection.hosts):
        if host := sections.get(name, sections.get("")):
            found.setdefault(host.get("workdir", ""), host.at("workdir"))
            env = host.get("env")
            if env and id(env) not in seen:
                seen.add(id(env))
                found.update((text, place) for place, text in _env_templates(env))
    return [(place, text) for text, place in found.items()]


def _env_templates(env: Section) -> Iterator[Template]:
    return ((env.places[name], text) for name, text in env.values.items() if text and "{" in text)


def _check_logdir(job: Job, section: Section, problems: Problems) -> set[str]:
    known = [*_RUN_WIDE, *section.section("vars").places, *swept_keys(section).places]
    found = dict.fromkeys(references(job.logdir or ""))
    for name, key in found:
        if name not in known or key:
            close = nearest(name, known) if name not in BUILT_IN else None
            problems.add(
                section.at("logdir"),
                f"logdir is shared by all processes, and has no {_format(Reference(name, key))}",
                f"Did you mean {{{close}}}?"
                if close
                else "It may use {run}, {trial}, and the job's vars, matrix and sample.",
            )
    return {reference.name for reference in found}


def _format(reference: Reference) -> str:
    name = reference.name[:60]
    return f"{{{name}[{reference.key[:60]}]}}" if reference.key else f"{{{name}}}"


class _Scope:
    """A scope holds the names that one role's processes have values for."""

    def __init__(self, job: Job, role: Role, section: Section, own: Section) -> None:
        self._job = job
        self._role = role
        self._axes = [
            section.section("sample"),
            section.section("matrix"),
            own.section("each"),
            own.section("matrix"),
        ]
        self._vars = section.section("vars") | own.section("vars")
        self._role_placeholders = {
            f"{other.name}_{fact}": (other, fact) for other in job.roles for fact in ROLE_FACTS
        }
        self._given = [key for each in (self._vars, *self._axes) for key in each.places]
        self._known = {*BUILT_IN, *self._role_placeholders, *self._given}
        if job.after_run is not None:
            self._known.add("after")
        # Where a whole mapping was refused, any name may have been in it.
        self._is_incomplete = any(
            key in owner and key not in owner.values
            for owner in (section, own)
            for key in ("vars", "each", "matrix", "sample")
        )

    def check_names(self, problems: Problems) -> None:
        # A plain variable in a file is a default that a list replaces. One from --set must win.
        seen = {key: place for key, place in self._vars.places.items() if place == SET}
        for axes in self._axes:
            for key, place in axes.places.items():
                if key in seen:
                    message = f"{key} gets values both here and from {seen[key]}"
                    hint = "Give it in one place; --matrix and --each replace a file's list."
                    problems.add(place, message, hint)
                seen[key] = place
        for key, place in (self._vars.places | seen).items():
            if key in self._role_placeholders:
                message = f"{{{key}}} is a built-in placeholder"
                problems.add(place, message, "Choose another name.")

    def check(self, reference: Reference) -> None:
        shown = _format(reference)
        if reference.name not in self._known:
            if self._is_incomplete:
                return
            if owner := self._find_owner(reference.name):
                raise BadInput(
                    f"{shown} has a value in {owner}, but not in {self._role.name}",
                    f"Give {self._role.name} its own command, or a default in `vars`.",
                )
            if reference.name == "after":
                raise BadInput("{after} has no value", "Name the earlier run with --after RUN.")
            close = nearest(reference.name, sorted(self._known))
            first = f"Did you mean {{{close}}}?" if close else "Define it in `vars` or with --set."
            raise BadInput(
                f"unknown placeholder {shown}",
                f"{first} For the braces as text, write {{{shown}}}.",
            )
        target, fact = self._role_placeholders.get(reference.name, (None, ""))
        if target is None or fact not in ("address", "port"):
            if reference.key:
                hint = "Only {ROLE_address[k]} and {ROLE_port[k]} do."
                raise BadInput(f"{shown} cannot take an index", hint)
        elif self._role.count != 0:
            if target.count == 0:
                message = f"{shown} has no value, because the count of {target.name} is 0"
                raise BadInput(message, f"Give {target.name} a process, or do not refer to it.")
            if reference.key:
                self._check_index(shown, reference.key, target)

    def _find_owner(self, name: str) -> str | None:
        owners = (
            role.name
            for role in self._job.roles
            if name in role.vars or (role.values and name in role.values[0])
        )
        return next(owners, None)

    def _check_index(self, shown: str, key: str, target: Role) -> None:
        limit = target.count if isinstance(target.count, int) and not target.fills_gpus else None
        for value in self._possible_values(shown, key):
            is_number = value.isascii() and value.isdigit() and len(value) < 10
            if not is_number or (limit is not None and int(value) >= limit):
                raise BadInput(
                    f"{shown} asks for index {quote(value)}, which {target.name} does not have",
                    f"Its indices go from 0 {'up' if limit is None else f'to {limit - 1}'}.",
                )

    def _possible_values(self, shown: str, key: str) -> Collection[str]:
        """Return what the key will hold, as far as that is known before placement."""
        role = self._role
        if key.isdigit():
            return [key]
        if key == "index":
            return [str(role.count - 1)] if isinstance(role.count, int) else []
        if key not in self._given:
            close = nearest(key, ["index", *self._given])
            hint = f"Did you mean {quote(close)}?" if close else ""
            raise BadInput(
                f"the index in {shown} must be a number, index or a name of your own", hint
            )
        if key in role.vars:
            return [role.vars[key]]
        swept = self._job.matrix.get(key) or self._job.sample.get(key)
        return swept or [row[key] for row in role.values if key in row]
