"""The hosts that hosts.yaml defines, and how to choose among them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from orchestrator.config import host_ranges, limits
from orchestrator.config.document import Items, Node, Pairs, Scalar, is_null, read_document
from orchestrator.config.host_ranges import fold
from orchestrator.config.problems import Place, Problems, quote, suggest
from orchestrator.config.project import find_inventory, project_folder
from orchestrator.config.schema.keys import HOST, INVENTORY
from orchestrator.config.schema.shapes import Section
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Host

__all__ = ["Inventory", "fold", "load_inventory", "project_folder", "read_inventory"]

_UNKNOWN_NAMED_SINGLY = 3
_MERGED = ("env", "slurm")


@dataclass(frozen=True)
class Inventory:
    path: Path | None = None
    hosts: list[Host] = field(default_factory=list)
    job: Node | None = None  # not checked yet
    # Each host's keys with their lines; those of `defaults` are under "".
    sections: dict[str, Section] = field(default_factory=dict)
    defaults: Host = field(default_factory=lambda: Host(""))

    @property
    def job_name(self) -> str | None:
        name = self.job.values.get("name") if isinstance(self.job, Pairs) else None
        return name.text if isinstance(name, Scalar) and not is_null(name) else None

    def select(self, expression: str | None) -> list[Host]:
        """The hosts that `--hosts` names; all of them without it."""
        problems = Problems()
        hosts = self.choose(expression, Place("--hosts"), problems)
        problems.raise_any()
        return hosts

    def choose(self, expression: str | None, place: Place, problems: Problems) -> list[Host]:
        words = dict.fromkeys(host_ranges.split(expression or ""))
        if expression is None and self.hosts:
            return list(self.hosts)
        if not words:
            lack = f"{self.path} lists none" if self.path else "there is no hosts.yaml"
            problems.add(
                place,
                "no hosts are given" + (f", and {lack}" if expression is None else ""),
                "Name them, as in --hosts gpu1,gpu2, or list them under `hosts:` in hosts.yaml.",
            )
        known = {host.name: host for host in self.hosts}
        names: dict[str, None] = {}
        with problems.at(place):
            names = dict.fromkeys(self._names(list(words), place, problems))
        if not known:
            return [_named(self.defaults, name) for name in names]
        unknown = [name for name in names if name not in known]
        if len(unknown) > _UNKNOWN_NAMED_SINGLY:
            hint = f"{self.path} lists {quote(fold(known))}."
            problems.add(place, f"unknown hosts {quote(fold(unknown))}", hint)
        else:
            for name in unknown:
                problems.add(place, f"unknown host {quote(name)}", suggest(name, known))
        return [known[name] for name in names if name in known]

    def _names(self, words: list[str], place: Place, problems: Problems) -> list[str]:
        names: list[str] = []
        spelled = 0
        for word in words:
            if not word.startswith("@"):
                with problems.at(place):
                    expanded = host_ranges.expand(word)
                    names += expanded
                    spelled += len(expanded)
                host_ranges.check_count(spelled)
            elif word in self._tagged:
                names += self._tagged[word]
            else:
                hint = suggest(word, self._tagged) or "Give hosts `tags:` in hosts.yaml."
                problems.add(place, f"no host has the tag {quote(word)}", hint)
        return names

    @cached_property
    def _tagged(self) -> dict[str, list[str]]:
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
    entries = list(_entries(top, document))
    _check_merged_size([own for _, _, own in entries], defaults, problems)
    for pattern, place, own in entries:
        section = _with_defaults(own, defaults, problems)
        host = _host(section)
        with problems.at(place):
            for name in host_ranges.expand(pattern):
                if name in hosts:
                    message = f"host {name} is given twice, first on line {first_lines[name]}"
                    raise BadInput(message, "Keep one, or cut it out of the range: gpu[1-2,4-8].")
                hosts[name], sections[name] = _named(host, name), section
                first_lines[name] = place.line
            host_ranges.check_count(len(hosts))
        if len(hosts) > limits.HOSTS:
            problems.raise_any()
    return Inventory(file, list(hosts.values()), job, sections, _host(defaults))


def _entries(top: Section, document: Node) -> Iterator[tuple[str, Place, Section]]:
    hosts = top.get("hosts")
    if isinstance(hosts, Section):
        for pattern, place in hosts.places.items():
            yield pattern, place, hosts.section(pattern)
    elif hosts and isinstance(document, Pairs):
        node = document.values["hosts"]
        for item, text in zip(
            node.items if isinstance(node, Items) else [node], hosts, strict=True
        ):
            for pattern in host_ranges.split(text) or [text]:
                yield pattern, item.place, Section(item.place)


def _check_merged_size(entries: list[Section], defaults: Section, problems: Problems) -> None:
    """Like an alias, a default is copied into each host that adds to it."""
    for key in _MERGED:
        if len(defaults.section(key).places) * sum(key in own for own in entries) > limits.NODES:
            message = f"merged into the hosts, {key} passes the limit of {limits.NODES:,} values"
            problems.add(defaults.at(key), message, "Give alike hosts as one range.")
            problems.raise_any()


def _with_defaults(own: Section, defaults: Section, problems: Problems) -> Section:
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


def _host(section: Section) -> Host:
    return Host("", **HOST.plain_values(section))


def _named(host: Host, name: str) -> Host:
    address = host.address and host.address.replace("{host}", name)
    return replace(host, name=name, ssh=host.ssh.replace("{host}", name), address=address)
