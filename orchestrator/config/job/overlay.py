"""Lay deploy's flags over the job's nodes, so that flags and files pass the same checks."""

from orchestrator.config.document import Items, Node, Pairs, Scalar, is_null
from orchestrator.config.job.flags import Assignments, Axes, JobFlags
from orchestrator.config.job.splitting import split_values, unquoted
from orchestrator.config.problems import Place, Problems, quoted, suggest
from orchestrator.core.errors import BadInput

COMMAND = Place("the command after --")
SET = Place("--set")


def overlay(job: Pairs, flags: JobFlags, problems: Problems) -> Pairs:
    job = _copy(job)
    if flags.command:
        _put(job, "command", Items(COMMAND, [_text(COMMAND, word) for word in flags.command]))
        _drop(job, "roles")
    for key in ("name", "setup", "framework", "mode", "logdir", "parallel"):
        if (text := getattr(flags, key)) is not None:
            _put(job, key, _text(Place(f"--{key}"), text))
    roles = _own(job, "roles")
    if not roles.values:
        _put(roles, "worker", Pairs(job.place))
    _role_flags(roles, flags, problems)
    each_role = [_own(roles, name) for name in list(roles.values)]
    for key, place, given in (("vars", SET, flags.set), ("env", Place("--env"), flags.env)):
        if assigned := _assignments(place, given, "NAME=VALUE", problems):
            _update(_own(job, key), {name: _text(place, text) for name, text in assigned.items()})
            for role in each_role:
                _drop(_own(role, key), *assigned)
    if flags.setup is not None:
        for role in each_role:
            _drop(role, "setup")
    _axes(job, "matrix", flags.matrix, problems)
    return job


def _role_flags(roles: Pairs, flags: JobFlags, problems: Problems) -> None:
    if flags.ps is not None:
        if "ps" not in roles.values:
            _put(roles, "ps", Pairs(Place("--ps")))
            for name in list(roles.values)[:-1]:
                roles.values[name] = roles.values.pop(name)
        _put(_own(roles, "ps"), "count", _text(Place("--ps"), flags.ps))
    _worker_flags(roles, flags, problems)
    place = Place("--count")
    for name, count in _assignments(place, flags.count, "ROLE=N", problems).items():
        if name in roles.values:
            _put(_own(roles, name), "count", _text(place, count))
        else:
            problems.add(place, f"unknown role {quoted(name)}", suggest(name, roles.values))


def _worker_flags(roles: Pairs, flags: JobFlags, problems: Problems) -> None:
    names = ["worker"] if "worker" in roles.values else [n for n in roles.values if n != "ps"]
    if len(names) != 1:
        for flag in ("workers", "gpus", "cards", "each"):
            if getattr(flags, flag):
                problems.add(
                    Place(f"--{flag}"),
                    "it applies to the role `worker`, and this job has none",
                    "Use --count ROLE=N, or set the key under the role in the file.",
                )
        return
    worker = _own(roles, names[0])
    if flags.gpus is not None or flags.cards is not None:
        _drop(worker, "gpus", "cards")
    if flags.workers is not None:
        _put(worker, "count", _text(Place("--workers"), flags.workers))
    if flags.gpus is not None:
        _put(worker, "gpus", _text(Place("--gpus"), flags.gpus))
    if flags.cards is not None:
        _put(worker, "cards", _list(Place("--cards"), flags.cards, problems))
    _axes(worker, "each", flags.each, problems)


def _axes(parent: Pairs, key: str, given: Axes, problems: Problems) -> None:
    place = Place(f"--{key}")
    axes = given if isinstance(given, dict) else _assignments(place, given, "NAME=A,B", problems)
    for name, values in axes.items():
        items = _list(place, values, problems)
        if any(isinstance(item, Scalar) and item.plain and not item.text for item in items.items):
            problems.add(place, f"{quoted(name)} has an empty value", "Write it as NAME=A,B.")
        else:
            _put(_own(parent, key), name, items)
            parent.places[key] = place


def _assignments(place: Place, given: Assignments, form: str, problems: Problems) -> dict[str, str]:
    if isinstance(given, dict):
        return given
    found: dict[str, str] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not equals:
            problems.add(place, f"{quoted(text)} has no =", f"Write it as {place} {form}.")
        elif found.setdefault(name, value) != value:
            problems.add(place, f"{quoted(name)} is given twice", "Keep one of them.")
    return found


def _text(place: Place, text: str) -> Scalar:
    return Scalar(place, text, plain=False)


def _list(place: Place, given: str | list[str], problems: Problems) -> Items:
    if isinstance(given, list):
        return Items(place, [_text(place, value) for value in given])
    try:
        parts = split_values(given)
    except BadInput as error:
        problems.note(place, error)
        return Items(place, [_text(place, given)])
    return Items(place, [_listed_value(place, part) for part in parts])


def _listed_value(place: Place, part: str) -> Scalar:
    """As in a file, a value in quotes is text, and any other may be a range."""
    inner = unquoted(part)
    return Scalar(place, part) if inner is None else _text(place, inner)


def _copy(pairs: Pairs) -> Pairs:
    return Pairs(pairs.place, dict(pairs.values), dict(pairs.places), pairs.faults)


def _own(parent: Pairs, key: str) -> Pairs:
    """The mapping under `key`, as a copy that can be changed: aliases may share the original."""
    node = parent.values.get(key)
    if node is not None and not isinstance(node, Pairs) and not is_null(node):
        return Pairs(node.place)  # the wrong value stays where it is, to be reported
    place = parent.places.setdefault(key, parent.place)
    own = parent.values[key] = _copy(node) if isinstance(node, Pairs) else Pairs(place)
    return own


def _put(pairs: Pairs, key: str, node: Node) -> None:
    pairs.values[key] = node
    pairs.places[key] = node.place


def _update(pairs: Pairs, nodes: dict[str, Node]) -> None:
    for key, node in nodes.items():
        _put(pairs, key, node)


def _drop(pairs: Pairs, *keys: str) -> None:
    for key in keys:
        pairs.values.pop(key, None)
