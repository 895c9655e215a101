"""Lay the flags over the job's YAML nodes, so that flags and files pass the same checks."""

import shlex
from collections.abc import Mapping, Sequence

from orchestrator.config.document import Items, Node, Pairs, Scalar, is_null
from orchestrator.config.job.flags import JOB_FLAGS, FlagTarget, Form, Given, JobFlag, JobFlags
from orchestrator.config.job.splitting import split_values, strip_quotes
from orchestrator.config.problems import Place, Problems, quote, suggest
from orchestrator.config.schema.keys import ROLE
from orchestrator.core.errors import BadInput

COMMAND = Place("the command after --")
SET = Place("--set")


def overlay(job: Pairs, flags: JobFlags, problems: Problems) -> Pairs:
    """Return a copy of the job in which the flags have overridden their keys."""
    job = _copy(job)
    if flags.command:
        _put(job, "command", _command(flags.command))
        _drop(job, "roles")
    roles = _edit(job, "roles")
    if not roles.values:
        _put(roles, "worker", Pairs(job.place))
    _apply_ps(roles, flags)
    _apply_worker_flags(roles, flags, problems)
    _apply_counts(roles, flags, problems)
    for flag in _given_flags(flags, FlagTarget.JOB):
        _drop(job, *flag.replaces)
    for flag in _given_flags(flags, FlagTarget.JOB):
        _apply(job, flag, flags.given[flag.name], problems)
        _drop_from_roles(roles, flag, flags.given[flag.name], problems)
    return job


def _command(words: Sequence[str]) -> Node:
    """As for `exec`, a single word that had to be quoted is a line for bash."""
    if len(words) == 1 and shlex.quote(words[0]) != words[0]:
        return _text(COMMAND, words[0])
    return Items(COMMAND, [_text(COMMAND, word) for word in words])


def _given_flags(flags: JobFlags, target: FlagTarget) -> list[JobFlag]:
    """Return the flags with this target that were given. An empty list or mapping is not."""
    return [
        flag
        for flag in JOB_FLAGS.values()
        if flag.target is target and flag.name in flags.given
        if flags.given[flag.name] or not flag.repeats
    ]


def _apply(owner: Pairs, flag: JobFlag, given: Given, problems: Problems) -> None:
    """Set the flag's key in a job or a role. A flag that repeats adds to what the file has."""
    place = Place(f"--{flag.name}")
    if flag.form is Form.AXES:
        _apply_axes(owner, flag, given, problems)
    elif flag.form is Form.ASSIGNMENTS:
        mapping = _edit(owner, flag.key)
        for name, text in _read_assignments(place, given, "NAME=VALUE", problems).items():
            _put(mapping, name, _text(place, str(text)))
    elif flag.form is Form.NAMES:
        _append(owner, flag.key, _list(place, given, problems))
    elif flag.form is Form.LIST:
        _put(owner, flag.key, _list(place, given, problems))
    else:
        _put(owner, flag.key, _text(place, str(given)))


def _drop_from_roles(roles: Pairs, flag: JobFlag, given: Given, problems: Problems) -> None:
    """Make a flag of the job win over the roles' own values for the same key."""
    # A role's `matrix` makes processes, and does not override the job's.
    if flag.key not in ROLE.keys or flag.form is Form.AXES:
        return
    for role_name in list(roles.values):
        role = _edit(roles, role_name)
        if flag.form is Form.ASSIGNMENTS:
            names = _read_assignments(Place(f"--{flag.name}"), given, "NAME=VALUE", problems)
            _drop(_edit(role, flag.key), *names)
        else:
            _drop(role, flag.key)


def _apply_ps(roles: Pairs, flags: JobFlags) -> None:
    count = flags.text("ps")
    if count is None:
        return
    place = Place("--ps")
    if "ps" not in roles.values:
        # The new role goes first, so the others are moved behind it.
        others = list(roles.values)
        _put(roles, "ps", Pairs(place))
        for name in others:
            roles.values[name] = roles.values.pop(name)
    _put(_edit(roles, "ps"), "count", _text(place, count))


