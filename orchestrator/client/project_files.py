"""List the files of the project that a run gets, and read their state in git."""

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
from orchestrator.core.text import first_few, size

_NEVER = (".git", ".hg", ".ssh", ".orchestrator", "__pycache__")
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta/history")
_LARGEST_DIFF = 1_000_000
_MOST_DIFFED_FILES = 1000  # Their paths must fit on git's command line.
_BINARY = re.compile(rb"(?m)^Binary files ")
DIFF_NOTE = b"# "  # A diff that is not whole begins with this.

Matcher = Callable[[str], bool | None]  # It gives None if no pattern is about the path.


def list_files(project: Path, sync: Sync) -> Iterator[str]:
    """Yield relative paths one at a time, so that a huge project can be refused early."""
    project = project.resolve()
    excluded = _matcher(sync.exclude)
    included = _matcher(sync.include)
    links = tuple(f"{os.path.normpath(path)}/" for path in sync.links)
    seen = set()
    for path in _list_by_git(project, "", excluded):
        if not excluded(path) and not f"{path}/".startswith(links):
            seen.add(path)
            yield path
    if not sync.include:
        return
    for path in _walk(project, "", lambda _: None, None):
        if included(path) and path not in seen and not f"{path}/".startswith(links):
            yield path


def excludes_repository(sync: Sync) -> bool:
    return bool(_matcher(sync.exclude)(".git/"))


def names_key(sync: Sync, path: str) -> bool:
    """Tell whether `sync.include` asks for this private key. A folder, `*` or `*.json` does not."""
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
    """Return the commit and the changes since. Only sent files are in the diff, so none leaks."""
    commit = git(project, "rev-parse", "--verify", "-q", "HEAD").decode().strip()
    if not commit:
        return "", b""
    changed = _paths(git(project, "diff", "--name-only", "--relative", "-z", "HEAD"))
    shown = [path for path in changed if path in sent]
    return commit, _diff(project, shown) if shown else b""


def _diff(project: Path, paths: list[str]) -> bytes:
    """Files are left out whole, so that `git apply` takes the rest. A first line names them."""
    options = ("--no-ext-diff", "--no-color", "--no-renames", "--src-prefix=a/", "--dst-prefix=b/")
    whole = git(project, "diff", *options, "HEAD", "--", *paths[:_MOST_DIFFED_FILES])
    kept = bytearray()
    left_out = []
    for part in re.split(rb"(?m)^(?=diff --git )", whole):
        fits = len(kept) + len(part) <= _LARGEST_DIFF
        if fits and not _BINARY.search(part) and not private_keys.is_quoted_in(part):
            kept += part
        else:
            header = part.partition(b"\n")[0]
            left_out.append(os.fsdecode(re.split(rb' "?b/', header)[-1].removesuffix(b'"')))
    left_out += paths[_MOST_DIFFED_FILES:]
    if not left_out:
        return bytes(kept)
    names = first_few(left_out, 10).replace("\n", " ")
    note = (
        f"This diff lacks the changes to {names}. It holds at most {size(_LARGEST_DIFF)} and "
        f"{_MOST_DIFFED_FILES:,} files, and no binary file or private key."
    )
    return DIFF_NOTE + os.fsencode(f"{note}\n") + kept


def _list_by_git(project: Path, prefix: str, excluded: Matcher) -> Iterator[str]:
    paths = _paths(git(project / prefix, "ls-files", "-z", "-co", "--exclude-standard"))
    if not paths:  # There is no repository, or it ignores the whole project.
        yield from _walk(project, prefix, excluded, [])
    environments = tuple(
        p.removesuffix(sign) for sign in _ENVIRONMENTS for p in paths if p.endswith(f"/{sign}")
    )
    is_behind_link = cache(lambda folder: os.path.realpath(folder) != folder)
    for path in dict.fromkeys(paths):
        full = f"{project}/{prefix}{path}".rstrip("/")
        if path.startswith(environments) or not set(_NEVER).isdisjoint(path.split("/")):
            continue
        if is_behind_link(os.path.dirname(full)):  # A link has replaced its tracked folder.
            continue
        if os.path.isfile(full) or os.path.islink(full):
            yield prefix + path
        elif os.path.exists(f"{full}/.git"):  # This is a submodule or a nested repository.
            yield from _list_by_git(project, f"{prefix}{path.rstrip('/')}/", excluded)


def _walk(
    project: Path, prefix: str, excluded: Matcher, ignores: list[tuple[str, Matcher]] | None
) -> Iterator[str]:
    """Yield a folder's files. `ignores` has the .gitignore files above it; None disregards all."""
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
        path = f"{prefix}{name}/" if is_folder else f"{prefix}{name}"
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
        with suppress(ValueError, re.error):  # In git, a malformed pattern matches nothing.
            GitIgnoreSpec.from_lines([pattern])
            valid.append(pattern)
    spec = GitIgnoreSpec.from_lines(valid)
    return lambda path: spec.check_file(path).include


def git(folder: Path, *args: str, input: bytes = b"") -> bytes:
    """Return what git prints, which is nothing if it is missing."""
    if shutil.which("git") is None:
        return b""
    command = ["git", "--literal-pathspecs", "--no-optional-locks", "-C", str(folder), *args]
    return subprocess.run(command, input=input, capture_output=True).stdout


def _paths(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]
