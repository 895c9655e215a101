"""What a host sends stays where it belongs: paths in their folder, and text as text."""

import re
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.agent.tensorboard import mirror
from orchestrator.core.wire.messages import Chunk
from tests.support.jobs import job, tree

DRIVING = "\x1b]0;title\x07\x1b]52;c;eA==\x07\x1b[2J\x1b[6n\x9b2J\x1bc\x08[/tmp/x] [rank0] words"


@given(st.lists(st.sampled_from(["..", ".", "", "a", "b\0", "...", "~"]), max_size=4).map("/".join))
@example("a/../../escaped")
@example("a/a")
def test_mirrored_path_stays_in_its_folder(tmp_path_factory, path):
    outer = tmp_path_factory.mktemp("mirror")
    with suppress(OSError):
        mirror.take(f"{outer}/a/b/c/d/mirror", Chunk(path, 0, b"data"))
    is_plain = set(path.split("/")) <= {"a", "...", "~"}
    assert tree(outer) == ({f"a/b/c/d/mirror/{path}": b"data"} if is_plain else {})


def test_mirror_takes_each_byte_once_and_in_order(tmp_path):
    chunks = [(0, b"abc"), (1, b"bcde"), (9, b"too far"), (0, b"a")]
    ends = [mirror.take(str(tmp_path), Chunk("events", *chunk)).offset for chunk in chunks]
    assert (ends, tree(tmp_path)) == ([3, 5, 5, 5], {"events": b"abcde"})


def test_remote_text_cannot_drive_the_terminal(desk):
    def shown(*args):
        terminal = desk.on_terminal(*args)
        terminal.wait()
        assert "[/tmp/x] [rank0] words" in terminal.shown
        # We write colours ourselves, and move up to redraw a line that is not finished.
        without_ours = re.sub(r"\x1b\[[0-9;]*[mKA]", "", terminal.shown)
        assert not re.search("[\x00-\x09\x0e-\x1f\x7f-\x9f]", without_ours)

    desk.write("text", f"RuntimeError: {DRIVING}\n")
    desk.inventory(job("cat text; exit 1", workers=1, install="cat text"))
    shown("deploy", "--follow")
    shown("status")
    shown("logs", "w-0")
    broken = desk.hosts["gpu2"].write("python", f"#!/bin/sh\ncat >&2 <<'END'\n{DRIVING}\nEND\n")
    broken.chmod(0o755)
    desk.inventory(job(), hosts={"gpu2": {"python": str(broken)}})
    shown("deploy", "--hosts", "gpu2")
