import os
from pathlib import Path

import pytest

from orchestrator.agent.metrics.reader import MetricReader, load_bookmark
from orchestrator.agent.state import attempts
from orchestrator.agent.state.log_file import segment_path
from orchestrator.core.metrics import hparams
from orchestrator.core.metrics.series import by_name
from orchestrator.core.metrics.sources import MetricSources
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report, State


@pytest.fixture
def folders(tmp_path):
    folders = Folders(str(tmp_path), "run", "host")
    attempts.create(folders, Report("w-0", 0, State.SUCCEEDED, began_at=100, ended_at=200))
    return folders


def read(folders, has_ended=True, **sources):
    reader = MetricReader(folders, "w-0", MetricSources(**sources), load_bookmark(folders, "w-0"))
    reader.read_all(has_ended)
    reader.save()
    return {name: (s.last, s.count) for name, s in by_name(reader.collector.series).items()}


def test_a_later_reader_takes_only_new_bytes_and_whole_lines(folders):
    log = Path(folders.log("w-0"))
    log.write_text("loss=3\nloss=2")
    assert read(folders, has_ended=False) == {"loss": (3, 1)}
    log.write_text("what=9\nloss=25")
    assert read(folders) == {"loss": (25, 2)}


def test_a_line_that_a_gap_has_cut_is_no_report(folders):
    Path(folders.log("w-0")).write_text("loss=3\nloss=2")
    Path(segment_path(folders.log("w-0"), 5000)).write_text("loss=1\n")
    assert read(folders) == {"loss": (1, 2)}


def test_a_kept_logdir_gives_only_the_files_of_the_process_s_time(folders, tmp_path):
    for name, when in (("earlier", 50), ("ours", 150), ("later", 250)):
        path = tmp_path / f"kept/{name}.tfevents"
        path.parent.mkdir(exist_ok=True)
        large = hparams.scalar(when, "x" * 66_000, 0, 0) if name == "ours" else b""
        path.write_bytes(
            hparams.scalar(when, name, 0, 1) + large + hparams.scalar(when, name, 1, 2)
        )
        os.utime(path, (when, when))
    assert read(folders, reused_folders=[str(tmp_path / "kept")]) == {"ours": (2, 2)}