def _apply_counts(roles: Pairs, flags: JobFlags, problems: Problems) -> None:
    place = Place("--count")
    counts = _read_assignments(place, flags.given.get("count", []), "ROLE=N", problems)
    for name, count in counts.items():
        if name in roles.values:
            _put(_edit(roles, name), "count", _text(place, str(count)))
        else:
            problems.add(place, f"unknown role {quote(name)}", suggest(name, roles.values))


def _apply_worker_flags(roles: Pairs, flags: JobFlags, problems: Problems) -> None:
    """Apply the worker's flags to the role `worker`, or else to the only role beside `ps`."""
    given_flags = _given_flags(flags, FlagTarget.WORKER)
    names = ["worker"] if "worker" in roles.values else [n for n in roles.values if n != "ps"]
    if len(names) != 1:
        for flag in given_flags:
            problems.add(
                Place(f"--{flag.name}"),
                "it applies to the role `worker`, and this job has none",
                "Use --count ROLE=N, or set the key under the role in the file.",
            )
        return
    worker = _edit(roles, names[0])
    # All are dropped first, so that two flags that conflict are both kept and then reported.
    for flag in given_flags:
        _drop(worker, *flag.replaces)
    for flag in given_flags:
        _apply(worker, flag, flags.given[flag.name], problems)


def _apply_axes(owner: Pairs, flag: JobFlag, given: Given, problems: Problems) -> None:
    place = Place(f"--{flag.name}")
    for name, values in _read_assignments(place, given, "NAME=A,B", problems).items():
        items = _list(place, values, problems)
        if any(isinstance(item, Scalar) and item.plain and not item.text for item in items.items):
            problems.add(place, f"{quote(name)} has an empty value", "Write it as NAME=A,B.")
        else:
            _put(_edit(owner, flag.key), name, items)
            owner.places[flag.key] = place


def _read_assignments(
    place: Place, given: Given, example: str, problems: Problems
) -> Mapping[str, str | list[str]]:
    """Split each NAME=VALUE of the command line. The API's mapping is returned as it is."""
    if isinstance(given, dict):
        return given
    found: dict[str, str] = {}
    texts = given if isinstance(given, list) else [str(given)]
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            problems.add(place, f"{quote(text)} has no =", f"Write it as {place} {example}.")
        elif found.setdefault(name, value) != value:
            problems.add(place, f"{quote(name)} is given twice", "Keep one of them.")
    return found


def _text(place: Place, text: str) -> Scalar:
    return Scalar(place, text, plain=False)


def _list(place: Place, given: Given, problems: Problems) -> Items:
    """Make a list from the API's values, or from text with commas."""
    if isinstance(given, list):
        return Items(place, [_text(place, value) for value in given])
    try:
        parts = split_values(str(given))
    except BadInput as error:
        problems.add_error(place, error)
        return Items(place, [_text(place, str(given))])
    return Items(place, [_list_item(place, part) for part in parts])


def _list_item(place: Place, part: str) -> Scalar:
    """As in a file, a value in quotes is text, and any other may be a range."""
    inner = strip_quotes(part)
    return Scalar(place, part) if inner is None else _text(place, inner)


def _append(owner: Pairs, key: str, added: Items) -> None:
    node = owner.values.get(key)
    if node is None or is_null(node):
        _put(owner, key, added)
    elif isinstance(node, Items):
        owner.values[key] = Items(node.place, [*node.items, *added.items])
    else:
        owner.values[key] = Items(node.place, [node, *added.items])


def _copy(pairs: Pairs) -> Pairs:
    return Pairs(pairs.place, dict(pairs.values), dict(pairs.places), pairs.faults)


def _edit(parent: Pairs, key: str) -> Pairs:
    """Return the mapping under `key` as a copy to change, since aliases may share the original."""
    node = parent.values.get(key)
    if node is not None and not isinstance(node, Pairs) and not is_null(node):
        return Pairs(node.place)  # The wrong value stays where it is, to be reported.
    place = parent.places.setdefault(key, parent.place)
    copy = _copy(node) if isinstance(node, Pairs) else Pairs(place)
    parent.values[key] = copy
    return copy


def _put(pairs: Pairs, key: str, node: Node) -> None:
    pairs.values[key] = node
    pairs.places[key] = node.place


def _drop(pairs: Pairs, *keys: str) -> None:
    for key in keys:
        pairs.values.pop(key, None)
