"""What a run that comes `--after` another reads of that one's end."""

from pathlib import Path

from orchestrator.agent.state import earlier_run
from orchestrator.core.model.plan import EarlierRun
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.wire import codec


def test_a_record_that_nobody_will_mend_is_not_waited_for(tmp_path):
    earlier = EarlierRun("train", "gpu1", {"gpu1": str(tmp_path)})
    folders = earlier_run.folders_on(earlier, "gpu1")
    Path(folders.own).mkdir(parents=True)
    Path(folders.plan).touch()
    assert earlier_run.ending(earlier) is None
    record = codec.dumps(Progress())
    Path(folders.progress).write_bytes(record)
    assert earlier_run.ending(earlier) is None
    Path(folders.progress).write_bytes(record[: len(record) // 2])
    assert "damaged progress.json on gpu1" in earlier_run.ending(earlier)
