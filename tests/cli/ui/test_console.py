import io
import re
import sys

import pytest

from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Bar, Styled
from orchestrator.cli.ui.console import Console
from tests.support.jobs import job
from tests.support.verbs import finished

REMOTE = "[rank0] [/tmp/x] [red]:smile: 12 'a' http://localhost \\[b]"


def draw(monkeypatch, columns=None, **environment):
    """Return a function that tells what a console has printed, in a pipe if `columns` is None."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    stream.isatty = lambda: columns is not None
    monkeypatch.setattr(terminal, "size", lambda _: (columns, 24))
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    for name, value in {"TERM": "xterm", "NO_COLOR": "", **environment}.items():
        monkeypatch.setenv(name, value)
    return lambda: stream.buffer.getvalue().decode()


def test_remote_text_is_neither_markup_nor_highlighted_nor_a_command(monkeypatch):
    printed = draw(monkeypatch, 80)
    console = Console("orch")
    console.table(["A"], [[f"\x1b[2J{REMOTE}"]])
    console.out(Styled(f"\x1b]0;title\x07{REMOTE}", "red"))
    assert printed().splitlines() == ["\x1b[1mA\x1b[0m", REMOTE, f"\x1b[31m{REMOTE}\x1b[0m"]


def test_wide_letters_line_up_and_are_cut_at_the_terminals_edge(monkeypatch):
    printed = draw(monkeypatch, 13, NO_COLOR="1")
    rows = [["漢字漢", "", "漢" * 9], ["e\u0301", "", "a\nb"]]
    Console("orch").table(["NAME", "EMPTY", "LAST"], rows)
    assert printed().splitlines() == ["NAME    LAST", "漢字漢  漢漢…", "e\u0301       a b"]


def test_sentences_wrap_between_words_and_commands_stay_whole(monkeypatch):
    printed = draw(monkeypatch, 30, NO_COLOR="1")
    console = Console("inv")
    console.warning("gpu2 does not answer, so try `orch resume --without gpu2` later")
    console.explain("It is refused. Type: torchrun --nnodes 2 train.py --epochs 10")
    console.explain("It said:\n  | a line of its output, which is not ours to break")
    assert printed().splitlines() == [
        "warning: gpu2 does not answer,",
        "so try",
        "`inv resume --without gpu2`",
        "later",
        "It is refused.",
        "Type: torchrun --nnodes 2 train.py --epochs 10",
        "It said:",
        "  | a line of its output, which is not ours to break",
    ]


def test_a_table_that_wraps_goes_on_under_its_last_column(monkeypatch):
    printed = draw(monkeypatch, 40, NO_COLOR="1")
    rows = [["t1", "its val_loss of 0.44 was not in the best third"], ["t2", ""]]
    Console("orch").table(["WHAT", "CAUSE"], rows, wraps=True)
    assert printed().splitlines() == [
        "WHAT  CAUSE",
        "t1    its val_loss of 0.44 was not in",
        "      the best third",
        "t2",
    ]


def test_a_pipe_gets_plain_whole_lines_whatever_the_environment_asks(monkeypatch):
    printed = draw(monkeypatch, COLUMNS="20", FORCE_COLOR="1", TTY_COMPATIBLE="1")
    console = Console("orch")
    console.set_line("Waiting")
    console.table(["A", "B"], [[Styled("x" * 500, "red"), Bar(0.5, "1/2", 4)], ["y", ""]])
    console.note("word " * 50)
    assert printed().splitlines() == [f"{'A':502}B", f"{'x' * 500}  ━━   1/2", "y", "word " * 50]


@pytest.mark.parametrize(
    ("environment", "codes"), [({"NO_COLOR": "1"}, {"\x1b[0K"}), ({"TERM": "dumb"}, set())]
)
def test_a_terminal_gets_only_the_codes_that_it_allows(monkeypatch, environment, codes):
    printed = draw(monkeypatch, 80, **environment)
    console = Console("orch")
    console.set_line("copy ", Bar(0.5, "1/2"))
    console.table(["STATE"], [[Styled("failed", "red")]])
    console.note("next")
    assert "failed" in printed()
    assert set(re.findall(r"\x1b\[[^A-Za-z]*.", printed())) == codes


def test_rich_is_imported_only_to_draw(local_desk):
    local_desk.inventory(job("echo hi"))
    finished(local_desk)

    def imports_rich(*words):
        imports = local_desk.orch(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        return " rich.console" in imports

    assert imports_rich("status")
    assert not imports_rich("status", "--json")
    assert not imports_rich("logs")


def test_is_quiet_when_its_reader_leaves(local_desk):
    local_desk.inventory()
    done = local_desk.run("bash", "-c", "orch exec --hosts gpu1 -- yes | head -1")
    assert (done.stdout, done.stderr) == ("y\n", "")
