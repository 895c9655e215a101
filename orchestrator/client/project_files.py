"""Which files of the project a run gets, and where they stand in git."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from orchestrator.client import private_keys
from orchestrator.core.model.job import Sync

_NEVER = (".git", ".hg", ".ssh", ".orchestrator", "__pycache__")
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta/history")
_LARGEST_DIFF = 1_000_000

Matcher = Callable[[str], bool | None]  # None: the patterns say nothing of this path


def listed(project: Path, sync: Sync) -> Iterator[str]:
    """Relative paths, one at a time, so that a huge project can be refused early."""
    project = project.resolve()
    excluded, included = _matcher(sync.exclude), _matcher(sync.include)
    links = tuple(f"{os.path.normpath(path)}/" for path in sync.links)
    seen = set()
    for path in _unignored(project, "", excluded):
        if not excluded(path) and not f"{path}/".startswith(links):
            seen.add(path)
            yield path
    for path in _walk(project, "", lambda _: None, None) if sync.include else ():
        if included(path) and path not in seen and not f"{path}/".startswith(links):
            yield path


def names_key(sync: Sync, path: str) -> bool:
    """Whether `sync.include` asks for this private key. A folder, `*` or `*.json` does not."""
    name = os.path.basename(path)
    naming = []
    for pattern in sync.include:
        last = pattern.rpartition("/")[2]
        is_for_keys = last.endswith(private_keys.SUFFIXES) or last.startswith("id_")
        is_exact = name in (last, last.replace("\\", ""))
        if pattern.startswith("!") or is_exact or (is_for_keys and fnmatchcase(name, last)):
            naming.append(pattern)
    return bool(_matcher(naming)(path))


def commit_and_diff(project: Path, sent: set[str]) -> tuple[str, bytes]:
    """The diff covers only files that the run gets, so that it leaks nothing left out."""
    commit = _git(project, "rev-parse", "--verify", "-q", "HEAD").decode().strip()
    changed = (
        _paths(_git(project, "diff", "--name-only", "--relative", "-z", "HEAD")) if commit else []
    )
    shown = [path for path in changed if path in sent][:1000]
    diff = (
        _git(project, "diff", "--no-ext-diff", "--no-color", "HEAD", "--", *shown) if shown else b""
    )
    return commit, private_keys.without_removed_keys(diff[: 2 * _LARGEST_DIFF])[:_LARGEST_DIFF]


def _unignored(project: Path, prefix: str, excluded: Matcher) -> Iterator[str]:
    paths = _paths(_git(project / prefix, "ls-files", "-z", "-co", "--exclude-standard"))
    if not paths:  # no repository, or one that ignores the whole project
        yield from _walk(project, prefix, excluded, [])
    environments = tuple(
        p.removesuffix(sign) for sign in _ENVIRONMENTS for p in paths if p.endswith(f"/{sign}")
    )
    is_behind_link = cache(lambda folder: os.path.realpath(folder) != folder)
    for path in dict.fromkeys(paths):
        full = f"{project}/{prefix}{path}".rstrip("/")
        if path.startswith(environments) or not set(_NEVER).isdisjoint(path.split("/")):
            continue
        if is_behind_link(os.path.dirname(full)):  # tracked, but a link has replaced its folder
            continue
        if os.path.islink(full) or os.path.isfile(full):
            yield prefix + path
        elif os.path.exists(f"{full}/.git"):  # a submodule, or a repository inside this one
            yield from _unignored(project, f"{prefix}{path.rstrip('/')}/", excluded)


def _walk(
    project: Path, prefix: str, excluded: Matcher, ignores: list[tuple[str, Matcher]] | None
) -> Iterator[str]:
    """`ignores` are the .gitignore files above this folder; with None, all are passed over."""
    if ignores is None and not os.access(project / prefix, os.R_OK | os.X_OK):
        return
    entries = {entry.name: entry for entry in os.scandir(project / prefix)}
    if prefix and ("pyvenv.cfg" in entries or "conda-meta" in entries):
        return
    if ignores is not None and ".gitignore" in entries and entries[".gitignore"].is_file():
        text = Path(entries[".gitignore"]).read_text(encoding="utf-8-sig", errors="surrogateescape")
        ignores = [(prefix, _matcher(text.splitlines())), *ignores]
    for name, entry in sorted(entries.items()):
        is_folder = entry.is_dir(follow_symlinks=False)
        path = f"{prefix}{name}{'/' * is_folder}"
        verdicts = (matches(path.removeprefix(base)) for base, matches in ignores or [])
        if name in _NEVER or excluded(path) or next((v for v in verdicts if v is not None), False):
            continue
        if is_folder:
            yield from _walk(project, path, excluded, ignores)
        elif entry.is_symlink() or entry.is_file():
            yield path


def _matcher(patterns: Sequence[str]) -> Matcher:
    if not patterns:
        return lambda _: None
    from pathspec import GitIgnoreSpec

    valid = []
    for pattern in patterns:
        with suppress(ValueError, re.error):  # for git, a malformed pattern matches nothing
            GitIgnoreSpec.from_lines([pattern])
            valid.append(pattern)
    spec = GitIgnoreSpec.from_lines(valid)
    return lambda path: spec.check_file(path).include


def _git(folder: Path, *args: str) -> bytes:
    if shutil.which("git") is None:
        return b""
    command = ["git", "--literal-pathspecs", "--no-optional-locks", "-C", str(folder), *args]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout


def _paths(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]
