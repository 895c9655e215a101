"""The search for event files. With no time to spend, `poll` takes one step of each kind."""

import os

from orchestrator.agent.tensorboard.event_files import Finder

EVENTS = "events.out.tfevents.1"


def append(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(b"x" * 30)


def fill(folder, count, make=os.mknod):
    folder.mkdir(parents=True)
    for number in range(count):
        make(f"{folder}/{number}")


def polls_until_found(finder, path, seconds=0):
    for count in range(1, 5000):
        if any(file.source == str(path) for file in finder.poll(seconds)):
            return count
    raise AssertionError(f"{path} was never found")


def test_one_poll_covers_an_ordinary_tree(tmp_path):
    finder = Finder(str(tmp_path), "")
    for name in ("a", "a/b/c", "d"):
        append(tmp_path / name / EVENTS)
        assert polls_until_found(finder, tmp_path / name / EVENTS, seconds=60) == 1
    assert finder.poll(60) == []


def test_a_large_folder_is_listed_in_slices_and_holds_up_no_other(tmp_path):
    fill(tmp_path / "samples", 3000)
    append(tmp_path / "samples" / EVENTS)
    finder = Finder(str(tmp_path), "")
    assert polls_until_found(finder, tmp_path / "samples" / EVENTS) > 30

    append(tmp_path / "samples/new.png")
    append(tmp_path / "eval" / EVENTS)
    assert polls_until_found(finder, tmp_path / "eval" / EVENTS) < 10


def test_many_folders_hold_up_neither_a_scalar_nor_a_new_file_near_the_top(tmp_path):
    fill(tmp_path / "samples", 1000, os.mkdir)
    deep = tmp_path / "samples/500/run" / EVENTS
    append(deep)
    finder = Finder(str(tmp_path), "")
    polls_until_found(finder, deep)

    append(deep)
    assert polls_until_found(finder, deep) <= 3
    append(tmp_path / "eval" / EVENTS)
    assert polls_until_found(finder, tmp_path / "eval" / EVENTS) < 50


def test_the_last_search_misses_nothing_that_came_during_a_slow_listing(tmp_path):
    fill(tmp_path / "samples", 1000)
    finder = Finder(str(tmp_path), "")
    for _ in range(15):
        finder.poll(0)
    paths = {tmp_path / "samples" / f"{EVENTS}{number}" for number in range(20)}
    for path in paths:
        append(path)

    assert {file.source for file in finder.find_grown()} == set(map(str, paths))
