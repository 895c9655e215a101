"""Read the files from which an environment is built."""

import os
import re
from dataclasses import dataclass
from glob import escape, glob
from typing import Dict

from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError

LOCK = "uv.lock"
PROJECT = "pyproject.toml"
_SETTINGS = ("uv.toml", ".python-version")
_INCLUDED = r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)"
# These match what takes a package from a path: in a requirements file, a lock and a project.
_REQUIRED_PATH = (
    r"(?m)^\s*(?:(?:-[ef]|--editable|--find-links)[ =]*(?![\s=/]|\S*://)"
    r"|\.|\w[\w.-]*/|[\w.+-]+\.(?:whl|zip|tar\.gz)\b|[^#\n]*(?:@ *\.|\bfile:(?!//)))"
)
_LOCKED_PATH = r'\bsource = \{ (?:path|directory|editable|registry) = "(?!\."|/|\w+://)'
_SOURCE_PATH = (
    r"""\{[^}\n]*\bpath *= *["'](?!/)|\[tool\.uv\.(?:workspace\]|sources\.)"""
    r"|\bfind-links\b|\{root:uri\}|PROJECT_ROOT"
)
_HAS_COMMANDS = r"(?m)^(?:\[project\.)?(?:scripts|gui-scripts|entry-points)\b"


@dataclass(frozen=True)
class Inputs:
    path: str
    texts: Dict[str, str]  # The keys are relative to the folder of `path`.

    @property
    def is_project(self) -> bool:
        return os.path.basename(self.path) in (LOCK, PROJECT)

    @property
    def has_commands(self) -> bool:
        """Modules are found in the run's copy, but commands exist only once they are installed."""
        project = self.texts.get(PROJECT, "")
        return "[build-system]" in project and bool(re.search(_HAS_COMMANDS, project))

    @property
    def takes_project_files(self) -> bool:
        """Tell whether the environment depends on more of the project than `texts`."""
        patterns = {LOCK: _LOCKED_PATH, PROJECT: _SOURCE_PATH}
        pattern = patterns.get(os.path.basename(self.path), _REQUIRED_PATH)
        texts = (text for name, text in self.texts.items() if name not in _SETTINGS)
        return self.has_commands or any(re.search(pattern, text) for text in texts)


def read(workdir: str, name: str) -> Inputs:
    path = os.path.join(workdir, name)
    folder, base = os.path.split(path)
    if not os.path.isfile(path):
        raise OrchestratorError(
            f"`packages` names {name}, which is no file in {workdir}",
            "Correct the name, or add it to sync.include if git ignores it.",
        )
    texts: Dict[str, str] = {}
    unread = [base]
    if base in (LOCK, PROJECT):
        unread.append(PROJECT)
    if base == PROJECT and "dynamic" in _text(path):  # Its dependencies may stand in these.
        unread += ["setup.py", "setup.cfg"]
        listed = glob(f"{escape(folder)}/requirements*.txt")
        unread += [os.path.basename(each) for each in sorted(listed)]
    for each in unread:
        if each not in texts and os.path.isfile(os.path.join(folder, each)):
            texts[each] = _text(os.path.join(folder, each))
            for included in re.findall(_INCLUDED, texts[each]):
                unread.append(os.path.normpath(os.path.join(os.path.dirname(each), included)))
    for each in _SETTINGS:
        texts[each] = _text(f"{folder}/{each}") + _text(f"{workdir}/{each}")
    return Inputs(path, texts)


def _text(path: str) -> str:
    # PowerShell's `pip freeze >` writes UTF-16, which uv reads. Our patterns need only ASCII.
    return (store.read(path) or b"").replace(b"\0", b"").decode("latin-1").lstrip("ÿþï»¿")
