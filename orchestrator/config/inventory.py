"""Read the hosts that hosts.yaml defines, and choose among them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from orchestrator.config import host_ranges, limits
from orchestrator.config.document import Node, Pairs, Scalar, is_null, list_items, read_document
from orchestrator.config.problems import Place, Problems, quote, suggest
from orchestrator.config.project import find_inventory
from orchestrator.config.schema.keys import HOST, INVENTORY
from orchestrator.config.schema.shapes import Section
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Host
from orchestrator.core.ranges import fold

_MOST_UNKNOWN_LISTED = 3  # More unknown hosts than this are reported as one problem.
_MERGED = ("env", "slurm")  # A host adds to the defaults of these keys, and replaces all others.


@dataclass(frozen=True)
class Inventory:
    path: Path | None = None
    hosts: list[Host] = field(default_factory=list)
    job: Node | None = None  # The job is checked later, together with the flags.
    # This holds each host's keys with their lines. Those of `defaults` are under "".
    sections: dict[str, Section] = field(default_factory=dict)
    defaults: Host = field(default_factory=lambda: Host(""))

    @property
    def job_name(self) -> str | None:
        name = self.job.values.get("name") if isinstance(self.job, Pairs) else None
        return name.text if isinstance(name, Scalar) and not is_null(name) else None

    def select(self, expression: str | None) -> list[Host]:
        """Return the hosts that `--hosts` names, or all of them without it."""
        problems = Problems()
        hosts = self.choose(expression, Place("--hosts"), problems)
        problems.raise_any()
        return hosts

    def choose(self, expression: str | None, place: Place, problems: Problems) -> list[Host]:
        """Do as `select` does, but add what is wrong to `problems` instead of raising."""
        words = dict.fromkeys(host_ranges.split(expression or ""))
        if expression is None and self.hosts:
            return list(self.hosts)
        if not words:
            message = "no hosts are given"
            if expression is None and self.path:
                message += f", and {self.path} lists none"
            elif expression is None:
                message += ", and there is no hosts.yaml"
            problems.add(
                place,
                message,
                "Name them, as in --hosts gpu1,gpu2, or list them under `hosts:` in hosts.yaml.",
            )
        known = {host.name: host for host in self.hosts}
        names: dict[str, None] = {}
        with problems.at(place):
            names = dict.fromkeys(self._expand(list(words), place, problems))
        if not known:
            return [_name_host(self.defaults, name) for name in names]
        unknown = [name for name in names if name not in known]
        if len(unknown) > _MOST_UNKNOWN_LISTED:
            hint = f"{self.path} lists {quote(fold(known))}."
            problems.add(place, f"unknown hosts {quote(fold(unknown))}", hint)
        else:
            for name in unknown:
                problems.add(place, f"unknown host {quote(name)}", suggest(name, known))
        return [known[name] for name in names if name in known]

    def _expand(self, words: list[str], place: Place, problems: Problems) -> list[str]:
        names: list[str] = []
        expanded_count = 0
        for word in words:
            if not word.startswith("@"):
                with problems.at(place):
                    expanded = host_ranges.expand(word)
                    names += expanded
                    expanded_count += len(expanded)
                host_ranges.check_count(expanded_count)
            elif word in self._names_by_tag:
                names += self._names_by_tag[word]
            else:
                hint = suggest(word, self._names_by_tag) or "Give hosts `tags:` in hosts.yaml."
                problems.add(place, f"no host has the tag {quote(word)}", hint)
        return names

    @cached_property
    def _names_by_tag(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for host in self.hosts:
            for tag in host.tags:
                names.setdefault(f"@{tag}", []).append(host.name)
        return names


def load_inventory(path: str | None, start: Path) -> Inventory:
    problems = Problems()
    inventory = read_inventory(path, start, problems)
    problems.raise_any()
    return inventory


def read_inventory(path: str | None, start: Path, problems: Problems) -> Inventory:
    start = start.resolve()
    file = find_inventory(start) if path is None else start / os.path.expanduser(path)
    if file is None:
        return Inventory()
    document = read_document(file, start)
    job = None
    if isinstance(document, Pairs):
        document = replace(document, values=dict(document.values))
        job = document.values.pop("job", None)
    top = INVENTORY.read(document, "the file", problems) or Section(document.place)
    defaults = top.section("defaults")
    hosts: dict[str, Host] = {}
    sections = {"": defaults}
    first_lines: dict[str, int] = {}
    entries = list(_list_entries(top, document))
    _check_merged_size([own for _, _, own in entries], defaults, problems)
    for pattern, place, own in entries:
        section = _merge_defaults(own, defaults, problems)
        host = _build_host(section)
        with problems.at(place):
            for name in host_ranges.expand(pattern):
                if name in hosts:
                    message = f"host {name} is given twice, first on line {first_lines[name]}"
                    raise BadInput(message, "Keep one, or cut it out of the range: gpu[1-2,4-8].")
                hosts[name] = _name_host(host, name)
                sections[name] = section
                first_lines[name] = place.line
            host_ranges.check_count(len(hosts))
        if len(hosts) > limits.HOSTS:
            problems.raise_any()
    return Inventory(file, list(hosts.values()), job, sections, _build_host(defaults))


def _list_entries(top: Section, document: Node) -> Iterator[tuple[str, Place, Section]]:
    """Yield each name or range under `hosts:`, with its place and its own keys."""
    hosts = top.get("hosts")
    if isinstance(hosts, Section):
        for pattern, place in hosts.places.items():
            yield pattern, place, hosts.section(pattern)
    elif hosts and isinstance(document, Pairs):
        for item, text in zip(list_items(document.values["hosts"]), hosts, strict=True):
            for pattern in host_ranges.split(text) or [text]:
                yield pattern, item.place, Section(item.place)


def _check_merged_size(entries: list[Section], defaults: Section, problems: Problems) -> None:
    """Limit the size of the defaults, which are copied into each host that adds to them."""
    for key in _MERGED:
        if len(defaults.section(key).places) * sum(key in own for own in entries) > limits.NODES:
            message = f"merged into the hosts, {key} passes the limit of {limits.NODES:,} values"
            problems.add(defaults.at(key), message, "Give alike hosts as one range.")
            problems.raise_any()


def _merge_defaults(own: Section, defaults: Section, problems: Problems) -> Section:
    section = defaults | own
    for key in _MERGED:
        if key in own.values and key in defaults.values:
            section.values[key] = defaults.section(key) | own.section(key)
    if section.get("local") and "ssh" in own.values:
        problems.add(
            own.at("ssh"),
            "a host with `local: true` is not reached by `ssh`",
            "Remove one of them.",
        )
    if section.get("local"):
        section.values.pop("ssh", None)
    return section


def _build_host(section: Section) -> Host:
    return Host("", **HOST.plain_values(section))


def _name_host(host: Host, name: str) -> Host:
    address = host.address and host.address.replace("{host}", name)
    return replace(host, name=name, ssh=host.ssh.replace("{host}", name), address=address)
