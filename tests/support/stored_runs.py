"""Make a long history from one real run that has ended, which is far quicker than deploying."""

import json
import os


def copy_run(desk, run, count):
    """Copy its folders and its entry in the desk's index. Return the new ids, the oldest first."""
    ids = [f"{run.rpartition('-')[0]}-{0x10000 + number:x}" for number in range(count)]
    for home in {host.home for host in desk.hosts.values()}:
        _copy_folder(home / ".orchestrator/runs", run, ids)
    (path,) = desk.home.glob(f".local/state/orchestrator/runs/*/{run}.json")
    entry = json.loads(path.read_text())
    for new in ids:
        entry = {**entry, "run": new, "created": entry["created"] + 0.001}
        copy = path.with_stem(new)
        copy.write_text(json.dumps(entry, separators=(",", ":")))
        os.utime(copy, (entry["created"], entry["created"]))
    return ids


def _copy_folder(runs, run, ids):
    source = runs / run
    if not source.exists():
        return
    owner = source.stat()
    for path in [source, *sorted(source.rglob("*"))]:
        data = path.read_bytes() if path.is_file() else None
        for new in ids:
            copy = f"{runs}/{new}/{path.relative_to(source)}"
            if data is None:
                os.makedirs(os.path.normpath(copy))
            elif run.encode() in data or path.name == "lock":
                with open(copy, "wb") as file:
                    file.write(data.replace(run.encode(), new.encode()))
            else:
                os.link(path, copy)
            os.chown(copy, owner.st_uid, owner.st_gid)
