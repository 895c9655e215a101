"""Complete the small git repository in a new copy of the project, from the copy's own files."""

import json
import os
import re
import subprocess
from contextlib import suppress
from typing import Callable, Dict, Iterable, List

from orchestrator.agent.system import programs, store

CHANGES = "changes.json"  # The desk lists in this file of .git what differs from the commit.
_LARGEST = 16 << 20  # Git is not made to read or keep a larger file.
_NOT_SENT = b"The committed contents of this file were not sent to this host.\n"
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
    unread = [path for path in blobs if path not in changed and not _is_small(f"{code}/{path}")]
    git.update_index("--skip-worktree", unread)
    git.run("add", "--update")
    git.run("read-tree", "--reset", "HEAD")
    # A file may differ only because it was left out, or by a filter of the desk's, such as LFS.
    differing = git.records("diff-files", "--name-only", "-z")
    git.update_index("--skip-worktree", [path for path in differing if path not in changed])
    git.update_index("--add", [path for path, letter in changed.items() if letter == "A"])
    _stand_in(git, code, [blobs[path] for path in {*unread, *differing} if path in blobs])


def _is_small(path: str) -> bool:
    try:
        return os.lstat(path).st_size <= _LARGEST
    except OSError:
        return False


def _stand_in(git: _Git, code: str, names: List[str]) -> None:
    """Put a note in the place of each missing content, or `git diff` and `archive` would fail."""
    if not names:
        return
    answers = git.run("cat-file", "--batch-check", input="\n".join(names).encode() + b"\n")
    missing = set(re.findall(rb"(?m)^(\w+) missing$", answers))
    if missing:
        note = git.run("hash-object", "-w", "--stdin", input=_NOT_SENT).strip()
        with open(f"{code}/.git/packed-refs", "ab") as refs:
            refs.writelines(b"%s refs/replace/%s\n" % (note, name) for name in sorted(missing))
