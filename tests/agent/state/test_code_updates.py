import itertools
import os
from pathlib import Path

import pytest

from orchestrator.agent.state import code_updates
from orchestrator.agent.state.code_updates import Code, Update
from orchestrator.core.model.folders import Folders

OLD = {"a.py": "old", "gone/b.py": "old", "turns": "a file", "out/model.pt": "weights"}
ADDED = {"a.py": "new", "turns/c.py": "new", "out": "in the way"}
UPDATE = Update(Code(["1"]), Code(["2"], "id"), ["a.py", "gone/b.py", "turns"], list(ADDED))


class PowerCut(Exception):
    pass


def write(top, files):
    for name, text in files.items():
        Path(top, name).parent.mkdir(parents=True, exist_ok=True)
        Path(top, name).write_text(text)


def contents(top):
    return {str(p.relative_to(top)): p.read_text() for p in Path(top).rglob("*") if p.is_file()}


def prepared(root):
    folders = Folders(str(root), "run", "host")
    write(folders.code, OLD)
    write(code_updates.staging(folders), ADDED)
    return folders


def test_an_update_keeps_a_folder_of_outputs_that_is_in_its_way(tmp_path):
    folders = prepared(tmp_path)
    assert code_updates.apply(folders, UPDATE) == ["out"]
    assert contents(folders.code) == {"a.py": "new", "turns/c.py": "new", "out/model.pt": "weights"}
    assert code_updates.read_code(folders) == UPDATE.new


@pytest.mark.parametrize("step", range(11))
def test_an_update_or_its_undoing_may_be_cut_short_at_any_step(tmp_path, monkeypatch, step):
    folders = prepared(tmp_path)
    steps = itertools.count()
    rename = os.rename

    def rename_until_the_cut(source, target):
        if next(steps) == step:
            raise PowerCut
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_until_the_cut)
    with pytest.raises(PowerCut):
        code_updates.apply(folders, UPDATE)
        code_updates.undo(folders, UPDATE)

    code_updates.undo(folders, code_updates.pending(folders))

    assert contents(folders.code) == OLD
    assert code_updates.read_code(folders) == UPDATE.old
    assert code_updates.pending(folders) is None
