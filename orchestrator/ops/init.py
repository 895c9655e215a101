"""Write the files that a project starts with. None of the user's is ever overwritten."""

import json
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config import host_ranges
from orchestrator.config.inventory import Inventory
from orchestrator.config.project import INVENTORY_FILE
from orchestrator.config.schema.json_schema import json_schema
from orchestrator.core.errors import BadInput

SCHEMA_FILE = ".hosts.schema.json"
IMPORT = "from orchestrator.tasks import *"

_INVENTORY = """\
# yaml-language-server: $schema={schema}
defaults:
  # setup: source ~/venv/bin/activate   # run on each host before your command

hosts:
{hosts}

job:
  name: {name}
  # Placeholders such as {{index}}, {{logdir}} and {{worker_hosts}} are filled in.
  command: {command}
  # roles: {{worker: {{count: per-host}}}}  # the default is one worker in all
  # framework: torch                    # the variables that torchrun would set
  {packages}
"""
_NO_HOSTS = """\
  here: {local: true}                   # this machine, without SSH
  # gpu1:                               # whatever `ssh gpu1` reaches
  # gpu[2-4]: {gpus: [0, 1], tags: [a100]}"""
_PACKAGE_FILES = ("uv.lock", "requirements.txt", "pyproject.toml")  # The most exact comes first.
_GREETING = "echo Hello from {process} on {host}"


@dataclass(frozen=True)
class InitResult:
    written: list[str]
    kept: list[str]
    lacks_import: bool  # The user's own tasks do not import ours.


def init(folder: Path, hosts: str | None, command: list[str], dry: bool) -> InitResult:
    texts = {
        INVENTORY_FILE: _inventory(folder, hosts, command),
        "tasks.py": f"{IMPORT}  # noqa: F403\n",
        SCHEMA_FILE: json.dumps(json_schema(), indent=1) + "\n",
    }
    existing = [name for name in texts if os.path.lexists(folder / name)]
    if INVENTORY_FILE in existing and (hosts or command):
        raise BadInput(f"there is a {INVENTORY_FILE} here already", "Edit it, or move it away.")
    # Invoke also accepts a package of tasks, which our tasks.py would hide.
    if (folder / "tasks" / "__init__.py").exists():
        del texts["tasks.py"]
    written = [name for name in texts if name not in existing or name == SCHEMA_FILE]
    if not dry:
        (folder / SCHEMA_FILE).unlink(missing_ok=True)  # The schema is ours, so it is renewed.
        for name in written:
            with open(folder / name, "x", encoding="utf-8") as file:
                file.write(texts[name])
    own_tasks = folder / ("tasks.py" if "tasks.py" in texts else "tasks/__init__.py")
    lacks_import = "tasks.py" not in written and b"orchestrator.tasks" not in own_tasks.read_bytes()
    return InitResult(written, [name for name in existing if name not in written], lacks_import)


def _inventory(folder: Path, hosts: str | None, command: list[str]) -> str:
    if hosts:
        Inventory().select(hosts)  # This raises for what cannot be a host's name.
    entries = "\n".join(
        f"  {_to_yaml(each)}:" for each in dict.fromkeys(host_ranges.split(hosts or ""))
    )
    line = "python train.py" if (folder / "train.py").exists() else _GREETING
    if command:
        line = " ".join(w if re.fullmatch(r"[\w{}=./-]+", w) else shlex.quote(w) for w in command)
    return _INVENTORY.format(
        schema=SCHEMA_FILE,
        hosts=entries or _NO_HOSTS,
        name=_to_yaml(folder.name or "job"),
        command=_to_yaml(line),
        packages=f"{_packages_key(folder):<38}# an environment of its own on each host",
    )


def _packages_key(folder: Path) -> str:
    for name in _PACKAGE_FILES:
        path = folder / name
        # A pyproject.toml may hold nothing but the settings of tools.
        if path.is_file() and (path.suffix != ".toml" or b"[project]" in path.read_bytes()):
            return f"packages: {name}"
    return "# packages: requirements.txt"


def _to_yaml(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w {}\[\]@=./,-]*(?<! )", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
