"""Make the small git repository that goes into a run's copy of the project.

It has the commit, its folders, and enough earlier commits for `git describe`. It has no contents of
files but the committed ones of those that were edited: a host takes the rest from the copy itself.
"""

import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from orchestrator.agent.rpc.deploy.repository import CHANGES
from orchestrator.client import private_keys
from orchestrator.client.project_files import git

_LARGEST_OLD_FILE = 1 << 20
_MOST_UNPACKED = 16  # For so few commits and tags, making a pack takes longer than it saves.
# These are the ways in which people and version tools ask for the nearest tag.
_DESCRIBE: tuple[list[str], ...] = (
    [],
    ["--tags"],
    ["--tags", "--first-parent"],
    ["--tags", "--match=*[0-9]*"],
    ["--tags", "--match=*[0-9].[0-9]*"],
    ["--tags", "--match=v[0-9]*"],
)
_VERSION_TOOLS = rb"scm|hatch.vcs|versioneer|versioningit|dunamai|(dynamic|git).versioning"


def files(project: Path, sent: set[str]) -> dict[str, bytes]:
    """Return the files of .git by their paths in the copy, or none if git has no such project.

    Only the `sent` paths may have their committed contents in it.
    """
    asked = ["HEAD", "HEAD^{tree}", "HEAD:./", "--symbolic-full-name", "HEAD"]
    answer = _lines(project, "rev-parse", *asked)
    if len(answer) != 4:
        return {}
    head, top_tree, tree, branch = answer
    commits, cut, tags = _history(project, head)
    refs = dict(tags)
    if branch != "HEAD":
        refs[branch] = head
    if tree != top_tree:  # The project is a folder of a larger repository, which stays behind.
        refs[f"refs/replace/{top_tree}"] = tree
    changed, old_contents = _changes(project, sent)
    listing = git(project, "ls-tree", "-rdz", "--full-tree", tree).split(b"\0")
    trees = [entry.split()[2].decode() for entry in listing if entry.startswith(b"040000")]
    texts = {
        "HEAD": f"{head}\n" if branch == "HEAD" else f"ref: {branch}\n",
        "config": _config(project, head),
        "packed-refs": "".join(f"{refs[name]} {name}\n" for name in sorted(refs)),
        CHANGES: json.dumps(changed),
    }
    if cut:
        texts["shallow"] = "".join(f"{commit}\n" for commit in cut)
    found = {name: os.fsencode(text) for name, text in texts.items()}
    # Each folder has a file of its own, so that a new commit costs only those that it touches.
    unpacked = [tree, *trees]
    history = [*commits, *tags.values()]
    if len(history) > _MOST_UNPACKED:
        found.update(_pack(project, history))
    else:
        unpacked += history
    for name, kind, content in [*_read_objects(project, unpacked), *old_contents]:
        loose = b"%s %d\0%s" % (kind, len(content), content)
        found[f"objects/{name[:2]}/{name[2:]}"] = zlib.compress(loose, 1)
    return {f".git/{name}": content for name, content in found.items()}


def _history(project: Path, head: str) -> tuple[list[str], list[str], dict[str, str]]:
    """Return the commits to send, those of them whose parents stay behind, and their tags."""
    form = "--format=%(refname) %(objectname) %(*objectname)"
    tags = [line.split() for line in _lines(project, "for-each-ref", form, "refs/tags")]
    nearest: set[str] = set()
    if tags:
        with ThreadPoolExecutor() as pool:
            for names in pool.map(partial(_describe, project), _DESCRIBE):
                nearest.update(names)
    counts_all = not nearest and _takes_version_from_git(project)
    order = ["--topo-order"] if nearest or counts_all else ["-1"]
    rows = (line.split() for line in _lines(project, "rev-list", "--parents", *order, head))
    parents = {commit: others for commit, *others in rows}
    needed = set(parents) if counts_all else {head}
    for tag in nearest:
        for commit in _lines(project, "rev-list", head, f"^refs/tags/{tag}"):
            needed.update(parents[commit])
    kept = _closed(needed, parents)
    cut = [commit for commit in kept if not kept.issuperset(parents[commit])]
    # A desk's own shallow clone hides the parents of its oldest commits.
    roots = _read_objects(project, [commit for commit in kept if not parents[commit]])
    cut += [name for name, _, text in roots if b"\nparent " in text.partition(b"\n\n")[0]]
    return sorted(kept), sorted(cut), {tag[0]: tag[1] for tag in tags if tag[-1] in kept}


