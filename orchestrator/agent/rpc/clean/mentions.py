"""Find what a job names: its texts with their values filled in, and where their paths lead.

Nothing is run, so a path that only a program or a command substitution makes up is not found.
"""

import glob
import os
import re
import shlex
from contextlib import suppress
from itertools import islice, product
from typing import Dict, Iterable, Iterator, List, Set

from orchestrator.core.command import placeholders
from orchestrator.core.command.process import experiment_copies, own_workdir
from orchestrator.core.model.job import Role
from orchestrator.core.model.plan import Plan, PlannedHost

_SEPARATORS = r"""[\s=:,;'"`()<>|&@\[\]{}]+"""
_VARIABLE = r"\$(?:(\w+)|\{(\w+)\})"
_ASSIGNMENT = r"""\b(\w+)=("[^"]*"|[^\s;]+)"""
_CHANGE_OF_FOLDER = r"""\b(?:cd|pushd)\s+("[^"]*"|'[^']*'|[^\s;&|)]+)"""
_MOST_FILLINGS = 10_000  # One text is filled in at most this many ways.
_MOST_MATCHES = 5_000  # One pattern matches at most this many paths.
_MOST_PER_HOST = 16  # We assume this many processes where the count follows the cards.
_MOST_LINKS = 40  # Linux follows no more links in one path.


def of_plan(plan: Plan, host: str) -> Set[str]:
    found = {plan.after.run} if plan.after else set()
    for planned_host in plan.sites:
        if planned_host.host.name == host:
            for role in plan.job.roles:
                found |= _of_role(plan, planned_host, role)
    return found


def of_paths(paths: Iterable[str]) -> Set[str]:
    """Return the paths, what they match as patterns, and all that links on their way lead to."""
    found: Set[str] = set()
    for path in paths:
        with suppress(ValueError):  # A text with a null character is no path.
            for match in [path, *islice(glob.iglob(path), _MOST_MATCHES)]:
                found.update(_way_to(match))
    return found


def _of_role(plan: Plan, planned_host: PlannedHost, role: Role) -> Set[str]:
    job = plan.job
    values = _values(plan, planned_host, role)
    command = role.command_texts
    scripts = [*command, planned_host.host.setup, job.setup, role.setup, job.install, *job.windows]
    templates = [*scripts, role.done_file or "", job.logdir or "", *job.sync.links.values()]
    if job.tensorboard:
        templates += job.tensorboard.args
    texts = {text for template in templates for text in _each_filling(template, values)}
    texts.update(value for each in values.values() for value in each)

    variables = {name: {value} for name, value in os.environ.items()}
    for env in (planned_host.host.env, job.env, role.env):
        for name, template in env.items():
            variables[name] = set(_each_filling(template or "", values))
            texts |= variables[name]
    for script in scripts:
        for name, template in re.findall(_ASSIGNMENT, script):
            variables.setdefault(name, set()).update(_each_filling(template.strip('"'), values))
    for _ in range(2):  # One variable is often made of another.
        texts = {expanded for text in texts for expanded in _each_expansion(text, variables)}

    workdir = own_workdir(job, planned_host)
    if workdir is None:
        # Trials' copies are alike, so the first stands for all.
        copies = experiment_copies(plan, planned_host, job.trials()[:1])
        bases = {
            plan.folders(planned_host.host.name).code,
            *(c.code for c in islice(copies.values(), 1)),
        }
    else:
        bases = {
            planned_host.expand(text, planned_host.home) for text in _each_filling(workdir, values)
        }
    entered = {word.strip("'\"") for text in texts for word in re.findall(_CHANGE_OF_FOLDER, text)}
    bases |= {planned_host.expand(word, base) for word in entered for base in bases}
    words = {os.path.expanduser(word) for text in texts for word in _words(text)}
    return texts | of_paths(bases | {os.path.join(base, word) for base in bases for word in words})


def _values(plan: Plan, planned_host: PlannedHost, role: Role) -> Dict[str, List[str]]:
    """Return every value that each placeholder can take."""
    values = {name: [value] for name, value in {**plan.job.vars, **role.vars}.items()}
    values.update(plan.job.matrix)
    values.update({name: sorted(set(draws)) for name, draws in plan.job.sample.items()})
    for name in {name for row in role.values for name in row}:
        values[name] = [row[name] for row in role.values if name in row]
    indices = range(role.count if isinstance(role.count, int) else _MOST_PER_HOST * len(plan.sites))
    return {
        **values,
        "run": [plan.run],
        "host": [planned_host.host.name],
        "role": [role.name],
        "index": [str(index) for index in indices],
        "process": [role.process_name(index) for index in indices],
        "args": plan.job.args or [""],
    }


def _each_filling(template: str, values: Dict[str, List[str]]) -> Iterator[str]:
    """A placeholder that cannot lead to another run, such as {port}, is filled with its name."""
    names = sorted({reference.name for reference in placeholders.references(template)})
    for chosen in islice(product(*(values.get(name) or [name] for name in names)), _MOST_FILLINGS):
        yield _fill(template, dict(zip(names, chosen)))


def _fill(template: str, values: Dict[str, str]) -> str:
    return placeholders.fill(template, lambda reference: values[reference.name])


def _each_expansion(text: str, variables: Dict[str, Set[str]]) -> Iterator[str]:
    names = sorted({bare or braced for bare, braced in re.findall(_VARIABLE, text)} & {*variables})
    for chosen in islice(product(*(variables[name] for name in names)), _MOST_FILLINGS):
        yield _expand(text, dict(zip(names, chosen)))


def _expand(text: str, variables: Dict[str, str]) -> str:
    return re.sub(_VARIABLE, lambda match: variables.get(match[1] or match[2], match[0]), text)


def _words(text: str) -> Set[str]:
    """Return all that may be a path, whether the text is one word or a script."""
    words = {text}
    with suppress(ValueError):
        words.update(shlex.split(text))
    words |= {word.partition("=")[2] for word in words}
    words |= {part for word in words for part in re.split(_SEPARATORS, word)}
    return words - {""}


def _way_to(path: str) -> Iterator[str]:
    """Yield the path as it reads after each link in it, since it needs all of those places."""
    for _ in range(_MOST_LINKS):
        yield path
        parts = path.split("/")
        starts = ("/".join(parts[:count]) for count in range(2, len(parts) + 1))
        link = next(filter(os.path.islink, starts), None)
        if link is None:
            return
        try:
            path = os.path.join(os.path.dirname(link), os.readlink(link)) + path[len(link) :]
        except OSError:
            return
