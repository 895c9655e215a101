"""What a transfer leaves when it is cut short, and who may delete it."""

import os

import pytest

from orchestrator.agent.transfer import ledger, staging
from tests.agent.transfer.test_receive import Side


def cut(done, total):
    raise ConnectionError


@pytest.mark.parametrize("records", ["beside", "on another disk"])
def test_unfinished_files_are_deleted_unless_a_transfer_is_at_work(tmp_path, records, monkeypatch):
    a, b = (Side(tmp_path, host) for host in "ab")
    if records == "on another disk":
        monkeypatch.setattr(staging, "_is_on_one_disk", lambda tree: False)
    a.write("weights", os.urandom(100_000))
    b.write("own", b"kept")
    with pytest.raises(ConnectionError):
        b.take(a, on_progress=cut)
    folder = staging.folder_for(b.tree)
    assert folder.startswith(b.tree.records if records == "beside" else b.tree.root)

    with ledger.up_to_date(b.tree):
        assert staging.spare(b.tree.records, "b", to_delete=True) == 0
    assert staging.spare(b.tree.records, "b", to_delete=False) > 0 and os.listdir(folder)
    assert staging.spare(b.tree.records, "b", to_delete=True) > 0

    assert not os.path.exists(folder) and os.listdir(b.root) == ["own"]