def _describe(project: Path, options: list[str]) -> list[str]:
    return _lines(project, "describe", "--abbrev=0", *options)


def _closed(needed: set[str], parents: dict[str, list[str]]) -> set[str]:
    """Add commits until each distance to a tag is as it is in the whole history."""
    order = list(parents)  # Every commit comes before its parents.
    last = max(position for position, commit in enumerate(order) if commit in needed)
    kept = set(order[: last + 1])
    # Git can hide all of a commit's parents, but not some of them.
    while split := [c for c in kept if 0 < len(kept.intersection(parents[c])) < len(parents[c])]:
        kept.update(parent for commit in split for parent in parents[commit])
    return kept


def _takes_version_from_git(project: Path) -> bool:
    """Before the first tag, such a project's version counts all of its commits."""
    paths = (project / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return any(re.search(_VERSION_TOOLS, path.read_bytes()) for path in paths if path.is_file())


def _changes(
    project: Path, sent: set[str]
) -> tuple[dict[str, str], list[tuple[str, bytes, bytes]]]:
    """Return git's letter for each path that differs from the commit, and the old contents."""
    options = ["--raw", "-z", "--no-abbrev", "--no-renames", "--relative", "HEAD"]
    fields = [os.fsdecode(field) for field in git(project, "diff", *options).split(b"\0")]
    changed = {}
    paths = {}
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        _, _, old, _, letter = header.split()
        if letter != "A" or path in sent:
            changed[path] = letter
        if letter != "A" and path in sent:
            paths[old] = path
    if not paths:
        return changed, []
    sizes = (line.split() for line in _lines(project, "cat-file", "--batch-check", names=paths))
    small = [row[0] for row in sizes if row[1] == "blob" and int(row[2]) <= _LARGEST_OLD_FILE]
    return changed, [
        (name, kind, content)
        for name, kind, content in _read_objects(project, small)
        if b"PRIVATE KEY" not in content and not private_keys.is_key(paths[name], content)
    ]


def _config(project: Path, head: str) -> str:
    """Nothing of the desk's own settings is sent, since they may hold tokens."""
    is_sha256 = len(head) == 64
    # The length of a short hash would otherwise follow the size of the repository.
    short = _lines(project, "rev-parse", "--short", head)[0]
    lines = ["[core]", f"repositoryformatversion = {int(is_sha256)}", f"abbrev = {len(short)}"]
    lines += ["[gc]", "auto = 0"]
    if is_sha256:
        lines += ["[extensions]", "objectformat = sha256"]
    for url in _lines(project, "config", "--get", "remote.origin.url"):
        public = re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)
        lines += ['[remote "origin"]', f"url = {json.dumps(public, ensure_ascii=False)}"]
    return "\n".join(lines) + "\n"


def _pack(project: Path, names: list[str]) -> dict[str, bytes]:
    # Git writes a pack among its own objects first, and the project is not ours to write to.
    pack = git(project, "pack-objects", "-q", "--stdout", "--window=0", input=_one_a_line(names))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pack-history.pack")
        path.write_bytes(pack)
        git(project, "index-pack", str(path))
        return {f"objects/pack/{file.name}": file.read_bytes() for file in Path(folder).iterdir()}


def _read_objects(project: Path, names: list[str]) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield the name, kind and content of each object."""
    data = git(project, "cat-file", "--batch", input=_one_a_line(names)) if names else b""
    at = 0
    while at < len(data):
        start = data.index(b"\n", at) + 1
        name, kind, *size = data[at:start].split()
        at = start
        if size:  # A missing object has none.
            at += int(size[0]) + 1
            yield name.decode(), kind, data[start : at - 1]


def _lines(project: Path, *args: str, names: Iterable[str] = ()) -> list[str]:
    return os.fsdecode(git(project, *args, input=_one_a_line(names))).splitlines()


def _one_a_line(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
