"""Complete the small git repository in a new copy of the project, from the copy's own files."""

import json
import os
import re
import subprocess
from contextlib import suppress
from typing import Callable, Dict, Iterable, List, Set

from orchestrator.agent.system import programs, store

CHANGES = "changes.json"  # The desk lists in this file of .git what differs from the commit.
# Git reads and keeps only this much, so that a large project's deploy stays quick.
_MOST_FILES = 1000
_MOST_BYTES = 16 << 20
_NOT_SENT = b"The committed contents of this file are not kept in this copy.\n"
# With these, all contents go into one pack, uncompressed.
_SETTINGS = ["-c", "core.bigFileThreshold=1", "-c", "pack.compression=0", "-c", "core.fsync=none"]


class _Git:
    def __init__(self, program: str, code: str, show_progress: Callable[[], None]) -> None:
        self._program = program
        self._code = code
        self._show_progress = show_progress

    def run(self, *args: str, input: bytes = b"") -> bytes:
        self._show_progress()
        # The user's own settings stay out of this, since they may name hooks and filters.
        env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": ".git", "GIT_WORK_TREE": "."}
        argv = [self._program, *_SETTINGS, *args]
        return subprocess.run(
            argv, input=input, cwd=self._code, env=env, capture_output=True, check=True
        ).stdout

    def update_index(self, option: str, paths: List[str]) -> None:
        if paths:
            text = b"".join(os.fsencode(path) + b"\0" for path in paths)
            self.run("update-index", option, "-z", "--stdin", input=text)

    def records(self, *args: str) -> List[str]:
        return [os.fsdecode(record) for record in self.run(*args).split(b"\0") if record]


def complete(code: str, links: Iterable[str], show_progress: Callable[[], None]) -> None:
    """Give it an index and the files' contents, so that `git status` is as it is at the desk."""
    listed = store.read(f"{code}/.git/{CHANGES}")
    if listed is None:
        return
    os.unlink(f"{code}/.git/{CHANGES}")
    for folder in ("refs", "info"):
        os.mkdir(f"{code}/.git/{folder}")
    patterns = (re.sub(r"(\W)", r"\\\1", os.path.normpath(path)) for path in links)
    excluded = "".join("/" + pattern.replace("\\/", "/") + "\n" for pattern in patterns)
    store.write(f"{code}/.git/info/exclude", os.fsencode(excluded))
    # Without an index, a git that only `setup` brings still knows the commit and its tags.
    if program := programs.which("git"):
        with suppress(subprocess.CalledProcessError):
            _fill(_Git(program, code, show_progress), code, json.loads(listed))


def _fill(git: _Git, code: str, changed: Dict[str, str]) -> None:
    git.run("read-tree", "HEAD")
    blobs = {}
    for record in git.records("ls-files", "-sz"):
        header, _, path = record.partition("\t")
        mode, name, _ = header.split()
        if mode != "160000":  # That is a submodule.
            blobs[path] = name
    unread = _beyond_budget(code, [path for path in blobs if path not in changed])
    git.update_index("--skip-worktree", unread)
    git.run("add", "--update")
    git.run("read-tree", "--reset", "HEAD")
    # A file may differ only because it was left out, or by a filter of the desk's, such as LFS.
    differing = git.records("diff-files", "--name-only", "-z")
    git.update_index("--skip-worktree", [path for path in differing if path not in changed])
    git.update_index("--add", [path for path, letter in changed.items() if letter == "A"])
    # Two files may have the same contents, and git is slow to tell that it lacks an object.
    maybe_kept = {blobs[path] for path in blobs.keys() - unread}
    missing = {blobs[path] for path in unread} - maybe_kept
    missing.update(_lacking(git, [blobs[path] for path in differing if path in blobs]))
    _stand_in(git, code, missing)


def _beyond_budget(code: str, paths: List[str]) -> List[str]:
    """Return the paths that git is to take as unchanged: all but the smallest files."""
    sizes = {}
    for path in paths:
        with suppress(OSError):  # It was left out.
            sizes[path] = os.lstat(f"{code}/{path}").st_size
    kept = set()
    total = 0
    for path in sorted(sizes, key=sizes.__getitem__)[:_MOST_FILES]:
        total += sizes[path]
        if total <= _MOST_BYTES:
            kept.add(path)
    return [path for path in paths if path not in kept]


def _lacking(git: _Git, names: List[str]) -> List[str]:
    if not names:
        return []
    answers = git.run("cat-file", "--batch-check", input="\n".join(names).encode() + b"\n")
    return re.findall(r"(?m)^(\w+) missing$", answers.decode())


def _stand_in(git: _Git, code: str, missing: Set[str]) -> None:
    """Put a note in the place of each missing content, or `git diff` and `archive` would fail."""
    if missing:
        note = git.run("hash-object", "-w", "--stdin", input=_NOT_SENT).decode().strip()
        lines = "".join(f"{note} refs/replace/{name}\n" for name in sorted(missing))
        with open(f"{code}/.git/packed-refs", "ab") as refs:
            refs.write(lines.encode())
