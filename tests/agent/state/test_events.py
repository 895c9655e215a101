import os
from pathlib import Path

import pytest

from orchestrator.agent.state import events
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.folders import Folders


@pytest.fixture
def folders(tmp_path):
    folders = Folders(str(tmp_path), "run", "a")
    os.makedirs(folders.own)
    return folders


def started(name, time=0):
    return Event(EventKind.PROCESS_STARTED, name, time=time)


def test_writers_are_merged_by_time_and_a_cut_line_spoils_nothing(folders):
    events.append(folders, "one", [started("w-0", 1)])
    events.append(folders, "two", [started("w-1", 2)])
    with open(f"{folders.own}/events/one.first.jsonl", "ab") as file:
        file.write(b'{"kind":"proc')
    events.append(folders, "one", [started("w-2")])
    assert [event.subject for event in events.read(folders)] == ["w-0", "w-1", "w-2"]


def test_a_full_disk_or_a_removed_run_loses_only_the_events(folders, tmp_path):
    os.mkdir(f"{folders.own}/events")
    os.symlink("/dev/full", f"{folders.own}/events/head.first.jsonl")
    assert events.append(folders, "head", [started("w-0")])[0].time > 0
    removed = Folders(str(tmp_path), "removed", "a")
    events.append(removed, "head", [started("w-0")])
    assert not os.path.exists(removed.shared)
    assert events.read(removed) == []


def test_a_long_record_keeps_its_start_its_end_and_the_events_of_the_run(folders, monkeypatch):
    monkeypatch.setattr(events, "_FILE_LIMIT", 1000)
    for number in range(500):
        events.append(folders, "head", [started(f"t{number}/w-0")])
        if number == 250:
            events.append(folders, "head", [Event(EventKind.RUN_RESUMED)])
    kept = events.read(folders)
    kinds = [event.kind for event in kept]
    assert kept[0].subject == "t0/w-0"
    assert kept[-1].subject == "t499/w-0"
    assert kinds.count(EventKind.RUN_RESUMED) == kinds.count(EventKind.EVENTS_DROPPED) == 1
    assert sum(path.stat().st_size for path in Path(folders.own, "events").iterdir()) < 4000
